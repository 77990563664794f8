#include "verbs/shared_receive_queue.hpp"

#include "base/log.hpp"
#include "verbs/chain.hpp"
#include "verbs/completion_queue.hpp"
#include "verbs/failure.hpp"

namespace yonder::verbs {

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<Engine> owner, std::shared_ptr<ProtectionDomain> domain,
                                       std::uint64_t tag, const rdma::SharedReceiveLimits& wanted)
    : Client(std::move(owner), tag), native_(std::make_shared<NativeSharedQueue>()), entries_(wanted.depth) {
  limits = wanted;
  native_->wakeup = Client::engine().wakeup();
  native_->domain = std::move(domain);
  ibv_srq_init_attr attributes{static_cast<EventContext*>(native_.get()), {limits.depth, limits.list_length, 0}};
  native_->queue.reset(ibv_create_srq(native_->domain->native(), &attributes));
  if (!native_->queue) throw call_error("ibv_create_srq", native_->domain->nic().name());
  free_.reserve(limits.depth);
  for (std::uint32_t number = limits.depth; number-- > 0;) {
    Entry& entry = entries_[number];
    entry.owner = this;
    entry.number = number;
    entry.done = true;
    release(entry);
  }
}

SharedReceiveQueue::~SharedReceiveQueue() {
  const auto lock = Client::engine().lock();
  leave();
  for (Entry& entry : entries_) CompletionQueue::withdraw(entry);
}

rdma::Posted SharedReceiveQueue::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const auto lock = Client::engine().lock();
  return post_receives(
      requests, free_.size(), limits.list_length, *native_->domain,
      [&](std::uint64_t id, const ibv_sge& suspect) {
        Entry& entry = entries_[free_.back()];
        free_.pop_back();
        entry.id = id;
        entry.done = false;
        entry.suspect = suspect;
        return CompletionQueue::shared_prefix | entry.number;
      },
      [&](ibv_recv_wr* first, rdma::Posted& posted) {
        ibv_recv_wr* refused = first;
        const int error = ibv_post_srq_recv(native_->queue.get(), first, &refused);
        if (error == 0) return;
        // No queue pair is to blame, so the receives go back to the caller.
        posted.error = std::abs(error) == ENOMEM ? Errc::queue_full : Errc::device_failure;
        for (; refused != nullptr; refused = refused->next, --posted.count) {
          Entry& entry = entries_[static_cast<std::uint32_t>(refused->wr_id)];
          entry.done = true;
          release(entry);
        }
      });
}

Entry* SharedReceiveQueue::taken(const ibv_wc& native) noexcept {
  const auto number = static_cast<std::uint32_t>(native.wr_id);
  if (number >= entries_.size() || std::exchange(entries_[number].done, true)) return nullptr;
  return &entries_[number];
}

void SharedReceiveQueue::arm(std::uint32_t level) {
  ibv_srq_attr attributes{};
  attributes.srq_limit = level;
  if (const int error = ibv_modify_srq(native_->queue.get(), &attributes, IBV_SRQ_LIMIT)) {
    throw call_error("ibv_modify_srq", native_->domain->nic().name(), error);
  }
}

void SharedReceiveQueue::inspect() noexcept {
  if (native_->event.exchange(EventContext::none) == EventContext::none) return;
  try {
    reserve_report();
    report({.type = rdma::EventType::low_water});
  } catch (const std::bad_alloc&) {
    log::write(log::Area::verbs, log::Level::error, "no memory to report a shared receive queue's low water");
  }
}

}  // namespace yonder::verbs
