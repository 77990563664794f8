// Finds the library's Buffer for the memory of a Python object. Everything here needs the GIL.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "base/fork.hpp"
#include "pin.hpp"
#include "yonder/address.hpp"
#include "yonder/domain.hpp"

namespace yonder::python {

/// Memory that an operation or a grant can use.
struct Region {
  Pin pin;
  Buffer buffer;  ///< After the pin, so that it ends first.
};

class Block;

/// Python's `_core.Domain`.
class Registry : public std::enable_shared_from_this<Registry> {
 public:
  explicit Registry(const DomainOptions& options) : domain_(options) {}

  /// Throws in a forked child.
  [[nodiscard]] const Domain& domain() const;

  /// Memory inside a `Block` is a slice of that, and any other is adopted. `transport` is given for a transfer.
  Region region_of(Pin pin, std::optional<Transport> transport);

  /// Each gives a `Block`.
  nb::object allocate(std::size_t size, std::size_t alignment);
  nb::object adopt(nb::handle object);
  nb::object adopt_file(int descriptor, std::uint64_t offset, std::size_t size, const AdoptOptions& options);
  /// For memory that the library has mapped.
  nb::object expose(Buffer buffer, bool read_only = false);

 private:
  friend Block;
  struct Adoption {
    Buffer buffer;
    bool read_only = false;
  };

  [[nodiscard]] std::optional<Buffer> find(const Pin& pin) const;
  [[nodiscard]] Buffer adopt(const Pin& pin) const;

  const Origin origin_;
  Domain domain_;
  std::multimap<const std::byte*, const Block*> blocks_;
  /// Adopting costs as much as copying a few hundred KiB, so transfers reuse recent adoptions, by address and size.
  /// These outlive their objects. That is safe on the soft device alone, where an adoption is only a range of
  /// addresses that nothing but a running operation uses. A NIC would go on using the pages that were there.
  std::array<Adoption, 256> recent_;
};

/// Python's `_core.Block`: an allocation or an adoption, with the buffer protocol.
class Block {
 public:
  /// Python's memory, and memory that the library has mapped.
  Block(std::shared_ptr<Registry> registry, Region region);
  Block(std::shared_ptr<Registry> registry, Buffer mapped, bool read_only);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  [[nodiscard]] const Buffer& buffer() const noexcept { return region_.buffer; }
  [[nodiscard]] bool read_only() const noexcept { return read_only_; }

 private:
  std::shared_ptr<Registry> registry_;
  Region region_;
  bool read_only_;
  bool shown_to_children_ = false;
  std::multimap<const std::byte*, const Block*>::iterator place_;
};

}  // namespace yonder::python
