#include "connection/receive/shared_receives.hpp"

#include <numeric>

namespace yonder::detail {

std::shared_ptr<SharedReceives> SharedReceives::of(Dispatcher& dispatcher, const DeviceMemory& memory,
                                                   const Wish& wish, std::uint32_t size, bool separate) {
  auto& known = dispatcher.shared_receives;
  const std::pair key(wish.listener.get(), memory.device.number);
  if (const auto found = known.find(key); found != known.end()) return found->second->shared_from_this();
  auto made = std::make_shared<SharedReceives>(dispatcher, memory, wish, size, separate);
  made->open(memory.device);
  known.emplace(key, made.get());
  return made;
}

SharedReceives::SharedReceives(Dispatcher& dispatcher, const DeviceMemory& memory, Wish wish, std::uint32_t size,
                               bool separate)
    : slots(memory, wish.count, size, separate),
      dispatcher_(dispatcher),
      wish_(std::move(wish)),
      device_(memory.device.number) {}

void SharedReceives::open(const DeviceUse& device) {
  tag_ = dispatcher_.add(*this);
  completions_ = &dispatcher_.reserve(device, slots.count());
  queue_.emplace(dispatcher_.engine, device.protection, tag_, rdma::SharedReceiveLimits{slots.count(), 1});
  std::vector<std::uint32_t> all(slots.count());
  std::iota(all.begin(), all.end(), 0);
  if (const Errc error = post(all); error != Errc::ok) throw Error(error, "the device refused a shared receive");
}

void SharedReceives::join(std::uint32_t queue_pair, Recipient& connection) {
  if (members_.contains(queue_pair)) collect();
  members_[queue_pair] = &connection;
}

void SharedReceives::leave(std::uint32_t queue_pair, const Recipient& connection) noexcept {
  const auto member = members_.find(queue_pair);
  if (member != members_.end() && member->second == &connection) members_.erase(member);
}

Errc SharedReceives::post(std::span<const std::uint32_t> numbers) noexcept {
  return queue_ ? slots.post(*queue_, tag_, numbers).error : Errc::ok;
}

void SharedReceives::collect() noexcept {
  const auto alive = shared_from_this();
  // Bounded, since other connections may keep the queue busy.
  const std::size_t polls = completions_->depth / Dispatcher::completions_per_poll + 1;
  for (std::size_t i = 0; i < polls && dispatcher_.poll_completions();) ++i;
}

void SharedReceives::on_completion(const rdma::Completion& completion) noexcept {
  const auto alive = shared_from_this();
  const auto member = members_.find(completion.queue_pair);
  if (member != members_.end()) return member->second->on_completion(completion);
  const std::uint32_t slot = ReceiveSlots::slot_of(completion);
  post({&slot, 1});
}

void SharedReceives::on_context_end() noexcept {
  if (tag_ == 0) return;
  queue_.reset();
  if (completions_ != nullptr) completions_->reserved -= slots.count();
  dispatcher_.shared_receives.erase({wish_.listener.get(), device_});
  dispatcher_.remove(std::exchange(tag_, 0));
}

}  // namespace yonder::detail
