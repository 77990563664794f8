#include "base/errors.hpp"
#include "bindings.hpp"

namespace yonder::python {
namespace {

using namespace nb::literals;

std::size_t length_of(const Remote& remote) noexcept {
  return std::min<std::uint64_t>(remote.size(), PY_SSIZE_T_MAX);
}

Remote slice_of(const Remote& remote, nb::handle bytes) {
  if (!nb::isinstance<nb::slice>(bytes)) refuse_type("a Remote takes a slice in bytes, like table[8:16]", bytes);
  const auto [start, stop, step, size] = nb::borrow<nb::slice>(bytes).compute(length_of(remote));
  if (step != 1) throw Error(Errc::invalid_argument, "a slice of a Remote cannot have a step");
  return remote.slice(static_cast<std::uint64_t>(start), size);
}

}  // namespace

Remote remote_of(nb::handle object) {
  Remote remote;
  if (object.is_none() || !nb::try_cast(object, remote))
    refuse_type("remote must be a Remote, such as yonder.Remote.decode(peer.receive())", object);
  return remote;
}

void bind_remote(nb::module_& module) {
  nb::class_<Remote> type(
      module, "Remote", nb::is_final(),
      "Names a range of a peer's memory. It is a plain value: the peer checks it on every use.\n\n"
      "It is sliced in bytes, as in `table[4096:8192]`.");
  type.def(nb::init<std::uint64_t, std::uint64_t, std::uint32_t>(), "address"_a, "size"_a, "key"_a,
           "For a range that a peer described in a format of its own.")
      .def_static(
          "decode", [](nb::handle data) { return Remote::decode(Pin(data, Use::source).bytes()); }, "data"_a,
          "The Remote that `encode` made these bytes of.")
      .def(
          "encode", [](const Remote& remote) { return to_bytes(remote.encode()); },
          "Bytes to send to the peer. C and C++ read them too.")
      .def_prop_ro("address", &Remote::address, "Of its first byte, at the peer.")
      .def_prop_ro("size", &Remote::size, "In bytes.")
      .def_prop_ro("key", &Remote::key, "A grant's key. A share has one for each device, and this is the first.")
      .def("slice", &Remote::slice, "offset"_a, "size"_a,
           "A part of it. Unlike `[:]`, this refuses to cut it short.")
      .def("__getitem__", slice_of)
      .def("__len__", length_of)
      .def(
          "__eq__", [](const Remote& left, const Remote& right) { return left == right; }, nb::is_operator())
      .def("__hash__", [](const Remote& remote) { return remote.address() ^ remote.size() ^ remote.key(); })
      .def("__reduce__",
           [](const Remote& remote) {
             return nb::make_tuple(nb::module_::import_("yonder._values").attr("decode_remote"),
                                   nb::make_tuple(to_bytes(remote.encode())));
           })
      // Without the key, which logs should not have.
      .def("__repr__", [](const Remote& remote) {
        return fmt::format("<yonder.Remote of {} bytes at {:#x}>", remote.size(), remote.address());
      });
  type.attr("__module__") = "yonder";
}

}  // namespace yonder::python
