#include "interpreter.hpp"

#include <pthread.h>

#include <cstring>

#include "base/errors.hpp"

namespace yonder::python {
namespace {

// These references are never given up, so they stay good while the interpreter exits.
nb::handle make_exception;
nb::handle message_type;
nb::handle notice_type;

unsigned long main_thread = 0;

nb::handle import_from(const char* module, const char* name) {
  return nb::object(nb::module_::import_(module).attr(name)).release();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

void prepare_interpreter() {
  make_exception = import_from("yonder._errors", "make_error");
  message_type = import_from("yonder._values", "Message");
  notice_type = import_from("yonder._values", "Notice");
  nb::register_exception_translator(translate);
  // What a daemon thread holds at exit is no leak.
  nb::set_leak_warnings(false);
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

bool on_main_thread() noexcept { return PyThread_get_thread_ident() == main_thread; }

void refuse_type(std::string_view wanted, nb::handle given) {
  throw nb::type_error(fmt::format("{}, not {}", wanted, Py_TYPE(given.ptr())->tp_name).c_str());
}

nb::object to_exception(const Error& error) {
  const nb::object message = to_text(error.what());
  return call_python([&] {
    return make_exception(error.code().value(), message, static_cast<int>(error.scope()),
                          static_cast<int>(error.outcome()), error.native());
  });
}

nb::object to_message(std::span<const std::byte> bytes, bool notice) {
  // Calling a subclass of bytes would copy twice.
  auto* type = reinterpret_cast<PyTypeObject*>((notice ? notice_type : message_type).ptr());
  nb::object message = nb::steal(type->tp_alloc(type, static_cast<Py_ssize_t>(bytes.size())));
  if (!message.is_valid()) throw nb::python_error();
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  reinterpret_cast<PyBytesObject*>(message.ptr())->ob_shash = -1;
#pragma GCC diagnostic pop
  if (!bytes.empty()) std::memcpy(PyBytes_AS_STRING(message.ptr()), bytes.data(), bytes.size());
  return message;
}

nb::object to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

}  // namespace yonder::python
