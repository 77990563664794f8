#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/bytes.hpp"
#include "connection/memory/device_memory.hpp"
#include "device/data_path.hpp"

namespace yonder::detail {

/// The memory of a set of receives, which are known by number.
class ReceiveSlots {
 public:
  /// In a work request's id, between the tag and the slot.
  static constexpr std::uint64_t id_flag = std::uint64_t{1} << device::DataPath::counted_bits;
  static std::uint32_t slot_of(const rdma::Completion& receive) noexcept {
    return static_cast<std::uint32_t>(receive.id % id_flag);
  }

  /// `separate` gives each a buffer of its own, so that it can be taken out.
  ReceiveSlots(DeviceMemory memory, std::uint32_t count, std::uint32_t size, bool separate);

  [[nodiscard]] std::uint32_t count() const noexcept { return static_cast<std::uint32_t>(pieces_.size()); }
  [[nodiscard]] const std::byte* data(std::uint32_t slot) const noexcept {
    return pointer_to(pieces_[slot].address);
  }
  [[nodiscard]] bool separate() const noexcept { return separate_; }
  /// Gives a slot's buffer away. Without `renew` the slot cannot be posted again. If it throws, nothing changes.
  Buffer take_out(std::uint32_t slot, bool renew);

  template <class Queue>
  rdma::Posted post(Queue& queue, std::uint64_t tag, std::span<const std::uint32_t> slots) const noexcept {
    rdma::Posted posted;
    while (posted.count < slots.size() && posted.error == Errc::ok) {
      const std::size_t count = std::min(slots.size() - posted.count, requests_.size());
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint32_t slot = slots[posted.count + i];
        requests_[i] = {tag | id_flag | slot, {&pieces_[slot], 1}};
      }
      const rdma::Posted part = queue.post_receive(std::span(requests_).first(count));
      posted = {posted.count + part.count, part.error};
    }
    return posted;
  }

 private:
  [[nodiscard]] rdma::Piece piece_at(const Buffer& buffer, std::size_t offset) const {
    return {address_of(buffer.data() + offset), size_, memory_.key_of(buffer)};
  }

  const DeviceMemory memory_;
  const std::uint32_t size_;
  const bool separate_;
  std::vector<rdma::Piece> pieces_;
  std::vector<Buffer> buffers_;
  /// Kept here, since clearing them for each post would cost more than the post.
  mutable std::array<rdma::ReceiveRequest, 16> requests_;
};

}  // namespace yonder::detail
