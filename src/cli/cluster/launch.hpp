// Where a process's rank comes from: a launcher's environment, or a fork.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "base/descriptor.hpp"
#include "cli/arguments.hpp"
#include "cli/cluster/plan.hpp"
#include "meeting/launcher.hpp"

namespace yonder::cli::cluster {

using meeting::Place;

/// What torchrun, mpirun or srun has said. Throws UsageError, which names the variable, if that makes no sense.
std::optional<Place> place_from_launcher();

/// `--nodes`, `--meet` and `--rank`.
struct RankOptions {
  std::optional<Rank> nodes;
  std::optional<Address> meet;
  std::optional<Rank> rank;

  void declare(Command& command, Text nodes_help);
  /// For a process that somebody else has started: what `--rank` says, or else the launcher. Throws UsageError.
  [[nodiscard]] Place given_place(Rank most_launched) const;
};

/// Ranks 1 and up, as processes that end with this object or this process.
class LocalRanks {
 public:
  /// Each calls `body` once `release` has told it where to meet. Call it before this process starts a thread.
  LocalRanks(Rank ranks, const std::function<int(Rank rank, std::string_view address)>& body);
  LocalRanks(const LocalRanks&) = delete;
  LocalRanks& operator=(const LocalRanks&) = delete;
  ~LocalRanks() { end(); }

  void release(std::string_view address);
  /// Waits for all, and throws if one did not end well.
  void join();

 private:
  void end() noexcept;

  std::vector<pid_t> children_;
  Descriptor to_children_;
};

}  // namespace yonder::cli::cluster
