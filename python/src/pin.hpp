#pragma once

#include <cstddef>
#include <span>

#include "interpreter.hpp"

namespace yonder::python {

enum class Use : std::uint8_t { source, destination };

/// Keeps the memory of a Python object alive and in place. It is made and destroyed with the GIL.
class Pin {
 public:
  Pin() noexcept = default;
  /// Takes the buffer protocol or DLPack. Throws, with the remedy, unless the memory is one run of plain bytes that
  /// the CPU can use in that way.
  Pin(nb::handle object, Use use);
  Pin(Pin&& other) noexcept;
  Pin& operator=(Pin&&) = delete;
  ~Pin();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] bool read_only() const noexcept { return read_only_; }

 private:
  void take_buffer(nb::handle object);
  void take_tensor(nb::handle object);
  void take_storage(nb::handle tensor, bool is_complex);

  Py_buffer view_{};
  nb::object capsule_;
  nb::object storage_;
  std::span<std::byte> bytes_;
  bool read_only_ = false;
};

}  // namespace yonder::python
