#pragma once

#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <list>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "base/list.hpp"
#include "base/socket_signal.hpp"
#include "base/timers.hpp"
#include "device/interface.hpp"
#include "soft/progress/biased_lock.hpp"
#include "soft/progress/standby.hpp"

namespace yonder::soft {

class Reactor;

/// Something that the reactor drives: by its descriptor, and while it is active by polling it on every turn. It is
/// made, used and destroyed under the biased lock.
class Source : public device::Object, public Hook<Source> {
 public:
  explicit Source(Reactor& reactor) noexcept : reactor_(reactor) {}
  ~Source() override { unwatch(); }

  virtual void on_ready(std::uint32_t events) noexcept = 0;
  /// Does a bounded amount of work, and returns whether there was any.
  virtual bool poll() noexcept { return false; }
  /// Sends what was held back.
  virtual void flush() noexcept {}
  /// Arranges for the descriptor to announce further work, so that polling can stop. Fails if there is some now.
  virtual bool park() noexcept { return true; }

 protected:
  void watch(const Descriptor& descriptor, std::uint32_t events);
  void rewatch(std::uint32_t events) noexcept;
  /// Instead of `rewatch`. With no events it leaves the epoll set, which spares each arrival a callback in the
  /// kernel. Only coming back can fail, and then errno says why.
  [[nodiscard]] bool rewatch_or_leave(std::uint32_t events) noexcept;
  /// Also ends polling. Call it before the descriptor is closed or moved.
  void unwatch() noexcept;
  void keep_active() noexcept { ++uses_; }
  void activate() noexcept {
    ++uses_;
    if (!linked()) [[unlikely]]
      join_active();
  }
  /// Whether another source exchanges small messages, which a long turn of this one would hold up.
  [[nodiscard]] bool delays_others() const noexcept;
  /// It has just moved many bytes at once, so others need not make way for it.
  void note_stream() noexcept;

  Reactor& reactor_;

 private:
  friend Reactor;
  /// In rough nanoseconds.
  static constexpr std::uint64_t stream_pause = 4'000'000;

  void join_active() noexcept;

  int watched_ = -1;
  std::uint32_t events_ = 0;
  std::uint64_t uses_ = 0;  ///< Since it was last idle for long.
  std::uint64_t uses_at_sweep_ = 0;
  std::uint64_t active_at_ = 0;  ///< These two are rough nanoseconds.
  std::uint64_t streams_until_ = 0;
};

/// An event, kept by its sender so that reporting never allocates. Its owner unlinks it under the biased lock.
struct PendingEvent : Hook<PendingEvent> {
  device::Event event;
};

/// The soft device's event loop, turned by whichever thread holds its lock.
class Reactor {
 public:
  explicit Reactor(const rdma::EngineOptions& options);

  /// These take the biased lock by themselves.
  std::optional<device::Event> poll();
  void flush() noexcept;
  bool arm(bool sleeping) noexcept;
  void disarm() noexcept;
  bool sleep(std::optional<std::chrono::nanoseconds> timeout, int interrupt,
             const std::atomic<bool>& interrupted) noexcept;
  int event_descriptor();
  [[nodiscard]] bool polls_sockets() const noexcept;
  [[nodiscard]] std::span<const int> descriptors() const noexcept { return descriptors_; }

  [[nodiscard]] std::uint64_t activity() const noexcept { return activity_.load(std::memory_order_relaxed); }
  [[nodiscard]] BiasedLock& lock() const noexcept { return *lock_; }
  [[nodiscard]] const std::shared_ptr<BiasedLock>& shared_lock() const noexcept { return lock_; }

  /// One turn by the application. This and the rest are called under the biased lock.
  void progress() noexcept {
    if (turn()) activity_.store(activity() + 1, std::memory_order_relaxed);
    standby_.note_turn(now_);
  }
  bool turn() noexcept;
  bool park_all() noexcept;
  /// The standby thread is about to sleep, or has woken.
  void set_standby_asleep(bool asleep) noexcept;

