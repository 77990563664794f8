#pragma once

#include "base/histogram.hpp"
#include "cli/cluster/mesh.hpp"
#include "cli/cluster/report.hpp"

namespace yonder::cli::cluster {

/// One rank's part in the test, from connected queue pairs to its figures. All ranks run it at the same time.
class Traffic {
 public:
  Traffic(const Plan& plan, Meeting& meeting, Mesh& mesh, Time timeout);

  /// Gives rank 0 the figures of all, and the others none.
  std::vector<NodeFigures> run();

 private:
  struct Lane {
    std::uint64_t turn = 0;  ///< The next one to take.
    std::uint64_t sent = 0;
    Time open_until{};  ///< At full speed, the end of the slot that it is in.
  };

  [[nodiscard]] Time now() const noexcept { return Clock::now() - start_.time; }
  /// Takes completions. Returns whether there were any.
  bool poll();
  /// Polls, and sleeps if nothing has happened lately, until `until` at the latest.
  void step(Time until);
  /// Goes on until the condition holds. Returns false if nothing happens for as long as `patience`.
  bool settle(const std::function<bool()>& condition, Time patience);
  void finish_sends();
  void send_on_schedule();
  /// Waits for what the others have sent, and gives how many messages that was, by rank.
  std::vector<std::int64_t> finish_receives();
  /// Sends what is due, and returns when more will be.
  Time serve(std::uint32_t index, Time time);
  void take_turn(std::uint32_t index, Time time);
  [[nodiscard]] NodeFigures figures(const std::vector<std::int64_t>& expected) const;

  Plan plan_;
  Meeting& meeting_;
  Mesh& mesh_;
  Time timeout_;
  Schedule schedule_;
  std::vector<Lane> lanes_;
  Start start_{Clock::now()};
  std::optional<Ledger> ledger_;
  Histogram<8> lateness_;
  Time latest_{};
  Time last_send_completed_{};
  Clock::time_point last_work_ = Clock::now();
  Clock::time_point last_check_;
  Meeting::Idle idle_;  ///< Keeps the queues served while the rank waits for the others.
};

}  // namespace yonder::cli::cluster
