#include "connection/memory/block.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "connection/memory/domain_state.hpp"

namespace yonder::detail {

Extent::Extent(rdma::MemoryRegion region) : bytes_(region.bytes()), writable_(true) {
  regions_[0] = std::move(region);
  note_key(0);
}

void Extent::note_key(std::size_t device) noexcept {
  keys_[device].store(std::uint64_t{1} << 32 | regions_[device]->local_key(), std::memory_order_release);
}

std::unique_lock<std::mutex> Extent::try_pin() noexcept {
  std::unique_lock lock(mutex_);
  if (given_back_) lock.unlock();
  return lock;
}

std::unique_lock<std::mutex> Extent::pin() {
  std::unique_lock lock = try_pin();
  if (!lock) {
    throw Error(Errc::local_access,
                "the adopted memory was released; keep a Buffer of it until the operation ends");
  }
  return lock;
}

const rdma::MemoryRegion& Extent::region(const DeviceUse& use) {
  const auto pinned = pin();
  auto& region = regions_[use.number];
  if (!region) {
    region.emplace(use.protection, bytes_, writable_ ? Access::local_write : Access::none);
    note_key(use.number);
  }
  return *region;
}

void Extent::give_back() noexcept {
  const std::lock_guard lock(mutex_);
  given_back_ = true;
  for (auto& key : keys_) key.store(0, std::memory_order_relaxed);
  for (auto& region : regions_) {
    if (region) region->revoke();
  }
}

void Opening::revoke() noexcept {
  if (window) window->revoke();
  for (rdma::MemoryRegion& region : regions) region.revoke();
}

bool Opening::idle() const noexcept {
  return (!window || window->idle()) &&
         std::all_of(regions.begin(), regions.end(), [](const auto& region) { return region.idle(); });
}

const rdma::MemoryRegion& Block::region(const DeviceUse& use) {
  try {
    return extent->region(use);
  } catch (const Error& error) {
    // Memory that the pool keeps for reuse counts against the locked-memory limit too.
    if (error.code() == Errc::local_access || !domain->pool.trim()) throw;
  }
  return extent->region(use);
}

std::uint32_t Block::release() noexcept {
  const std::uint32_t left = references.fetch_sub(1, std::memory_order_acq_rel) - 1;
  if (left > 0) return left;
  if (domain->origin.inherited()) {
    leave_alone(adopted() ? this : static_cast<void*>(slab));
    return 0;
  }
  const std::shared_ptr<DomainState> owner = std::move(domain);
  if (adopted()) {
    delete extent;
    delete this;
  } else {
    owner->pool.take_back(*this);
  }
  return 0;
}

}  // namespace yonder::detail
