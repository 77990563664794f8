#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "yonder/address.hpp"
#include "yonder/offload/worker.hpp"

namespace yonder::cli::worker {

inline constexpr std::uint16_t default_port = 7477;

struct Options {
  std::optional<Address> listen;
  std::optional<Address> advertise;
  std::vector<std::string> plugins;
  offload::WorkerOptions limits;
};

/// Serves until Ctrl-C. It calls `ready` with its address.
void serve(const Options& options, const std::function<void(std::string_view)>& ready);

}  // namespace yonder::cli::worker
