#pragma once

#include "base/fork.hpp"
#include "group/algorithms.hpp"
#include "group/mailbox.hpp"
#include "group/stall.hpp"

namespace yonder::group {

/// One rank of a group: it runs the collectives in turn, watches for what does not move, and spreads failures.
///
/// A rank tells each one that it is connected with of a failure, and they tell theirs. News of a death travels in
/// the same way, but leaves running operations a moment to finish, since the rank may just have exited after its
/// last.
class State final : private Links::Observer {
 public:
  /// The handle of a group whose ranks have not yet connected.
  static Group create(Context& context, Settings settings, Roster roster, std::optional<Listener> listener);
  static const std::shared_ptr<State>& of(const Group& group) noexcept { return group.state_; }
  State(Context& context, Settings given, Roster members, std::optional<Listener> listener);

  /// Operations keep it alive by these, since a locked instruction would wait for the last store to shared memory.
  static void retain(const std::shared_ptr<State>& self) noexcept {
    if (self->requests_++ == 0 && !self->self_) self->self_ = self;
  }
  void release() noexcept {
    if (--requests_ == 0 && dissolved_) std::exchange(self_, {}).reset();
  }

  /// Why no operation may start, or null.
  [[nodiscard]] const Error* refusal() const noexcept { return refusal_ ? &*refusal_ : nullptr; }
  void start(CollectiveRequest& request);
  /// An operation has to wait.
  void watch();
  /// The operation is ending early, so the group fails.
  void give_up(Request& request) noexcept;
  [[nodiscard]] std::string describe(const CollectiveRequest& request) const;

  /// Opens the control connection to the next rank of the ring.
  Task<> greet_next();
  static Task<> close(std::shared_ptr<State> self);
  /// The handle has gone.
  void dissolve() noexcept;
  [[nodiscard]] GroupStatistics statistics() const;

  const Origin origin;
  const detail::Loop loop;
  Settings settings;
  const Roster roster;

 private:
  Links links_;

 public:
  Mailbox mailbox;

 private:
  void on_control_open(Rank peer) override;
  void on_control(Rank peer, const Control& control) override;
  void on_end(Rank peer, const Error& why, bool died) noexcept override;
  void fail(const Error& why) noexcept override;

  Task<> run_collectives();
  Task<> watch_operations();
  void check(Clock::time_point now);
  /// Nothing unless a collective is running.
  [[nodiscard]] std::optional<Stall::Position> position() const noexcept;
  void on_query(Rank peer, Bytes body);
  void note_death(const Error& why) noexcept;
  /// `news` is what the other ranks are told.
  void fail(const Error& why, const Error& news) noexcept;

  std::shared_ptr<State> self_;
  std::size_t requests_ = 0;
  bool dissolved_ = false;
  GroupStatistics statistics_;
  /// These two go when the group fails or closes.
  std::optional<Exchange> exchange_;
  std::optional<Algorithms> algorithms_;
  List<CollectiveRequest> collectives_;
  std::uint32_t started_ = 0;
  Stall stall_;

  std::optional<Error> refusal_;
  std::optional<Error> failure_;  ///< As the other ranks are told.
  std::optional<Error> death_;
  Clock::time_point death_noticed_;
  unsigned closes_ = 0;  ///< Under way.

  Background runner_;
  std::coroutine_handle<> idle_runner_;
  bool runner_failed_ = false;
  Background watchdog_;
  bool watchdog_is_quick_ = false;
};

}  // namespace yonder::group
