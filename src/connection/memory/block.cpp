#include "connection/memory/block.hpp"

#include <algorithm>
#include <thread>

#include "base/errors.hpp"
#include "connection/memory/domain_state.hpp"
#include "rdma/registration.hpp"

namespace yonder::detail {
namespace {

Error released_error() noexcept {
  return {Errc::local_access, "the adopted memory was released; keep a Buffer of it until the operation ends"};
}

}  // namespace

Extent::Extent(rdma::MemoryRegion region, bool writable)
    : bytes_(region.bytes()), writable_(writable), shared_(true) {
  regions_[0] = std::move(region);
  note_key(0);
}

void Extent::note_key(std::size_t device) noexcept {
  keys_[device].store(std::uint64_t{1} << 32 | regions_[device]->local_key(), std::memory_order_release);
}

void CopyGuard::check() const {
  if (!live_) throw released_error();
}

const rdma::MemoryRegion& Extent::region(const DeviceUse& use) {
  const std::lock_guard lock(mutex_);
  if (copies_.load(std::memory_order_relaxed) >= given_back) throw released_error();
  auto& region = regions_[use.number];
  if (!region) {
    region = rdma::register_unchecked(use.protection, bytes_, writable_ ? Access::local_write : Access::none);
    note_key(use.number);
  }
  return *region;
}

void Extent::give_back() noexcept {
  copies_.fetch_or(given_back, std::memory_order_relaxed);
  // A sleep, since yielding would never let in a thread of lower priority.
  while (copies_.load(std::memory_order_acquire) != given_back)
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  const std::lock_guard lock(mutex_);
  for (auto& key : keys_) key.store(0, std::memory_order_relaxed);
  for (auto& region : regions_) {
    if (region) region->revoke();
  }
}

void GrantKeys::revoke() noexcept {
  if (window) window->revoke();
  for (rdma::MemoryRegion& region : regions) region.revoke();
}

bool GrantKeys::idle() const noexcept {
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
