#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace yonder::detail {

/// A callback that may own move-only things, which std::function cannot.
template <class... Arguments>
class Function {
 public:
  Function() noexcept = default;

  template <class F>
    requires(!std::same_as<F, Function> && std::invocable<F&, Arguments...>)
  Function(F function) : target_(std::make_unique<Holder<F>>(std::move(function))) {}

  explicit operator bool() const noexcept { return target_ != nullptr; }
  void operator()(Arguments... arguments) const { target_->call(std::forward<Arguments>(arguments)...); }

 private:
  struct Target {
    virtual ~Target() = default;
    virtual void call(Arguments... arguments) = 0;
  };

  template <class F>
  struct Holder final : Target {
    explicit Holder(F held) : function(std::move(held)) {}
    void call(Arguments... arguments) override { function(std::forward<Arguments>(arguments)...); }
    F function;
  };

  std::unique_ptr<Target> target_;
};

}  // namespace yonder::detail
