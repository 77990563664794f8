#include "pin.hpp"

#include <nanobind/ndarray.h>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace yonder::python {
namespace {

using Tensor = nb::dlpack::dltensor;

/// DLPack 1's DLManagedTensorVersioned.
struct VersionedTensor {
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;
  static constexpr std::uint64_t padded_to_bytes = 4;

  std::uint32_t major;
  std::uint32_t minor;
  void* manager;
  void (*deleter)(VersionedTensor* self);
  std::uint64_t flags;
  Tensor tensor;
};

/// The start of DLPackExchangeAPI, with which a type exports a tensor many times faster than by `__dlpack__`.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeApi* older;
  void* allocator;
  int (*export_tensor)(void* object, VersionedTensor** exported);
};

constexpr const char* versioned_name = "dltensor_versioned";

const char* type_of(nb::handle object) noexcept { return Py_TYPE(object.ptr())->tp_name; }

[[noreturn]] void refuse(nb::handle object, std::string_view why) {
  throw make_error(Errc::invalid_argument, "this {} {}", type_of(object), why);
}

[[noreturn]] void refuse_strides(nb::handle object) {
  refuse(object,
         "is strided or transposed, and a transfer needs contiguous memory; use numpy.ascontiguousarray(array) or "
         "tensor.contiguous(), and copy a result back");
}

[[noreturn]] void refuse_objects(nb::handle object) {
  refuse(object, "holds references to Python objects, which mean nothing to a peer; use a type of plain data");
}

void check_device(nb::handle object, int device) {
  using namespace nb::device;
  if (device == cpu::value || device == cuda_host::value || device == rocm_host::value) return;
  refuse(object, "is on a GPU or another device, and a transfer needs the CPU's memory; copy it with tensor.cpu()");
}

/// In the notation of the struct module, where the names of fields stand between colons.
bool has_objects(const char* format) noexcept {
  bool in_name = false;
  for (const char letter : std::string_view(format == nullptr ? "" : format)) {
    if (letter == ':') in_name = !in_name;
    if (letter == 'O' && !in_name) return true;
  }
  return false;
}

/// A name that is made once, for the calls of every transfer.
nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

nb::object call_method(nb::handle object, nb::handle name) {
  return call_python([&] { return object.attr(name)(); });
}

const ExchangeApi* exchange_api_of(nb::handle object) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(object.type(), name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  while (api != nullptr && api->major != 1) api = api->older;
  return api;
}

/// A capsule that nobody has renamed deletes its tensor by itself.
nb::object export_tensor(nb::handle object) {
  if (const ExchangeApi* api = exchange_api_of(object)) {
    VersionedTensor* exported = nullptr;
    if (call_python([&] { return api->export_tensor(object.ptr(), &exported); }) != 0) throw nb::python_error();
    return nb::steal(PyCapsule_New(exported, versioned_name, [](PyObject* capsule) {
      auto* owned = static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule, versioned_name));
      if (owned->deleter != nullptr) owned->deleter(owned);
    }));
  }
  if (!nb::hasattr(object, "__dlpack__")) {
    const std::string message = fmt::format(
        "a {} is not memory; pass bytes, an array, a tensor, or anything else with the buffer protocol "
        "or DLPack{}",
        type_of(object), nb::isinstance<nb::str>(object) ? ", such as text.encode()" : "");
    throw nb::type_error(message.c_str());
  }
  static const nb::handle export_capsule =
      nb::object(nb::module_::import_("yonder._tensors").attr("export_capsule")).release();
  static const nb::handle device = interned("__dlpack_device__");
  check_device(object, nb::cast<int>(call_method(object, device)[0]));
  return call_python([&] { return export_capsule(object); });
}

/// Nothing if they are not laid out as in C.
std::optional<std::uint64_t> count_elements(const Tensor& tensor) noexcept {
  std::int64_t count = 1;
  bool contiguous = true;
  for (std::int32_t axis = tensor.ndim; axis-- > 0; count *= tensor.shape[axis]) {
    if (tensor.strides != nullptr && tensor.shape[axis] > 1 && tensor.strides[axis] != count) contiguous = false;
  }
  return contiguous || count == 0 ? std::optional(static_cast<std::uint64_t>(count)) : std::nullopt;
}

}  // namespace

Pin::Pin(nb::handle object, Use use) : Pin() {
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    take_buffer(object);
  } else {
    try {
      take_tensor(object);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      const std::string cause = nb::str(error.value()).c_str();
      refuse(object, fmt::format("has no memory to give ({}); pass a dense tensor on the CPU",
                                 cause.substr(0, cause.find('\n'))));
    }
  }
  if (read_only_ && use == Use::destination)
    refuse(object, "is read-only, and this would write to it; use a bytearray, a writable array or yonder.empty");
}

