#include "driver.hpp"

#include "base/errors.hpp"
#include "base/thread.hpp"
#include "interpreter.hpp"
#include "yonder/when_any.hpp"

namespace yonder::python {
namespace {

/// How long a brief wait may take. Python looks for Ctrl-C between two.
constexpr std::chrono::milliseconds brief_time{40};
/// The progress thread takes the context between once and twice this long after the last caller has left. The next
/// caller pays a wake-up to get it back. The library's standby thread serves reads and writes much sooner.
constexpr std::chrono::milliseconds absence{10};
constexpr std::chrono::seconds time_for_last_closes{1};
/// An outer loop's other descriptors and timers wait meanwhile.
constexpr std::chrono::microseconds longest_linger{1000};
constexpr unsigned most_skipped_lingers = 127;

/// Guarded by the GIL. Never destroyed, since a daemon thread's driver is not.
std::list<Driver*>& all_drivers() {
  static auto* drivers = new std::list<Driver*>;
  return *drivers;
}

}  // namespace

void Request::launch() noexcept {
  try {
    begin(*driver_->context_);
  } catch (...) {
    error = current_error();
    finish();
  }
}

void Request::finish() noexcept { driver_->on_end(*this); }

// The start and the end.

Driver::Driver(const Domain& domain, const ContextOptions& options, bool outer_loop)
    : linger_time_(std::min(options.spin, longest_linger)), context_(std::in_place, domain, options) {
  if (outer_loop) {
    descriptor_ = context_->descriptor();
  } else if (options.standby != Standby::off) {
    progress_thread_ = start_thread("yonder-progress", [this] { make_progress(); });
  }
}

std::shared_ptr<Driver> Driver::create(const Domain& domain, const ContextOptions& options, bool outer_loop) {
  const auto destroy = [](Driver* driver) {
    if (driver->inherited()) return;
    all_drivers().remove(driver);
    const GilReleased released;
    driver->end();
    delete driver;
  };
  std::shared_ptr<Driver> driver(new Driver(domain, options, outer_loop), destroy);
  all_drivers().push_back(driver.get());
  return driver;
}

void Driver::check_process() const {
  if (!inherited()) return;
  throw Error(Errc::invalid_state,
              "this object belongs to the process that forked this one; connect or listen again in the child");
}

void Driver::close_in_background(Connection& connection, std::shared_ptr<void> keep) {
  connection.close().then([this, keep = std::move(keep)](const Result<>&) {
    if (--closes_ == 0 && waits_for_closes_ != nullptr) std::exchange(waits_for_closes_, nullptr)->finish();
  });
  ++closes_;
}

/// As with a socket, what was sent is delivered even if the program never calls `close`.
class Driver::LastCloses final : public Request {
  void begin(Context& context) override {
    Driver& driver = *driver_;
    for (Connection* connection : driver.open_connections_) driver.close_in_background(*connection);
    if (driver.closes_ == 0) return finish();
    context.sleep(time_for_last_closes).then([&driver](const Result<>&) {
      if (driver.waits_for_closes_ != nullptr) std::exchange(driver.waits_for_closes_, nullptr)->finish();
    });
    driver.waits_for_closes_ = this;
  }
};

void Driver::end() noexcept {
  Lock lock(mutex_);
  ending_ = true;
  progress_bell_.notify_one();
  lock.unlock();
  LastCloses closes;
  wait(closes);

  // Only daemon threads can still be waiting. They stay asleep.
  lock.lock();
  ended_ = true;
  if (holder_ != Holder::nobody) context_->post([this] { leave(); });
  progress_bell_.wait(lock, [&] { return holder_ == Holder::nobody; });
  lock.unlock();
  if (progress_thread_.joinable()) progress_thread_.join();
  context_.reset();
}

void Driver::end_all() noexcept {
  for (Driver* driver : all_drivers()) {
    if (!driver->inherited()) driver->end();
  }
}

// Taking turns.

bool Driver::wait(Request& request, Wait how) noexcept {
  const bool briefly = how != Wait::to_the_end;
  Lock lock(mutex_);
  bool in_time = true;
  while (!request.ended() && in_time) {
    if (ended_) {
      sleep(lock, nullptr, false);
    } else if (holder_ == Holder::nobody) {
      run(lock, briefly ? Holder::brief_caller : Holder::caller, &request);
      in_time = !briefly;
    } else {
      if (!request.submitted()) {
        request.driver_ = this;
        context_->post([&request] { request.launch(); });
      }
      displace_progress_thread();
      in_time = sleep(lock, &request, briefly);
    }
  }
  hand_on(how == Wait::briefly_and_again && !request.ended());
  return request.ended();
}

template <class Function>
Tickets Driver::hold(Function function) {
  Lock lock(mutex_);
  while (holder_ != Holder::nobody || ended_) sleep(lock, nullptr, false);
  holder_ = Holder::caller;
  lock.unlock();
  function();
  Tickets tickets = std::exchange(ended_tickets_, {});
  lock.lock();
  holder_ = Holder::nobody;
  hand_on(false);
  return tickets;
}

Tickets Driver::poll() noexcept {
  return hold([&] { context_->poll(); });
}

/// Entering and leaving a context that has a descriptor takes several system calls, so this does so only once.
Tickets Driver::start(Request& request, bool idle) noexcept {
  return hold([&] {
    own_request_ = &request;
    context_->run(visit_briefly(request, idle));
    // Only a poll that finds nothing to do leaves the descriptor quiet. One here is cheaper than a turn of the
    // outer loop.
    if (idle && !request.ended() && ended_tickets_.empty()) context_->poll();
    own_request_ = nullptr;
    if (!request.ended()) request.ticket_ = ++last_ticket_;
  });
}

void Driver::run(Lock& lock, Holder holder, Request* request) {
  Task<> task = visit(request);
  holder_ = holder;
  lock.unlock();
  own_request_ = request;
  context_->run(std::move(task));
  own_request_ = nullptr;
  lock.lock();
  holder_ = Holder::nobody;
  ++visits_;
  if (ended_) progress_bell_.notify_all();
}

/// Returns false if its time ran out.
bool Driver::sleep(Lock& lock, Request* request, bool briefly) {
  std::condition_variable bell;
  const auto place = sleepers_.insert(sleepers_.end(), &bell);
  if (request != nullptr) request->sleeper_ = &bell;
  bool in_time = true;
  if (briefly) {
    in_time = bell.wait_for(lock, brief_time) == std::cv_status::no_timeout;
  } else {
    bell.wait(lock);
  }
  if (request != nullptr) request->sleeper_ = nullptr;
  sleepers_.erase(place);
  return in_time;
}

/// Whoever stops holding the context, or waiting for it, sees to it that somebody runs it next.
void Driver::hand_on(bool coming_back) noexcept {
  if (holder_ != Holder::nobody) return;
  if (ended_) {
    progress_bell_.notify_all();
  } else if (!sleepers_.empty()) {
    sleepers_.front()->notify_one();
  } else if (!coming_back && std::exchange(progress_parked_, false)) {
    progress_bell_.notify_one();
  }
}

void Driver::displace_progress_thread() {
  if (holder_ != Holder::progress_thread) return;
  context_->post([this] {
    if (holder_ == Holder::progress_thread) leave();
  });
}

void Driver::make_progress() noexcept {
  Lock lock(mutex_);
  for (std::uint64_t seen = ~visits_; !ending_;) {
    if (std::exchange(seen, visits_) != visits_) {
      progress_bell_.wait_for(lock, absence);
    } else if (holder_ != Holder::nobody || !sleepers_.empty()) {
      progress_parked_ = true;
      progress_bell_.wait(lock);
    } else {
      run(lock, Holder::progress_thread, nullptr);
      hand_on(false);
    }
  }
}

// In the loop.

/// The holder runs the loop for as long as this takes.
Task<> Driver::visit(Request* request) {
  struct UntilLeave : std::suspend_always {
    std::coroutine_handle<>& visitor;
    void await_suspend(std::coroutine_handle<> self) const noexcept { visitor = self; }
    ~UntilLeave() { visitor = {}; }
  };
  if (request != nullptr && !request->submitted()) {
    request->driver_ = this;
    request->launch();
  }
  if (request != nullptr && request->ended()) co_return;
  if (holder_ == Holder::brief_caller && !tick_set_) set_tick();
  UntilLeave until_leave{{}, visitor_};
  co_await until_leave;
}

/// Submits the request and makes one turn, which ends most requests. It may then linger: an answer that comes soon
/// saves the outer loop a sleep and two turns.
Task<> Driver::visit_briefly(Request& request, bool idle) {
  co_await when_any(visit(&request), context_->sleep({}));
  if (request.ended() || !idle || !ended_tickets_.empty() || linger_time_.count() == 0) co_return;
  if (lingers_to_skip_ > 0) {
    --lingers_to_skip_;
    co_return;
  }
  lingering_ = true;
  co_await when_any(visit(&request), context_->sleep(linger_time_));
  lingering_ = false;
  if (request.ended()) {
    skips_after_miss_ = 0;
  } else {
    // It is tried less and less often while it does not pay.
    lingers_to_skip_ = std::exchange(skips_after_miss_, std::min(2 * skips_after_miss_ + 1, most_skipped_lingers));
  }
}

void Driver::leave() noexcept {
  if (visitor_) std::exchange(visitor_, {}).resume();
}

/// One timer serves all the brief waits that come before it fires.
void Driver::set_tick() {
  context_->sleep(brief_time).then([this](const Result<>&) {
    tick_set_ = false;
    if (holder_ == Holder::brief_caller) leave();
  });
  tick_set_ = true;
}

void Driver::on_end(Request& request) noexcept {
  if (request.ticket_ != 0) {
    ended_tickets_.push_back(request.ticket_);
    if (lingering_) leave();  // The outer loop has a task to run now.
  }
  if (&request == own_request_) {
    request.ended_.store(true, std::memory_order_release);
    return leave();
  }
  const Lock lock(mutex_);
  if (request.sleeper_ != nullptr) request.sleeper_->notify_one();
  request.ended_.store(true, std::memory_order_release);
}

}  // namespace yonder::python
