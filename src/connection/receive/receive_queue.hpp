#pragma once

#include "connection/receive/shared_receives.hpp"

namespace yonder::detail {

/// The receives that a connection's Sends land in: its own, or those that it shares with its listener's other
/// connections.
class ReceiveQueue {
 public:
  ReceiveQueue() = default;
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;

  /// Makes `count` receives, unless shared ones are wished for and the device has them.
  void open(Dispatcher& dispatcher, const DeviceMemory& memory, std::uint32_t count, std::uint32_t size,
            bool separate, const SharedReceives::Wish& sharing);
  [[nodiscard]] ReceiveSlots& slots() const noexcept { return *slots_; }
  [[nodiscard]] SharedReceives* shared() const noexcept { return shared_.get(); }
  /// Once the queue pair exists. `connection` is to get the completions, and has this tag.
  void begin(rdma::QueuePair& pair, Recipient& connection, std::uint64_t tag);

  void on_completion() noexcept { --posted_; }
  /// A slot is free again. An own one is posted by the next `post_spent`.
  [[gnu::always_inline]] void spend(std::uint32_t slot) noexcept {
    if (!shared_) [[likely]] {
      spent_[spent_count_++] = slot;
    } else {
      shared_->post({&slot, 1});
    }
  }
  [[nodiscard]] Errc post_spent() noexcept;
  /// Gives a slot's buffer away, and the slot a new one if it will be posted again.
  Buffer take_out(std::uint32_t slot) { return slots_->take_out(slot, shared_ || pair_ != nullptr); }

  /// The queue pair has stopped, or there is fresh news of its end.
  void halt() noexcept {
    pair_ = nullptr;
    collected_ = false;
  }
  /// Shared receives are not flushed, so only a `collect` after the latest `halt` shows that none is left.
  [[nodiscard]] bool drained() const noexcept { return shared_ ? collected_ : posted_ == 0; }
  void collect() noexcept;
  /// The queue pair is gone; and then no slot is in use any more.
  void leave() noexcept;
  void release() noexcept;

 private:
  ReceiveSlots* slots_ = nullptr;  ///< In one of the next two.
  std::unique_ptr<ReceiveSlots> own_;
  std::shared_ptr<SharedReceives> shared_;
  std::vector<std::uint32_t> spent_;
  std::size_t spent_count_ = 0;
  std::size_t posted_ = 0;
  rdma::QueuePair* pair_ = nullptr;
  std::uint64_t tag_ = 0;
  std::optional<std::uint32_t> joined_as_;
  const Recipient* connection_ = nullptr;
  bool collected_ = false;
};

}  // namespace yonder::detail
