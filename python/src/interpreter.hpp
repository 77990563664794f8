// The GIL, and errors as Python's exceptions.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <span>
#include <string_view>

#include "yonder/error.hpp"

namespace yonder::python {

namespace nb = nanobind;

/// Wraps whatever may take the GIL, or run Python code. Before 3.13.8, a daemon thread that does so while the
/// interpreter exits is unwound by pthread_exit, which aborts the process at the first noexcept frame. This leaves
/// it asleep instead, as later versions do.
template <class Function>
decltype(auto) call_python(Function function) {
  try {
    return function();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

class GilReleased {
 public:
  GilReleased() noexcept : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    call_python([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// Call it once, from the module's initialisation.
void prepare_interpreter();

/// Python runs signal handlers only there.
bool on_main_thread() noexcept;

/// Throws a TypeError. That of nanobind would show the private signature.
[[noreturn]] void refuse_type(std::string_view wanted, nb::handle given);

/// A `yonder.Error`.
nb::object to_exception(const Error& error);
/// A `yonder.Message`.
nb::object to_message(std::span<const std::byte> bytes, bool notice);
/// Bytes that are not UTF-8, as a peer's may be, are escaped.
nb::object to_text(std::string_view text);

inline nb::bytes to_bytes(std::span<const std::byte> bytes) { return nb::bytes(bytes.data(), bytes.size()); }

/// Gives a new object to Python.
template <class T, class... Arguments>
nb::object make_object(Arguments&&... arguments) {
  return nb::cast(new T{std::forward<Arguments>(arguments)...}, nb::rv_policy::take_ownership);
}

}  // namespace yonder::python
