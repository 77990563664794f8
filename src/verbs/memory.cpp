#include "verbs/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/locked_memory.hpp"
#include "verbs/addressing.hpp"
#include "verbs/failure.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {
namespace {

void check_address(const Device& device, std::span<std::byte> memory, std::uint64_t address) {
  const std::uint64_t shift = address - address_of(memory.data());
  if (shift != 0 && device.traits.siw) {
    throw make_error(Errc::unsupported, "ibv_reg_mr on {}: siw cannot give a region a chosen address; leave it out",
                     device.name());
  }
  if (shift % static_cast<std::uint64_t>(getpagesize()) != 0) {
    throw make_error(Errc::invalid_argument,
                     "ibv_reg_mr on {}: the address {:#x} must have the same offset in its page as the memory",
                     device.name(), address);
  }
}

}  // namespace

ProtectionDomain::ProtectionDomain(const std::shared_ptr<Device>& owner, bool windows, PcieOrdering ordering)
    : native_(ibv_alloc_pd(owner->context())),
      optional_access_(ordering == PcieOrdering::relaxed ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0),
      // Each counts as a page of locked memory, of which they may have a sixteenth.
      most_parked_(
          std::min(RecentKeys::capacity, locked_memory_limit() / 16 / static_cast<unsigned>(getpagesize()))) {
  if (!native_) throw call_error("ibv_alloc_pd", owner->name());
  device = owner;
  capabilities = owner->attributes.capabilities;
  capabilities.private_grants = windows;
}

unsigned ProtectionDomain::native_access(Access access) const noexcept {
  unsigned flags = 0;
  if (allows(access, Access::read)) flags |= IBV_ACCESS_REMOTE_READ;
  if (allows(access, Access::write)) flags |= IBV_ACCESS_REMOTE_WRITE;
  if (allows(access, Access::atomic) && capabilities.atomics) flags |= IBV_ACCESS_REMOTE_ATOMIC;
  if (!allows(Access::read, access)) flags |= IBV_ACCESS_LOCAL_WRITE;
  return flags;
}

Registration ProtectionDomain::pin(std::span<std::byte> memory, std::uint64_t address, unsigned access) const {
  Registration registration(
      ibv_reg_mr_iova2(native(), memory.data(), memory.size(), address, access | optional_access_));
  if (!registration) throw registration_error(nic().name(), memory.size(), errno);
  return registration;
}

void ProtectionDomain::unpin(Registration registration) noexcept try {
  // mlx5 keeps freed keys on a stack (pop_mkey_locked in Linux's hw/mlx5/mr.c), so the next registration would get
  // this one. A change of translation keeps the key taken, and lets go of the memory.
  if (!registration || !nic().traits.mlx5 ||
      ibv_rereg_mr(registration.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, parking_page_.get(), 1, 0) != 0) {
    return;
  }
  parked_.push_back(std::move(registration));
  if (parked_.size() > most_parked_) parked_.pop_front();
} catch (const std::bad_alloc&) {
  return;  // It is deregistered instead.
}

Region* ProtectionDomain::find(const ibv_sge& piece) const noexcept {
  const auto found = regions.find(piece.lkey);
  if (found == regions.end()) return nullptr;
  Region* region = found->second;
  return within(piece.addr - region->address, piece.length, region->bytes.size()) ? region : nullptr;
}

bool ProtectionDomain::registered(const ibv_sge& piece) noexcept {
  const std::lock_guard lock(mutex);
  return piece.length == 0 || find(piece) != nullptr;
}

std::shared_ptr<device::Region> ProtectionDomain::register_memory(std::span<std::byte> memory, Access access,
                                                                  std::uint64_t address) {
  if (!memory.empty()) check_address(nic(), memory, address);
  return std::make_shared<Region>(shared_from_this(), memory, access, address, nullptr);
}

std::shared_ptr<device::Region> ProtectionDomain::allocate(std::size_t size, Access access) {
  if (size == 0) return register_memory({}, access, 0);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw call_error("mmap for a region", nic().name());
  Mapping owned(static_cast<std::byte*>(start), Unmap{size});
  const std::span memory(owned.get(), size);
  return std::make_shared<Region>(shared_from_this(), memory, access, address_of(start), std::move(owned));
}

std::shared_ptr<device::Window> ProtectionDomain::create_window() {
  return std::make_shared<Window>(shared_from_this());
}

std::shared_ptr<device::AddressHandle> ProtectionDomain::create_address_handle(const rdma::Endpoint& peer,
                                                                               const rdma::Path& path,
                                                                               const Tuning& tuning) {
  return std::make_shared<AddressHandle>(shared_from_this(), peer, path, tuning);
}

void Unmap::operator()(std::byte* start) const noexcept { munmap(start, size); }

Region::Region(std::shared_ptr<ProtectionDomain> domain, std::span<std::byte> memory, Access access,
               std::uint64_t start, Mapping owned)
    : domain_(std::move(domain)), access_(domain_->native_access(access)), owned_(std::move(owned)) {
  bytes = memory;
  address = start;
  // Devices refuse an empty region, and check no key for an empty transfer.
  if (memory.empty()) return;
  // The right to bind pins the pages for writing, which read-only memory does not allow.
  if (domain_->capabilities.private_grants && writable()) access_ |= IBV_ACCESS_MW_BIND;
  native_ = domain_->pin(memory, start, access_);
  local_key = native_->lkey;
  remote_key = native_->rkey;
  const std::lock_guard lock(domain_->mutex);
  domain_->regions[local_key] = this;
}

void Region::revoke() noexcept {
  const std::lock_guard lock(domain_->mutex);
  // A region with a bound window cannot be deregistered.
  while (!windows_.empty()) windows_.front().close();
  if (native_) domain_->regions.erase(local_key);
  constexpr unsigned remote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  if ((access_ & remote) != 0) domain_->unpin(std::move(native_));
  native_.reset();
}

}  // namespace yonder::verbs
