#include "base/errors.hpp"
#include "connection/memory/domain_state.hpp"
#include "connection/memory/leases.hpp"

namespace yonder {

Buffer::Buffer(const Buffer& other) noexcept : block_(other.block_), data_(other.data_), size_(other.size_) {
  if (block_ == nullptr) return;
  block_->retain();
  if (block_->adopted()) block_->handles.fetch_add(1, std::memory_order_relaxed);
}

void Buffer::release() noexcept {
  if (block_->adopted() && block_->handles.fetch_sub(1, std::memory_order_acq_rel) == 1 &&
      !block_->domain->origin.inherited()) {
    block_->domain->pool.local_keys.forget(*block_);
    block_->extent->give_back();
  }
  if (block_->release() == 1 && detail::Leases::current != nullptr) detail::Leases::current->drop_if_unused(block_);
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  if (!within(offset, size, size_)) {
    throw make_error(Errc::invalid_argument, "{} bytes at offset {} leave a buffer of {} bytes", size, offset,
                     size_);
  }
  Buffer part = *this;
  part.data_ += offset;
  part.size_ = size;
  return part;
}

std::uint32_t Buffer::local_key() const { return empty() ? 0 : block_->domain->pool.local_keys.key_of(*this); }

}  // namespace yonder
