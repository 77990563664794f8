#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/ninep.hpp"

namespace yonder::cli::files {

struct ServeOptions {
  std::optional<std::string> directory;
  Address listen{{}, "127.0.0.1", ninep::default_port};
  std::optional<std::string> user;
  ninep::ServerOptions server;
};

enum class Action : std::uint8_t { ls, stat, cat, get, put, mkdir, rm, mv };
inline constexpr std::array<std::string_view, 8> action_names{"ls",  "stat",  "cat", "get",
                                                              "put", "mkdir", "rm",  "mv"};

struct FsOptions {
  std::optional<Address> address;
  std::optional<Action> action;
  std::vector<std::string> paths;
  std::string export_name;
  ninep::ClientOptions client;
  bool recursive = false;
  bool long_form = false;
  bool json = false;
};

int run_serve(ServeOptions options);
int run_fs(const FsOptions& options);

}  // namespace yonder::cli::files
