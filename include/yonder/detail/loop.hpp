// How the libraries above connections make operations of their own. Not for use by programs.
#pragma once

#include <memory>
#include <string>

#include "yonder/context.hpp"

namespace yonder::detail {

class WorkState;

/// What an operation does. The operation owns it, and it ends the operation once, with `succeed` or `fail`. Neither
/// runs user code or destroys it.
class Work {
 public:
  Work() noexcept = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  virtual ~Work() = default;

  [[nodiscard]] bool has_deadline() const noexcept;

 protected:
  /// `value` points to the operation's T, which lives as long as this does.
  void succeed(void* value = nullptr) noexcept;
  void fail(const Error& error) noexcept;

 private:
  friend WorkState;
  /// It may end the operation. What it throws fails the operation.
  virtual void begin() = 0;
  /// A deadline, a stop token, abandonment or the context's end is about to fail the operation. It lets go, and
  /// says what is known of the effect.
  virtual Outcome interrupt() noexcept = 0;
  /// For error messages: "append on 10.0.0.2:7475".
  [[nodiscard]] virtual std::string describe() const = 0;

  WorkState* state_ = nullptr;
};

/// Refers to a context, and stays safe to use after that is destroyed.
class Loop {
 public:
  explicit Loop(Context& context) noexcept;
  Loop(const Loop& other) noexcept;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  /// Throws `cancelled` if it has been destroyed.
  [[nodiscard]] Context& context() const;
  /// Has the loop call `function` at its next turn. Unlike `Context::post`, it takes no lock and wakes nobody.
  void soon(Function<> function) const;

  template <class T>
  Operation<T> operation(std::unique_ptr<Work> work) const {
    return Operation<T>(pending_for(std::move(work)));
  }

 private:
  [[nodiscard]] Pending* pending_for(std::unique_ptr<Work> work) const;

  Context* context_;
  ContextState* state_;
};

}  // namespace yonder::detail
