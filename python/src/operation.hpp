// The library's operations, as Python's wrappers wait for them.
#pragma once

#include <stop_token>
#include <variant>

#include "base/clock.hpp"
#include "driver.hpp"
#include "interpreter.hpp"

namespace yonder::python {

/// A request that runs one of the library's operations. It is made and destroyed with the GIL.
class Job : public Request {
 public:
  /// Seconds, or None.
  void set_timeout(nb::handle timeout);
  /// After a success, with the GIL.
  virtual nb::object value() = 0;

  /// In the loop: ends it early.
  void cancel() noexcept {
    cancelled_ = true;
    stop_.request_stop();
  }
  /// In the loop: it has succeeded, but nobody will take its value.
  virtual void give_back() = 0;

 protected:
  template <class T>
  Operation<T> bounded(Operation<T> operation) {
    operation = std::move(operation).until(stop_.get_token());
    return timeout_ ? std::move(operation).within(time_left()) : std::move(operation);
  }

  std::stop_source stop_;
  bool cancelled_ = false;

 private:
  std::chrono::duration<double> time_left() noexcept;

  std::optional<std::chrono::duration<double>> timeout_;
  std::optional<Clock::time_point> first_start_;
};

/// `make` gives the operation, in the loop, and owns what that uses. `convert` makes its value Python's.
template <class Make, class Convert>
class SimpleJob final : public Job {
 public:
  SimpleJob(Make make, Convert convert) : make_(std::move(make)), convert_(std::move(convert)) {}

  nb::object value() override { return convert_(std::move(*value_)); }
  void give_back() override { value_.reset(); }

 private:
  using T = typename std::invoke_result_t<Make&, Context&>::Value;

  void begin(Context& context) override {
    bounded(make_(context)).then([this](Result<T> result) {
      if (!result) {
        error = result.error();
      } else if constexpr (std::is_void_v<T>) {
        value_.emplace();
      } else {
        value_.emplace(std::move(*result));
      }
      finish();
    });
  }

  Make make_;
  Convert convert_;
  /// Last, so that a grant ends before its memory is let go.
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value_;
};

/// Python's `_core.Operation`. One thread uses it, once, with the GIL. Destroying it discards it.
class PendingJob {
 public:
  /// `owner` is the Python object that the job refers to.
  PendingJob(std::shared_ptr<Driver> driver, nb::object owner, std::unique_ptr<Job> job) noexcept
      : driver_(std::move(driver)), owner_(std::move(owner)), job_(std::move(job)) {}
  PendingJob(PendingJob&&) noexcept = default;
  PendingJob& operator=(PendingJob&&) = delete;
  ~PendingJob() { discard(); }

  /// Starts it, and gives its value or throws its error. What a signal handler raises discards it.
  nb::object wait(nb::handle timeout);

  /// Starts it, for a later `wait`, or for `wait_briefly` and then `result`.
  void launch(nb::handle timeout);
  /// Returns whether it has ended, at the latest after a few tens of milliseconds.
  bool wait_briefly();

  /// For an outer loop. `start` is `Driver::start`.
  Tickets start(nb::handle timeout, bool idle);
  [[nodiscard]] std::uint64_t ticket() const { return live().ticket(); }
  [[nodiscard]] bool ended() const { return live().ended(); }
  void cancel();
  /// Once it has ended. Its memory is let go at once, since a traceback may keep this object for long.
  nb::object result();

  /// Cancels it and waits for its end. A message or a connection that it got goes to the next caller.
  void discard() noexcept;

 private:
  [[nodiscard]] Job& live() const;

  std::shared_ptr<Driver> driver_;
  nb::object owner_;
  std::unique_ptr<Job> job_;
};

struct ToNone {
  nb::object operator()(std::monostate /*nothing*/) const { return nb::none(); }
};

template <class Make, class Convert = ToNone>
PendingJob make_job(std::shared_ptr<Driver> driver, nb::object owner, Make make, Convert convert = {}) {
  return {std::move(driver), std::move(owner),
          std::make_unique<SimpleJob<Make, Convert>>(std::move(make), std::move(convert))};
}

/// With the GIL: has the loop call `function`.
template <class Function>
void call_in_loop(Driver& driver, Function function) {
  driver.check_process();
  const GilReleased released;
  driver.call(std::move(function));
}

}  // namespace yonder::python
