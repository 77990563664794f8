#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/bytes.hpp"
#include "connection/memory/domain_state.hpp"

namespace yonder::detail {

/// The memory of a set of receives, which are known by number.
class ReceiveSlots {
 public:
  /// `separate` gives each a buffer of its own, so that it can be taken out.
  ReceiveSlots(std::shared_ptr<DomainState> domain, const DeviceUse& device, std::uint32_t count,
               std::uint32_t size, bool separate);

  [[nodiscard]] std::uint32_t count() const noexcept { return static_cast<std::uint32_t>(slots_.size()); }
  [[nodiscard]] const std::byte* data(std::uint32_t slot) const noexcept { return slots_[slot].data; }
  [[nodiscard]] bool separate() const noexcept { return separate_; }
  /// Gives a slot's buffer away. Without `renew` the slot cannot be posted again. If it throws, nothing changes.
  Buffer take_out(std::uint32_t slot, bool renew);

  /// Each request's id is `tag` and its slot.
  template <class Queue>
  rdma::Posted post(Queue& queue, std::uint64_t tag, std::span<const std::uint32_t> slots) const noexcept {
    rdma::Posted posted;
    while (posted.count < slots.size() && posted.error == Errc::ok) {
      const std::size_t count = std::min(slots.size() - posted.count, pieces_.size());
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint32_t slot = slots[posted.count + i];
        pieces_[i] = {address_of(slots_[slot].data), size_, slots_[slot].key};
        requests_[i] = {tag | slot, {&pieces_[i], 1}};
      }
      const rdma::Posted part = queue.post_receive(std::span(requests_).first(count));
      posted = {posted.count + part.count, part.error};
    }
    return posted;
  }

 private:
  struct Slot {
    std::byte* data = nullptr;
    std::uint32_t key = 0;
  };

  [[nodiscard]] Slot slot_at(const Buffer& buffer, std::size_t offset) const;

  const std::shared_ptr<DomainState> domain_;
  const DeviceUse& device_;
  const std::uint32_t size_;
  const bool separate_;
  std::vector<Slot> slots_;
  std::vector<Buffer> memory_;
  // Kept here, since clearing them for each post would cost more than the post.
  mutable std::array<rdma::Piece, 16> pieces_;
  mutable std::array<rdma::ReceiveRequest, 16> requests_;
};

}  // namespace yonder::detail
