#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "cli/exposure.hpp"
#include "yonder/context.hpp"

namespace yonder::cli::check {

inline constexpr std::uint16_t default_port = 7175;

struct Options {
  std::optional<Address> address;
  std::optional<Address> listen;
  std::optional<Transport> transport;
  std::string device;
  GrantMethod grants = GrantMethod::automatic;
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  bool json = false;
};

inline DomainOptions domain_options(const Options& options) {
  return {.grants = options.grants, .expose_pool_to_other_users = exposes_pool()};
}

Listener listen_for_checks(Context& context, const Address& address, const Options& options);
/// Serves until the context is stopped.
void serve(Context& context, Listener& listener);

int run_client(const Options& options);

}  // namespace yonder::cli::check
