#include "connection/receive/receive_queue.hpp"

#include <numeric>

namespace yonder::detail {

void ReceiveQueue::open(Dispatcher& dispatcher, const DeviceMemory& memory, std::uint32_t count, std::uint32_t size,
                        bool separate, const SharedReceives::Wish& sharing) {
  if (sharing.count > 0 && memory.device.device.attributes().features.shared_receives) {
    shared_ = SharedReceives::of(dispatcher, memory, sharing, size, separate);
    slots_ = &shared_->slots;
    return;
  }
  own_ = std::make_unique<ReceiveSlots>(memory, count, size, separate);
  slots_ = own_.get();
  spent_.resize(spent_count_ = count);
  std::iota(spent_.begin(), spent_.end(), 0);
}

void ReceiveQueue::begin(rdma::QueuePair& pair, Recipient& connection, std::uint64_t tag) {
  pair_ = &pair;
  tag_ = tag;
  connection_ = &connection;
  if (shared_) return shared_->join(joined_as_.emplace(pair.number()), connection);
  if (const Errc error = post_spent(); error != Errc::ok) throw Error(error, "the device refused a receive");
}

Errc ReceiveQueue::post_spent() noexcept {
  const auto spent = std::span(spent_).first(std::exchange(spent_count_, 0));
  if (pair_ == nullptr) return Errc::ok;
  const rdma::Posted posted = slots_->post(*pair_, tag_, spent);
  posted_ += posted.count;
  return posted.error;
}

void ReceiveQueue::collect() noexcept {
  if (!shared_) return;
  shared_->collect();
  collected_ = true;
}

void ReceiveQueue::leave() noexcept {
  pair_ = nullptr;
  if (joined_as_) shared_->leave(*std::exchange(joined_as_, {}), *connection_);
}

void ReceiveQueue::release() noexcept {
  slots_ = nullptr;
  own_.reset();
  shared_.reset();
}

}  // namespace yonder::detail
