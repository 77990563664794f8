#include "yonder/message.hpp"

#include <algorithm>

#include "connection/memory/block.hpp"

namespace yonder {

Buffer Message::take_buffer(const Domain& domain) {
  Buffer taken;
  const detail::Block* block = large_.empty() ? nullptr : detail::Internals::block(large_);
  if (block != nullptr && block->domain == detail::Internals::state(domain) &&
      block->references.load(std::memory_order_acquire) == 1) {
    taken = std::move(large_);
  } else if (size() > 0) {
    taken = domain.allocate(size());
    std::ranges::copy(bytes(), taken.data());
  }
  *this = {};
  return taken;
}

}  // namespace yonder