Pin::Pin(Pin&& other) noexcept
    : view_(std::exchange(other.view_, {})),
      capsule_(std::move(other.capsule_)),
      storage_(std::move(other.storage_)),
      bytes_(other.bytes_),
      read_only_(other.read_only_) {}

Pin::~Pin() {
  call_python([&] {
    PyBuffer_Release(&view_);
    Py_XDECREF(capsule_.release().ptr());
    Py_XDECREF(storage_.release().ptr());
  });
}

void Pin::take_buffer(nb::handle object) {
  const auto get = [&](int flags) {
    return call_python([&] { return PyObject_GetBuffer(object.ptr(), &view_, flags); }) == 0;
  };
  if (!get(PyBUF_FULL_RO)) {
    // NumPy has no format for some types, such as bfloat16 and datetime64.
    nb::python_error raised;
    const nb::object dtype = nb::getattr(object, "dtype", nb::none());
    if (!nb::hasattr(dtype, "hasobject")) throw std::move(raised);
    if (nb::cast<bool>(dtype.attr("hasobject"))) refuse_objects(object);
    if (!get(PyBUF_INDIRECT)) throw nb::python_error();
  }
  if (has_objects(view_.format)) refuse_objects(object);
  if (PyBuffer_IsContiguous(&view_, 'C') == 0) refuse_strides(object);
  bytes_ = {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  read_only_ = view_.readonly != 0;
}

void Pin::take_tensor(nb::handle object) {
  capsule_ = export_tensor(object);
  const Tensor* tensor = nullptr;
  std::uint64_t flags = 0;
  if (PyCapsule_IsValid(capsule_.ptr(), versioned_name) != 0) {
    const auto* versioned = static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule_.ptr(), versioned_name));
    if (versioned->major != 1) refuse(object, "has a version of DLPack other than 1");
    tensor = &versioned->tensor;
    flags = versioned->flags;
  } else if ((tensor = static_cast<Tensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"))) == nullptr) {
    throw nb::python_error();
  }
  check_device(object, tensor->device.device_type);
  const std::optional<std::uint64_t> count = count_elements(*tensor);
  if (!count) refuse_strides(object);
  std::uint64_t bits = std::uint64_t{tensor->dtype.bits} * tensor->dtype.lanes;
  if ((flags & VersionedTensor::padded_to_bytes) != 0) bits = round_up(bits, 8);
  if (*count == 0) return;
  if (tensor->data == nullptr) refuse(object, "has no memory of its own; pass a dense tensor on the CPU");
  bytes_ = {static_cast<std::byte*>(tensor->data) + tensor->byte_offset, (*count * bits + 7) / 8};
  read_only_ = (flags & (VersionedTensor::read_only | VersionedTensor::copied)) != 0;
  take_storage(object, tensor->dtype.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex));
}

/// PyTorch's export keeps the tensor alive, but `tensor.data = other` would still free its storage.
void Pin::take_storage(nb::handle tensor, bool is_complex) {
  static const nb::handle untyped_storage = interned("untyped_storage");
  static const nb::handle data_ptr = interned("data_ptr");
  static const nb::handle nbytes = interned("nbytes");
  static const nb::handle is_conj = interned("is_conj");
  static const nb::handle is_neg = interned("is_neg");
  if (!nb::hasattr(tensor.type(), untyped_storage)) return;
  storage_ = call_method(tensor, untyped_storage);
  const auto start = nb::cast<std::uint64_t>(call_method(storage_, data_ptr));
  const auto size = nb::cast<std::uint64_t>(call_method(storage_, nbytes));
  if (start == 0 || !within(address_of(bytes_.data()) - start, bytes_.size(), size))
    refuse(tensor, "has no memory of its own, or its storage has shrunk; pass a dense tensor on the CPU");
  if (is_complex && nb::cast<bool>(call_method(tensor, is_conj)))
    refuse(tensor, "is a conjugate view, whose memory holds other values; use tensor.resolve_conj()");
  // Such a view is the imaginary part of a conjugate one, so it is strided unless it has one element.
  if (bytes_.size() <= sizeof(double) && nb::cast<bool>(call_method(tensor, is_neg)))
    refuse(tensor, "is a negated view, whose memory holds other values; use tensor.resolve_neg()");
}

}  // namespace yonder::python
