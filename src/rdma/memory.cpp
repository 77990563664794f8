#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/writable.hpp"
#include "rdma/internals.hpp"
#include "rdma/registration.hpp"
#include "soft/soft.hpp"

namespace yonder::rdma {
namespace {

Access with_implied_rights(Access access) noexcept {
  return (access & (Access::write | Access::atomic)) == Access::none ? access : access | Access::local_write;
}

template <class T>
std::shared_ptr<T> made_by(const ProtectionDomain& domain, std::shared_ptr<T> object) {
  object->protection = Internals::state(domain).get();
  return owned_here(std::move(object));
}

std::shared_ptr<device::Region> register_with(const ProtectionDomain& domain, std::span<const std::byte> memory,
                                              Access access, std::uint64_t start) {
  if ((memory.data() == nullptr && !memory.empty()) || !within(start, memory.size(), ~std::uint64_t{0})) {
    throw make_error(Errc::invalid_argument, "cannot register {} bytes at address {:#x}", memory.size(), start);
  }
  const std::span<std::byte> bytes(const_cast<std::byte*>(memory.data()), memory.size());
  return made_by(domain, Internals::live(domain)->register_memory(bytes, with_implied_rights(access), start));
}

}  // namespace

MemoryRegion register_unchecked(const ProtectionDomain& domain, std::span<const std::byte> memory, Access access) {
  return Internals::wrap<MemoryRegion>(register_with(domain, memory, access, address_of(memory.data())));
}

MemoryRegion map_file(const ProtectionDomain& domain, const device::AdoptedFile& file) {
  return Internals::wrap<MemoryRegion>(made_by(domain, soft::map_file(*Internals::live(domain), file)));
}

MemoryRegion::MemoryRegion(const ProtectionDomain& domain, std::span<const std::byte> memory, Access access,
                           std::optional<std::uint64_t> address)
    : state_(register_with(domain, memory, access, address.value_or(address_of(memory.data())))) {
  // A NIC's driver refuses such memory when it pins it. The soft device would crash at the first write.
  if (Internals::state(domain)->device->attributes.soft &&
      allows(with_implied_rights(access), Access::local_write) && !is_mapped_writable(memory)) {
    throw make_error(Errc::invalid_argument,
                     "cannot register {} bytes for writing: some are read-only or not mapped", memory.size());
  }
}

MemoryRegion::MemoryRegion(const ProtectionDomain& domain, std::size_t size, Access access)
    : state_(made_by(domain, Internals::live(domain)->allocate(size, with_implied_rights(access)))) {}

std::span<std::byte> MemoryRegion::bytes() const noexcept { return state_->bytes; }
std::uint64_t MemoryRegion::address() const noexcept { return state_->address; }
std::uint32_t MemoryRegion::local_key() const noexcept { return state_->local_key; }
std::uint32_t MemoryRegion::remote_key() const noexcept { return state_->remote_key; }
void MemoryRegion::revoke() noexcept { state_->revoke(); }
bool MemoryRegion::idle() const noexcept { return state_->idle(); }

MemoryWindow::MemoryWindow(const ProtectionDomain& domain)
    : state_(made_by(domain, Internals::live(domain)->create_window())) {}

std::uint32_t MemoryWindow::remote_key() const noexcept { return state_->key; }
void MemoryWindow::revoke() noexcept { state_->revoke(); }
bool MemoryWindow::idle() const noexcept { return state_->idle(); }

}  // namespace yonder::rdma