  /// The application may be about to sleep on a completion channel.
  void expect_sleeper() noexcept {
    standby_.expect_work();
    standby_.request_service();
  }
  /// Something is held back or under way, which the standby thread must soon finish if the application leaves.
  void expect_work() noexcept { standby_.expect_work(); }
  /// Set whenever a peer writes to this process's memory through a wire. The standby thread clears it.
  [[nodiscard]] bool& written() noexcept { return written_; }

  void report(PendingEvent& pending_event, device::Event event) noexcept;
  /// There is a completion or an event for the application to poll.
  void notify_application() noexcept {
    notified_ = true;
    if (armed_ > 0) [[unlikely]]
      wake_application();
  }
  /// How many completions wait in the queues that have no channel.
  [[nodiscard]] std::size_t& unpolled() noexcept { return unpolled_; }

  void set_timer(Timer& timer, Clock::duration delay) noexcept;

  /// When this turn began, in rough nanoseconds.
  [[nodiscard]] std::uint64_t now() const noexcept { return now_; }

  /// Records input from a socket, and returns whether it has the traffic to itself. Reading that one directly on
  /// every turn is faster than asking epoll first.
  bool note_input(const Source& source) noexcept;
  [[nodiscard]] bool is_sole_input(const Source& source) const noexcept {
    return sole_input_ == &source && quiet_turns_ == 0;
  }

  [[nodiscard]] bool is_only_active(const Source& source) const noexcept {
    return !active_.empty() && &active_.front() == &source && &active_.back() == &source;
  }

  /// Owns a source until it calls `discard`.
  void keep(std::unique_ptr<Source> source) { kept_.push_back(std::move(source)); }
  void discard(const Source& source) noexcept;

  /// Whether a standby thread finishes what the application leaves behind, and whether any post may count on that.
  [[nodiscard]] bool has_standby() const noexcept { return has_standby_; }
  [[nodiscard]] bool coalesces() const noexcept { return coalesces_; }

 private:
  friend Source;
  [[gnu::noinline]] bool check_descriptors() noexcept;
  void handle_ready(int count) noexcept;
  void set_alarm_by(Clock::time_point when) noexcept;
  void end_arming() noexcept;
  void park_idle() noexcept;
  void wake_application() noexcept;

  const std::shared_ptr<BiasedLock> lock_;
  const bool has_standby_;
  const bool coalesces_;
  List<Source, Source> active_;
  std::uint64_t now_ = 0;  ///< This and the next four are rough nanoseconds.
  std::uint64_t last_check_ = 0;
  std::uint64_t last_sweep_ = 0;
  std::uint64_t last_input_at_ = 0;
  std::uint64_t last_change_of_input_ = 0;
  const Source* last_input_ = nullptr;
  const Source* sole_input_ = nullptr;
  /// One that was active in the last turn, and not with a stream. Only compared.
  const Source* interactive_ = nullptr;
  std::atomic<std::uint64_t> activity_ = 0;  ///< Relaxed: it is only a hint, read outside the biased lock.
  std::size_t unpolled_ = 0;
  bool notified_ = false;  ///< Since the last `arm`.
  bool written_ = false;
  bool signalled_ = false;
  bool standby_asleep_ = false;
  bool watches_interrupt_ = false;
  int armed_ = 0;
  /// A sleep has just shown what is ready, and another will probably follow. So these turns make no system call to
  /// look for input.
  unsigned quiet_turns_ = 0;

  Epoll epoll_;
  Alarm alarm_;
  Signal signal_;
  std::array<int, 2> descriptors_;
  std::array<epoll_event, 64> ready_{};
  std::size_t ready_count_ = 0;
  Timers timers_;
  std::optional<Clock::time_point> alarm_time_;
  List<PendingEvent, PendingEvent> pending_events_;
  std::optional<SocketSignal> event_signal_;
  std::list<std::unique_ptr<Source>> kept_;
  StandbyThread standby_;  ///< Last, so that it ends first.
};

inline bool Source::delays_others() const noexcept {
  return reactor_.interactive_ != nullptr && reactor_.interactive_ != this;
}
inline void Source::note_stream() noexcept { streams_until_ = reactor_.now_ + stream_pause; }

}  // namespace yonder::soft
