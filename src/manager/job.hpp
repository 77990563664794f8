#pragma once

#include "base/clock.hpp"
#include "manager/directory.hpp"

namespace yonder::detail {

class ManagerLoop;

/// A started job that is dropped, because its loop has ended or memory has run out, still gets its completion.
struct DropJob {
  void operator()(Job* job) const noexcept;
};
using StartedJob = std::unique_ptr<Job, DropJob>;

/// What is behind a Call. It belongs to the caller until it starts, and then to one loop.
class Job {
 public:
  enum class Delivery : std::uint8_t {
    at_once,   ///< The receiver is the library's own, and only wakes somebody.
    callback,  ///< It runs user code.
  };

  Job(std::shared_ptr<ManagerState> owner, CallKind kind, ConnectionId id) noexcept
      : completion{.operation = kind, .connection = id}, manager(std::move(owner)) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  static Call as_call(std::unique_ptr<Job> job) noexcept { return Call(std::move(job)); }
  static void start(std::unique_ptr<Job> job, Function<Completion> receiver, Delivery delivery);
  /// Both let go of the job's buffers before they tell anybody.
  static void finish(StartedJob job) noexcept;
  static void fail(StartedJob job, const Error& error) noexcept;

  [[nodiscard]] CallKind kind() const noexcept { return completion.operation; }
  [[nodiscard]] bool overdue() const noexcept { return timeout && Clock::now() - started_ >= *timeout; }
  /// The error of a job whose deadline or stop token has ended it before any connection had it.
  [[nodiscard]] Error interruption() const noexcept;

  template <class T>
  [[nodiscard]] Operation<T> with_deadline(Operation<T> operation) const {
    if (!timeout) return operation;
    return std::move(operation).within(std::max(*timeout - (Clock::now() - started_), Clock::duration::zero()));
  }
  template <class T>
  [[nodiscard]] Operation<T> bounded(Operation<T> operation) const {
    if (stop_token.stop_possible()) operation = std::move(operation).until(stop_token);
    return with_deadline(std::move(operation));
  }

  Completion completion;
  std::shared_ptr<ManagerState> manager;
  std::optional<Clock::duration> timeout;
  std::stop_token stop_token;
  std::shared_ptr<Profile> profile;
  std::uint64_t sequence = 0;  ///< Its place among those of its connection, or among accepts.
  bool issued = false;         ///< A connection has it now.
  bool in_session = false;     ///< It is for one connection only.
  bool wants_greeting = false;
  bool tried = false;  ///< A connection has had it.

 private:
  struct Parcel {
    Completion completion;
    std::shared_ptr<Profile> timed_for;
  };

  /// On the loop's thread. `self` is this job.
  virtual void begin(ManagerLoop& loop, StartedJob self) = 0;

  Clock::time_point started_;
  /// Both are made at the start, so that ending needs no memory. The function owns the parcel.
  Parcel* parcel_ = nullptr;
  Function<> deliver_;
  Delivery delivery_{};
};

}  // namespace yonder::detail
