#include "verbs/completion_queue.hpp"

#include <algorithm>

#include "verbs/engine.hpp"
#include "verbs/failure.hpp"
#include "verbs/queue_pair.hpp"

namespace yonder::verbs {

CompletionQueue::CompletionQueue(std::shared_ptr<Engine> owner, const std::shared_ptr<Device>& nic,
                                 std::uint32_t depth, std::shared_ptr<Channel> channel, std::uint64_t tag)
    : engine_(std::move(owner)),
      channel_(std::move(channel)),
      native_(std::make_shared<NativeQueue>()),
      depth_(depth),
      tag_(tag) {
  engine = engine_.get();
  device = nic.get();
  native_->bell = engine_->bell();
  native_->owner = this;
  native_->channel = channel_ ? channel_->native() : engine_->own_channel(nic);
  const auto size = static_cast<int>(depth * nic->traits.expansion);
  queue_ = ibv_create_cq(nic->context(), size, static_cast<Trouble*>(native_.get()), native_->channel->get(), 0);
  if (queue_ == nullptr) throw call_error("ibv_create_cq", nic->name());
  native_->queue.reset(queue_);
}

CompletionQueue::~CompletionQueue() {
  const auto lock = engine_->lock();
  native_->owner = nullptr;
  // What is left belongs to shared receive queues.
  while (!backlog_.empty()) {
    Entry& entry = backlog_.pop_front();
    entry.owner->release(entry);
  }
  Hook<Engine>::unlink();
  Hook<Channel>::unlink();
}

std::uint64_t CompletionQueue::attach(WorkQueue& queue) {
  auto slot = std::ranges::find(slots_, nullptr, &Slot::queue);
  if (slot == slots_.end()) {
    if (slots_.size() == slot_of(shared_prefix))
      throw Error(Errc::limit_reached, "too many queues share a completion queue");
    slot = slots_.emplace(slot);
  }
  slot->queue = &queue;
  // The count of uses tells a late completion of the slot's earlier queue apart.
  return std::uint64_t{++slot->uses << slot_bits | static_cast<std::uint32_t>(slot - slots_.begin())} << 32;
}

void CompletionQueue::attach_sharer(QueuePair& pair) { sharers_[pair.queue_pair_number] = &pair; }

void CompletionQueue::detach_sharer(const QueuePair& pair) noexcept {
  // The number of a queue pair that has stopped may have gone to another.
  const auto found = sharers_.find(pair.queue_pair_number);
  if (found != sharers_.end() && found->second == &pair) sharers_.erase(found);
}

bool CompletionQueue::take_shared(const ibv_wc& native, rdma::Completion* direct) noexcept {
  const auto found = sharers_.find(native.qp_num);
  if (native.wr_id >> 32 != shared_prefix >> 32 || found == sharers_.end()) return false;
  QueuePair& pair = *found->second;
  Entry* entry = pair.shared_receives().taken(native);
  if (entry == nullptr) return false;
  const bool datagram = pair.type == rdma::QueuePairType::datagram;
  if (direct != nullptr && native.status == IBV_WC_SUCCESS) {
    describe(*direct, *entry, native, datagram);
    entry->owner->release(*entry);
    return true;
  }
  describe(entry->result, *entry, native, datagram);
  entry->status = native.status;
  if (native.status != IBV_WC_SUCCESS) pair.note_failure(*entry);
  add(*entry);
  return false;
}

void CompletionQueue::note_overrun() noexcept {
  if (native_->event.exchange(IBV_EVENT_CQ_ERR) == Trouble::none) native_->bell->raise();
}

inline WorkQueue* CompletionQueue::find(std::uint64_t id) const noexcept {
  const std::size_t slot = slot_of(id);
  WorkQueue* queue = slot < slots_.size() ? slots_[slot].queue : nullptr;
  return queue != nullptr && queue->owns(id) ? queue : nullptr;
}

inline std::size_t CompletionQueue::poll_device(ibv_wc* into, std::size_t count) noexcept {
  const int found = ibv_poll_cq(queue_, static_cast<int>(count), into);
  if (found >= 0) [[likely]] {
    return static_cast<std::size_t>(found);
  }
  note_overrun();
  return 0;
}

std::size_t CompletionQueue::poll_backlog(std::span<rdma::Completion> completions) noexcept {
  engine_->stop_failed();
  std::size_t count = 0;
  while (count < completions.size() && !backlog_.empty()) {
    Entry& entry = backlog_.front();
    withdraw(entry);
    rdma::Completion& completion = completions[count++] = entry.result;
    completion.status = judge(entry.status, entry.opcode).code;
    completion.native = static_cast<std::uint16_t>(entry.status);
    entry.owner->release(entry);
  }
  return count;
}

std::size_t CompletionQueue::poll(std::span<rdma::Completion> completions) noexcept {
  const auto lock = engine_->lock();
  std::size_t count = backlog_.empty() ? 0 : poll_backlog(completions);
  std::array<ibv_wc, batch> natives;
  while (count < completions.size()) {
    const std::size_t wanted = std::min(batch, completions.size() - count);
    const std::size_t found = poll_device(natives.data(), wanted);
    bool recorded = false;
    for (const ibv_wc& native : std::span(natives.data(), found)) {
      WorkQueue* queue = find(native.wr_id);
      if (queue == nullptr) [[unlikely]] {
        const bool direct = take_shared(native, &completions[count]);
        count += direct ? 1 : 0;
        recorded |= !direct;
      } else if (native.status == IBV_WC_SUCCESS && queue->in_order()) [[likely]] {
        queue->complete(completions[count++], native);
      } else {
        queue->record(native);
        recorded = true;
      }
    }
    if (recorded) count += poll_backlog(completions.subspan(count));
    if (found < wanted) break;
  }
  return count;
}

void CompletionQueue::collect() noexcept {
  std::array<ibv_wc, batch> natives;
  while (const std::size_t found = poll_device(natives.data(), batch)) {
    for (const ibv_wc& native : std::span(natives.data(), found)) {
      if (WorkQueue* queue = find(native.wr_id)) {
        queue->record(native);
      } else {
        take_shared(native, nullptr);
      }
    }
  }
}

void CompletionQueue::add(Entry& entry) noexcept {
  backlog_.push_back(entry);
  entry.waits_in = this;
  // The device's own queue may be deeper, or drained into the backlog, but a NIC would not forgive this.
  if (++backlog_size_ > depth_ && entry.status == IBV_WC_SUCCESS) note_overrun();
  // Only the device knows which message was solicited, and it notifies for those itself.
  if (!solicited_only_ || entry.status != IBV_WC_SUCCESS) notify();
}

void CompletionQueue::withdraw(Entry& entry) noexcept {
  if (!entry.linked()) return;
  entry.unlink();
  --entry.waits_in->backlog_size_;
}

void CompletionQueue::notify() noexcept {
  if (!channel_) {
    engine_->wake_sleepers();
  } else if (std::exchange(armed_, false)) {
    channel_->notify(*this);
  }
}

void CompletionQueue::fired() noexcept {
  notify();
  armed_ = false;
}

void CompletionQueue::request_notification(bool solicited_only) noexcept {
  if (!channel_) return;
  const auto lock = engine_->lock();
  if (armed_ && !solicited_only_ && solicited_only) return;
  armed_ = true;
  solicited_only_ = solicited_only;
  ibv_req_notify_cq(queue_, solicited_only ? 1 : 0);
}

bool CompletionQueue::arm_for_engine() noexcept {
  if (channel_) return true;
  if (!std::exchange(armed_, true)) {
    ibv_req_notify_cq(queue_, 0);
    // What came just before the request brings no notification.
    collect();
  }
  return backlog_.empty();
}

bool CompletionQueue::grow(std::uint32_t depth) noexcept {
  const auto lock = engine_->lock();
  if (broken_) return false;
  const auto size = static_cast<int>(depth * nic().traits.expansion);
  if (size > queue_->cqe && ibv_resize_cq(queue_, size) != 0) return false;
  depth_ = std::max(depth_, depth);
  return true;
}

std::optional<Error> CompletionQueue::inspect() noexcept {
  if (broken_ || native_->event == Trouble::none) return {};
  broken_ = true;
  return make_error(Errc::device_failure,
                    "a completion queue on {} overran; make it as deep as all the queues that report to it",
                    nic().name())
      .with(Scope::device);
}

}  // namespace yonder::verbs
