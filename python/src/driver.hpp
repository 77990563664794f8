// Shares one Context among Python's threads.
//
// The context passes from thread to thread, and whichever has it runs the loop. A caller that finds it free starts
// its request and runs the loop itself, so the common call involves no other thread. One that finds it taken posts
// its request and sleeps, until that has ended or the context is free. Once no caller has come for a while, a
// progress thread takes the context, so that peers can connect, send and close meanwhile.
//
// Nothing here touches a Python object, and no thread has the GIL and the context at once.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/fork.hpp"
#include "yonder/context.hpp"

namespace yonder::python {

class Driver;
using Tickets = std::vector<std::uint64_t>;

/// Something that a thread wants the loop to do. Once submitted, it must live until it has ended.
class Request {
 public:
  Request() noexcept = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  [[nodiscard]] bool submitted() const noexcept { return driver_ != nullptr; }
  [[nodiscard]] bool ended() const noexcept { return ended_.load(std::memory_order_acquire); }
  /// Names it in what `Driver::poll` returns; 0 unless `Driver::start` submitted it and left it running.
  [[nodiscard]] std::uint64_t ticket() const noexcept { return ticket_; }

  std::optional<Error> error;

 protected:
  /// Calls `begin`, and fails the request with what that throws.
  void launch() noexcept;
  /// Another thread may destroy the request before this has returned.
  void finish() noexcept;

 private:
  friend Driver;
  /// Runs in the loop. It leads to one `finish`, unless it throws.
  virtual void begin(Context& context) = 0;

  Driver* driver_ = nullptr;
  std::uint64_t ticket_ = 0;
  std::condition_variable* sleeper_ = nullptr;  ///< Under the driver's mutex.
  std::atomic<bool> ended_ = false;             ///< The release store publishes the result.
};

/// Any thread may call anything, without the GIL unless that is said.
class Driver {
 public:
  /// With `outer_loop`, another event loop watches `descriptor` and calls `poll`. With the GIL, which the last
  /// owner must have too.
  static std::shared_ptr<Driver> create(const Domain& domain, const ContextOptions& options, bool outer_loop);
  /// Ends every driver of this process, after the interpreter has gone.
  static void end_all() noexcept;

  [[nodiscard]] bool inherited() const noexcept { return origin_.inherited(); }
  /// Throws if it is.
  void check_process() const;

  /// A brief wait lasts a few tens of milliseconds. After `briefly_and_again`, nobody runs the loop until the
  /// caller waits again.
  enum class Wait : std::uint8_t { to_the_end, briefly, briefly_and_again };
  /// Submits the request, if that has not been done, and returns whether it has ended.
  bool wait(Request& request, Wait how = Wait::to_the_end) noexcept;

  /// Submits the request, and returns once it has begun. It goes on whenever a thread runs the loop.
  void launch(Request& request) {
    call([&](Context&) {
      request.driver_ = this;
      request.launch();
    });
  }

  /// Has the loop call `function`, and throws what that throws.
  template <class Function>
  void call(Function function) {
    class Call final : public Request {
     public:
      explicit Call(Function& body) noexcept : body_(body) {}

     private:
      void begin(Context& context) override {
        body_(context);
        // The loop makes a turn first, since a program that only calls keeps the progress thread away.
        context.post([this] { finish(); });
      }
      Function& body_;
    } request(function);
    wait(request);
    if (request.error) throw Error(*request.error);
  }

  /// For an outer loop: does what is ready. Returns the tickets of the requests that have ended since the last
  /// call.
  Tickets poll() noexcept;
  /// The same, after submitting the request. If the outer loop is `idle`, this waits up to `spin` for its end.
  Tickets start(Request& request, bool idle) noexcept;
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

  /// Connections that are closed if the process exits first. With the GIL.
  using OpenConnections = std::list<Connection*>;
  OpenConnections& open_connections() noexcept { return open_connections_; }
  /// In the loop. The driver's end waits a moment for the close, and `keep` lives until that is over.
  void close_in_background(Connection& connection, std::shared_ptr<void> keep = {});

 private:
  friend Request;
  using Lock = std::unique_lock<std::mutex>;
  enum class Holder : std::uint8_t { nobody, caller, brief_caller, progress_thread };
  class LastCloses;

  Driver(const Domain& domain, const ContextOptions& options, bool outer_loop);
  void end() noexcept;

  /// These are called under the mutex.
  void run(Lock& lock, Holder holder, Request* request);
  bool sleep(Lock& lock, Request* request, bool briefly);
  void hand_on(bool coming_back) noexcept;
  void displace_progress_thread();

  /// For an outer loop: calls `function` as the holder.
  template <class Function>
  Tickets hold(Function function);

  /// These run in the loop.
  Task<> visit(Request* request);
  Task<> visit_briefly(Request& request, bool idle);
  void leave() noexcept;
  void on_end(Request& request) noexcept;
  void set_tick();

  void make_progress() noexcept;

  const Origin origin_;
  const std::chrono::microseconds linger_time_;
  std::optional<Context> context_;
  int descriptor_ = -1;
  OpenConnections open_connections_;

  std::mutex mutex_;  ///< Guards this group. The holder may read `holder_` without it.
  Holder holder_ = Holder::nobody;
  std::list<std::condition_variable*> sleepers_;
  std::uint64_t visits_ = 0;
  bool progress_parked_ = false;
  bool ending_ = false;
  bool ended_ = false;
  std::condition_variable progress_bell_;
  std::thread progress_thread_;

  // These belong to the holder.
  Request* own_request_ = nullptr;
  std::coroutine_handle<> visitor_;
  bool tick_set_ = false;
  std::uint64_t last_ticket_ = 0;
  Tickets ended_tickets_;
  bool lingering_ = false;
  unsigned lingers_to_skip_ = 0;
  unsigned skips_after_miss_ = 0;
  std::size_t closes_ = 0;
  Request* waits_for_closes_ = nullptr;
};

}  // namespace yonder::python
