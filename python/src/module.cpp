#include "bindings.hpp"
#include "options.hpp"

namespace yonder::python {
namespace {

using namespace nb::literals;

/// Python's `_core.Domain`.
struct DomainHandle {
  std::shared_ptr<Registry> registry;
};

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  static std::byte nothing{};
  const Block& block = *nb::inst_ptr<Block>(self);
  const Buffer& buffer = block.buffer();
  return PyBuffer_FillInfo(view, self, buffer.empty() ? &nothing : buffer.data(),
                           static_cast<Py_ssize_t>(buffer.size()), block.read_only() ? 1 : 0, flags);
}

void bind_memory(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}}};
  const nb::class_<Block> block(module, "Block", nb::type_slots(slots.data()));
  nb::class_<DomainHandle>(module, "Domain")
      .def("__init__",
           [](DomainHandle* self, const nb::dict& options) {
             new (self) DomainHandle{std::make_shared<Registry>(DomainSettings(options).options)};
           })
      .def("allocate", [](const DomainHandle& self, std::size_t size,
                          std::size_t alignment) { return self.registry->allocate(size, alignment); })
      .def(
          "adopt", [](const DomainHandle& self, nb::handle memory) { return self.registry->adopt(memory); },
          "memory"_a.none())
      .def("adopt_file",
           [](const DomainHandle& self, int descriptor, std::uint64_t offset, std::size_t size, bool read_only,
              bool allow_unsealed) {
             return self.registry->adopt_file(descriptor, offset, size, {read_only, allow_unsealed});
           })
      .def("trim", [](const DomainHandle& self) { return self.registry->domain().trim(); })
      .def("pool_statistics",
           [](const DomainHandle& self) { return to_python(self.registry->domain().pool_statistics()); });
}

PendingJob connect(const Home& home, const std::string& address, const nb::dict& options) {
  return make_job(
      home.driver, nb::none(),
      [address, settings = std::make_unique<Settings>(options, false)](Context& context) {
        return context.connect(address, settings->options.connection);
      },
      [home](Connection connection) { return to_python(home, std::move(connection)); });
}

Tickets poll(const Home& home) {
  if (home.driver->inherited()) return {};
  const GilReleased released;
  return home.driver->poll();
}

void bind_context(nb::module_& module) {
  nb::class_<Home>(module, "Context")
      .def("__init__",
           [](Home* self, const DomainHandle& domain, const nb::dict& options, bool outer_loop) {
             new (self) Home{Driver::create(domain.registry->domain(), context_options(options), outer_loop),
                             domain.registry};
           })
      .def("check_process", [](const Home& home) { home.driver->check_process(); })
      .def("connect", connect)
      .def(
          "share",
          [](const Home& home, nb::handle memory, int access) {
            return make_grant(home, nb::none(), nullptr, memory, access);
          },
          "memory"_a.none(), "access"_a)
      .def("descriptor", [](const Home& home) { return home.driver->descriptor(); })
      .def("poll", poll);
}

void bind_operation(nb::module_& module) {
  nb::class_<PendingJob>(module, "Operation")
      .def("wait", &PendingJob::wait, "timeout"_a.none())
      .def("launch", &PendingJob::launch, "timeout"_a.none())
      .def("wait_briefly", &PendingJob::wait_briefly)
      .def("start", &PendingJob::start, "timeout"_a.none(), "idle"_a)
      .def("ticket", &PendingJob::ticket)
      .def("ended", &PendingJob::ended)
      .def("cancel", &PendingJob::cancel)
      .def("result", &PendingJob::result)
      .def("discard", &PendingJob::discard);
}

}  // namespace
}  // namespace yonder::python

NB_MODULE(_core, module) {
  using namespace yonder::python;
  prepare_interpreter();
  // After the interpreter has gone, so that its exit handlers and destructors can still use their connections.
  Py_AtExit(Driver::end_all);
  module.attr("version") = YONDER_VERSION;
  module.def("total_statistics", [] { return to_python(yonder::total_statistics()); });
  module.def("statistics_report", [] { return to_text(yonder::statistics_report()); });
  bind_remote(module);
  bind_operation(module);
  bind_memory(module);
  bind_grant(module);
  bind_connection(module);
  bind_context(module);
  bind_listener(module);
  bind_group(module);
}
