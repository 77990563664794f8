#pragma once

#include <chrono>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <span>
#include <string_view>

#include "yonder/detail/function.hpp"
#include "yonder/domain.hpp"
#include "yonder/listener.hpp"
#include "yonder/task.hpp"

namespace yonder {

namespace detail {
class ContextState;
}

/// One thread's event loop. Only `post` and `stop` may be called from other threads; use one context per thread.
///
/// Destruction destroys spawned tasks and waiting callbacks, and stops the context's connections and listeners.
/// It first gives a close that is all but done up to a second to reach the peer. Handles stay safe to use and to
/// destroy. A forked child may destroy what it inherits, but not use it.
class YONDER_API Context {
 public:
  explicit Context(const ContextOptions& options = {});
  explicit Context(const Domain& domain, const ContextOptions& options = {});
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// The context whose loop is running on this thread, or null.
  static Context* current() noexcept;

  /// Runs the loop until the task ends, and gives its value or throws its exception. After `stop`, it destroys the
  /// task and throws `cancelled`.
  template <class T>
  T run(Task<T> task) {
    const auto frame = task.unstarted();
    drive(frame);
    return frame.promise().take();
  }
  /// Runs the loop until `stop`.
  void run();
  /// Does what is ready, without waiting. Returns whether there was anything.
  bool poll();
  /// For another event loop: readable when `poll` should be called.
  [[nodiscard]] int descriptor();

  /// Ends the current `run`, or else the next. Any thread, or a signal handler, may call it.
  void stop() noexcept;
  /// Has the loop call `function`. Any thread may call it.
  void post(detail::Function<> function);
  /// Has the loop start `task`, and owns it until it ends.
  void spawn(Task<> task);
  /// Receives what spawned tasks and callbacks throw. By default that is logged, and the loop goes on.
  void on_exception(detail::Function<std::exception_ptr> handler);

  Operation<> sleep(std::chrono::nanoseconds duration);

  /// Throws if the address is malformed or taken, or if a transport that it names cannot listen.
  [[nodiscard]] Listener listen(std::string_view address, const ListenOptions& options = {});
  /// Tries shm, verbs and iwarp in turn, or the transport that the address names, on each address of the host.
  Operation<Connection> connect(std::string_view address, const ConnectionOptions& options = {});
  /// Accepts onto this context, with the listener's options. `private_data`, if given, replaces theirs.
  Operation<Connection> accept(ConnectRequest request, std::span<const std::byte> private_data = {});

  [[nodiscard]] const Domain& domain() const noexcept;
  [[nodiscard]] Buffer allocate(std::size_t size, std::size_t alignment = 64) const {
    return domain().allocate(size, alignment);
  }
  [[nodiscard]] Buffer adopt(std::span<std::byte> memory, const AdoptOptions& options = {}) const {
    return domain().adopt(memory, options);
  }
  [[nodiscard]] Buffer adopt(std::span<const std::byte> memory, const AdoptOptions& options = {}) const {
    return domain().adopt(memory, options);
  }

 private:
  friend detail::Internals;
  friend detail::Loop;
  void drive(std::coroutine_handle<> task);

  detail::ContextState* state_;
};

}  // namespace yonder
