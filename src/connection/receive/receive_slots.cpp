#include "connection/receive/receive_slots.hpp"

namespace yonder::detail {

ReceiveSlots::ReceiveSlots(std::shared_ptr<DomainState> domain, const DeviceUse& device, std::uint32_t count,
                           std::uint32_t size, bool separate)
    : domain_(std::move(domain)),
      device_(device),
      size_(size),
      separate_(separate),
      slots_(count),
      memory_(separate ? count : 1) {
  const std::size_t stride = round_up(size, 64);
  for (Buffer& buffer : memory_)
    buffer = domain_->pool.allocate(separate ? size : stride * count, 64, domain_, Pool::Purpose::queue);
  for (std::size_t i = 0; i < count; ++i)
    slots_[i] = separate ? slot_at(memory_[i], 0) : slot_at(memory_[0], i * stride);
}

ReceiveSlots::Slot ReceiveSlots::slot_at(const Buffer& buffer, std::size_t offset) const {
  return {buffer.data() + offset, Internals::block(buffer)->key(device_)};
}

Buffer ReceiveSlots::take_out(std::uint32_t slot, bool renew) {
  Buffer fresh = renew ? domain_->pool.allocate(size_, 64, domain_) : Buffer();
  slots_[slot] = renew ? slot_at(fresh, 0) : Slot();
  return std::exchange(memory_[slot], std::move(fresh));
}

}  // namespace yonder::detail
