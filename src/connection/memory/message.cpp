#include "yonder/message.hpp"

#include <algorithm>

#include "connection/memory/block.hpp"

namespace yonder {

Buffer Message::take_buffer(const Domain& domain) {
  Buffer taken;
  if (!large_.empty() && detail::Internals::block(large_)->domain == detail::Internals::state(domain)) {
    taken = std::move(large_);
  } else if (size() > 0) {
    taken = domain.allocate(size());
    std::ranges::copy(bytes(), taken.data());
  }
  *this = {};
  return taken;
}

}  // namespace yonder
