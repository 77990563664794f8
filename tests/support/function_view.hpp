#pragma once

namespace yonder::test {

template <class Signature>
class FunctionView;

/// A parameter that refers to a callable for the length of a call. The tests pass hundreds of lambdas, and a
/// std::function for each would be a good part of their compile time.
template <class Value, class... Arguments>
class FunctionView<Value(Arguments...)> {
 public:
  template <class Callable>
    requires requires(const Callable& callable, Arguments... arguments) { callable(arguments...); }
  FunctionView(const Callable& callable)
      : target_(reinterpret_cast<const void*>(&callable)), call_([](const void* target, Arguments... arguments) {
          return static_cast<Value>((*reinterpret_cast<const Callable*>(const_cast<void*>(target)))(arguments...));
        }) {}

  Value operator()(Arguments... arguments) const { return call_(target_, arguments...); }

 private:
  const void* target_;
  Value (*call_)(const void*, Arguments...);
};

using Condition = FunctionView<bool()>;

}  // namespace yonder::test
