#pragma once

#include <optional>

#include "cli/cluster/choice.hpp"
#include "cli/cluster/launch.hpp"
#include "cli/cluster/plan.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::cluster {

struct Options : RankOptions {
  std::optional<Address> listen;
  Pattern pattern = Pattern::all_to_all;
  std::optional<Type> type;
  std::optional<std::uint32_t> size;
  std::uint32_t depth = 16;
  std::uint64_t rate = 0;
  Time duration = std::chrono::seconds(2);
  Time slot = std::chrono::milliseconds(1);
  Time timeout = std::chrono::seconds(30);
  Wish device;
  std::optional<SocketAddress> group;
  bool json = false;
};

int run(Options options);

}  // namespace yonder::cli::cluster
