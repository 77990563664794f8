#pragma once

#include <unordered_map>

#include "connection/loop/dispatcher.hpp"
#include "connection/receive/receive_slots.hpp"

namespace yonder::detail {

/// The receives that a listener's connections on one context and device share. Those connections own it.
class SharedReceives final : public Recipient, public std::enable_shared_from_this<SharedReceives> {
 public:
  struct Wish {
    std::shared_ptr<const void> listener;  ///< Anything that tells it from other listeners.
    std::uint32_t count = 0;
  };

  /// Finds or makes it.
  static std::shared_ptr<SharedReceives> of(Dispatcher& dispatcher, const DeviceMemory& memory, const Wish& wish,
                                            std::uint32_t size, bool separate);
  SharedReceives(Dispatcher& dispatcher, const DeviceMemory& memory, Wish wish, std::uint32_t size, bool separate);
  SharedReceives(const SharedReceives&) = delete;
  SharedReceives& operator=(const SharedReceives&) = delete;
  ~SharedReceives() { on_context_end(); }

  /// A device may reuse the number of a queue pair that has stopped before its connection has left. Not from inside
  /// a poll.
  void join(std::uint32_t queue_pair, Recipient& connection);
  void leave(std::uint32_t queue_pair, const Recipient& connection) noexcept;
  Errc post(std::span<const std::uint32_t> numbers) noexcept;
  /// Hands out every completion that has come. Not from inside a poll.
  void collect() noexcept;

  [[nodiscard]] const rdma::SharedReceiveQueue& queue() const noexcept { return *queue_; }
  [[nodiscard]] rdma::CompletionQueue& completions() const noexcept { return completions_->completions; }

  ReceiveSlots slots;

 private:
  void open(const DeviceUse& device);
  void on_event(rdma::Event& /*event*/) noexcept override {}
  void on_completion(const rdma::Completion& completion) noexcept override;
  void on_context_end() noexcept override;

  Dispatcher& dispatcher_;
  const Wish wish_;
  const std::size_t device_;
  std::uint64_t tag_ = 0;  ///< 0 once the dispatcher may be gone.
  Dispatcher::Queue* completions_ = nullptr;
  std::optional<rdma::SharedReceiveQueue> queue_;
  std::unordered_map<std::uint32_t, Recipient*> members_;
};

}  // namespace yonder::detail
