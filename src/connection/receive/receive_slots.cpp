#include "connection/receive/receive_slots.hpp"

namespace yonder::detail {

ReceiveSlots::ReceiveSlots(DeviceMemory memory, std::uint32_t count, std::uint32_t size, bool separate)
    : memory_(std::move(memory)), size_(size), separate_(separate), pieces_(count), buffers_(separate ? count : 1) {
  const std::size_t stride = round_up(size, 64);
  for (Buffer& buffer : buffers_) buffer = memory_.allocate(separate ? size : stride * count, Pool::Purpose::queue);
  for (std::size_t i = 0; i < count; ++i)
    pieces_[i] = separate ? piece_at(buffers_[i], 0) : piece_at(buffers_[0], i * stride);
}

Buffer ReceiveSlots::take_out(std::uint32_t slot, bool renew) {
  Buffer fresh = renew ? memory_.allocate(size_) : Buffer();
  pieces_[slot] = renew ? piece_at(fresh, 0) : rdma::Piece();
  return std::exchange(buffers_[slot], std::move(fresh));
}

}  // namespace yonder::detail
