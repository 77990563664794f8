#include "connection/memory/local_keys.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace yonder::detail {
namespace {

/// One series for the process, so that a key of one domain means nothing in another. Relaxed: it guards nothing.
std::atomic<std::uint32_t> last_local_key = 0;

/// Fails if the count has reached zero: its last owner is then on the way to `forget`.
bool join_owners(std::atomic<std::uint32_t>& count) noexcept {
  std::uint32_t seen = count.load(std::memory_order_relaxed);
  while (seen != 0 && !count.compare_exchange_weak(seen, seen + 1, std::memory_order_relaxed)) {
  }
  return seen != 0;
}

}  // namespace

std::uint32_t LocalKeys::key_of(const Buffer& buffer) {
  Block* block = Internals::block(buffer);
  const std::uint64_t start = address_of(buffer.data());
  const std::lock_guard lock(mutex_);
  any_.store(true, std::memory_order_relaxed);
  std::uint32_t& key = keys_[block];
  while (key == 0) {
    const std::uint32_t fresh = last_local_key.fetch_add(1, std::memory_order_relaxed) + 1;
    if (fresh != 0 && covered_.try_emplace(fresh, Covered{block, start, start}).second) key = fresh;
  }
  Covered& covered = covered_.at(key);
  covered.start = std::min(covered.start, start);
  covered.end = std::max(covered.end, start + buffer.size());
  return key;
}

Buffer LocalKeys::resolve(const LocalRange& range) {
  const std::lock_guard lock(mutex_);
  if (const auto found = covered_.find(range.key); found != covered_.end()) {
    const auto [block, start, end] = found->second;
    if (!within(range.address - start, range.length, end - start)) {
      throw make_error(Errc::local_access, "{} bytes at {:#x} leave the {} bytes at {:#x} of the local key {}",
                       range.length, range.address, end - start, start, range.key);
    }
    if (join_owners(block->adopted() ? block->handles : block->references)) {
      if (block->adopted()) block->retain();
      return Internals::buffer(block, pointer_to(range.address), range.length);
    }
  }
  throw make_error(Errc::local_access,
                   "the local key {} names no live memory of this domain; keep its Buffer while you use it",
                   range.key);
}

void LocalKeys::erase(const Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  if (const auto known = keys_.extract(&block)) covered_.erase(known.mapped());
}

}  // namespace yonder::detail
