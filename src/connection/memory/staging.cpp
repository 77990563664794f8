#include "connection/memory/staging.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "connection/loop/context_state.hpp"

namespace yonder::detail {
namespace {

/// The default limit of a message. Who adopts memory wants no copy, and gets one only where that is far cheaper.
constexpr std::size_t most_staged = 4 << 20;
constexpr std::size_t most_staged_if_adopted = 32 << 10;
/// A buffer that has gone unused for this long is freed, so an idle connection pins none.
constexpr std::chrono::seconds staging_lifetime{1};

}  // namespace

std::optional<rdma::MemoryRegion> Staging::stage(const Block& block, std::span<const std::byte> bytes) {
  // A NIC binds windows only to writable memory.
  const bool binds =
      device_.number == 0 || (device_.protection.capabilities().private_grants && block.extent->writable());
  if (binds || bytes.size() > (block.adopted() ? most_staged_if_adopted : most_staged)) return {};
  const CopyGuard guard(&block);
  guard.check();
  std::optional<rdma::MemoryRegion> buffer = take(bytes.size());
  if (!buffer) return {};
  std::memcpy(buffer->bytes().data(), bytes.data(), bytes.size());
  ++in_use_;
  return buffer;
}

std::optional<rdma::MemoryRegion> Staging::take(std::size_t size) {
  // The latest first: it is in the cache, and the others get a chance to go unused.
  for (auto spare = spares_.end(); spare != spares_.begin();) {
    if ((--spare)->buffer.bytes().size() < size) continue;
    rdma::MemoryRegion found = std::move(spare->buffer);
    spares_.erase(spare);
    return found;
  }
  // The new one replaces one that is too small, so there are never more than were once in flight.
  if (!spares_.empty()) spares_.erase(spares_.begin());
  spares_.reserve(spares_.size() + in_use_ + 1);
  try {
    return rdma::MemoryRegion(device_.protection, std::bit_ceil(size), Access::read);
  } catch (const Error&) {
    spares_.clear();  // Locked memory is short, and the message may yet fit where it is.
    return {};
  }
}

void Staging::give_back(rdma::MemoryRegion buffer) noexcept {
  --in_use_;
  spares_.push_back({std::move(buffer), true});
  if (!timer_.pending()) context_.set_timer(timer_, Clock::now() + staging_lifetime);
}

void Staging::free_unused() noexcept {
  std::erase_if(spares_, [](const Spare& spare) { return !spare.used_lately; });
  for (Spare& spare : spares_) spare.used_lately = false;
  if (!spares_.empty()) context_.set_timer(timer_, Clock::now() + staging_lifetime);
}

void Staging::clear() noexcept {
  timer_.cancel();
  spares_.clear();
}

}  // namespace yonder::detail
