// What all calls share: the process's engine, its objects and its lock, and the ways to report a failure.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/bytes.hpp"
#include "base/fork.hpp"
#include "base/socket_signal.hpp"
#include "yonder/rdma.hpp"

namespace yonder::dropin {

struct Context;

/// Our part of something that the program holds. All of it is under the runtime's lock.
struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  /// An event of the engine that has this object's tag.
  virtual void on_event(rdma::Event& /*event*/) {}
  /// After `Runtime::postpone`. Returns whether it is done.
  virtual bool try_again() { return true; }
  /// Takes back the events that the program has not seen.
  virtual void withdraw_events();

  [[nodiscard]] std::uint64_t tag() const noexcept { return address_of(this); }
  static Object& tagged(std::uint64_t tag) noexcept { return *reinterpret_cast<Object*>(pointer_to(tag)); }

  Context* owner = nullptr;  ///< Closing that destroys it.
  std::vector<Object*> parents;
  unsigned users = 0;
  unsigned unacknowledged = 0;  ///< Events that the program has taken.
  bool leaving = false;
};

/// Events for the program, and a descriptor that is readable while there are any.
template <class Item>
class EventQueue {
 public:
  [[nodiscard]] int descriptor() const noexcept { return signal_.get(); }
  [[nodiscard]] bool empty() const noexcept { return items_.empty(); }

  void push(Item item) {
    items_.push_back(std::move(item));
    signal_.raise();
  }

  std::optional<Item> pop() {
    if (items_.empty()) return {};
    Item item = std::move(items_.front());
    items_.pop_front();
    reader = std::this_thread::get_id();
    if (items_.empty()) signal_.clear();
    return item;
  }

  template <class Test>
  [[nodiscard]] bool has(Test test) const {
    return std::ranges::any_of(items_, test);
  }

  template <class Test>
  std::deque<Item> take_out(Test test) {
    std::deque<Item> taken;
    std::deque<Item> kept;
    for (Item& item : items_) (test(item) ? taken : kept).push_back(std::move(item));
    items_.swap(kept);
    if (items_.empty()) signal_.clear();
    return taken;
  }

  std::thread::id reader;  ///< It took the last event.

 private:
  std::deque<Item> items_;
  SocketSignal signal_;
};

/// Never destroyed, since programs leave threads in the library when they exit. Posting and polling go straight to
/// the engine; every other call holds `mutex`.
class Runtime {
 public:
  /// Made on first use, and again in a forked child.
  static Runtime& get();

  /// It keeps its parents, which may be null, from being destroyed.
  template <class T>
  T& add(std::unique_ptr<T> object, Context* owner, std::vector<Object*> parents = {}) {
    T& added = *object;
    insert(std::move(object), owner, std::move(parents));
    return added;
  }
  [[nodiscard]] bool has(const Object* object) const noexcept { return objects_.contains(object); }
  /// Fails with EBUSY while it has users, and waits until its events are acknowledged.
  void destroy(Object& object);
  void destroy_all_of(const Context& context);

  void acknowledge(Object& object, unsigned count) noexcept;
  /// Lets go of the lock meanwhile.
  void await_acknowledgements(const Object& object);
  /// The same until the condition holds, which it gives, but no longer than that.
  template <class Condition>
  bool await_acknowledgements(std::chrono::milliseconds limit, Condition condition) {
    return acknowledged_.wait_for(mutex, limit, condition);
  }

  /// Has `try_again` called each millisecond.
  void postpone(Object& object);
  /// Hands the engine's next event to its object, or if there is none, tries what was postponed. It takes the lock.
  bool dispatch_event() noexcept;

  std::mutex mutex;
  const rdma::Device device = rdma::Device::soft();
  const std::optional<Transport> transport;  ///< If the user has pinned one.
  const std::uint16_t port_offset;
  const std::string key_file;
  rdma::Engine engine;
  std::unordered_map<std::uint32_t, Object*> pairs;  ///< By number.
  std::multimap<std::uint32_t, Object*> windows;     ///< By the upper 24 bits of the key.
  Object* manager_domain = nullptr;  ///< The connection manager's protection domain, once it needs one.

 private:
  Runtime();
  void insert(std::unique_ptr<Object> object, Context* owner, std::vector<Object*> parents);
  [[noreturn]] void dispatch_events(int descriptor) noexcept;

  Origin origin_;
  std::set<Object*> postponed_;
  Signal newly_postponed_;
  std::condition_variable_any acknowledged_;
  std::unordered_map<const Object*, std::unique_ptr<Object>> objects_;
};

/// Ends a call with this errno. The reason goes to the log.
[[noreturn]] void fail(int number, std::string_view reason);
/// Fails with EINVAL unless the condition holds.
inline void require(bool condition, std::string_view reason) {
  if (!condition) fail(EINVAL, reason);
}
/// Warns, once for each, that this is not supported. Sets errno to EOPNOTSUPP, and returns that.
int unsupported(std::string_view what) noexcept;
[[noreturn]] void fail_as_unsupported(std::string_view what);

int errno_of(const Error& error) noexcept;
/// Logs a failure as a warning. The first for want of descriptors is an error, since no status can name that limit.
void log_failure(std::string_view subject, const Error& error) noexcept;
/// Logs the exception being handled, sets errno, and returns that.
int report_failure() noexcept;

/// Programs cancel threads that are in the library, and the device cannot be unwound from its system calls.
class Uncancellable {
 public:
  Uncancellable() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

/// These run a call's body under the lock, for each of rdma-core's three ways to fail. All set errno.
template <class Body>
int or_errno(Body body) noexcept {
  const Uncancellable uncancellable;
  try {
    const std::lock_guard lock(Runtime::get().mutex);
    body();
    return 0;
  } catch (...) {
    return report_failure();
  }
}

template <class Body>
int or_minus_one(Body body) noexcept {
  return or_errno(body) == 0 ? 0 : -1;
}

template <class Body>
auto or_null(Body body) noexcept {
  decltype(body()) made = nullptr;
  or_errno([&] { made = body(); });
  return made;
}

/// Sleeps on the holder's doorbell until `take`, which runs under the lock, returns true. Returns 0 or -1. If the
/// holder is destroyed meanwhile it sleeps for good, as with a device's own descriptor; programs exit like that.
template <class Holder, class Take>
int await_event(Holder* holder, Take take) {
  for (int failure = 0;;) {
    bool taken = false;
    int descriptor = -1;
    const auto look = [&] {
      if (!Runtime::get().has(holder)) return;
      if (failure != 0) fail(failure, "cannot wait for an event");
      descriptor = holder->descriptor();
      taken = take();
    };
    if (or_errno(look) != 0) return -1;
    if (taken) return 0;
    if ((descriptor < 0 ? pause() : SocketSignal::await(descriptor)) >= 0) continue;
    if (errno == EAGAIN || errno == EINTR) return -1;
    failure = errno;
  }
}

}  // namespace yonder::dropin
