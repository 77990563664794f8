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
      slots_{{.direct_tag = 1}, {}},
      slot_mask_(1),
      shared_engine_(engine_->shared()),
      depth_(depth),
      tag_(tag) {
  engine = engine_.get();
  device = nic.get();
  native_->wakeup = engine_->wakeup();
  native_->owner = this;
  native_->channel = channel_ ? channel_->native() : engine_->own_channel(nic);
  const auto size = static_cast<int>(depth * nic->traits.expansion);
  queue_ =
      ibv_create_cq(nic->context(), size, static_cast<EventContext*>(native_.get()), native_->channel->get(), 0);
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
  const auto number = static_cast<std::uint32_t>(std::ranges::find(slots_, nullptr, &Slot::queue) - slots_.begin());
  if (number == slot_of(shared_prefix))
    throw Error(Errc::limit_reached, "too many queues share a completion queue");
  if (number == slots_.size()) {
    slots_.resize(2 * slots_.size());
    slot_mask_ = 2 * number - 1;
    for (std::uint32_t fresh = number; fresh <= slot_mask_; ++fresh) slots_[fresh].direct_tag = ~fresh;
  }
  Slot& slot = slots_[number];
  slot.queue = &queue;
  // The count of uses tells a late completion of the slot's earlier queue apart.
  slot.tag = ((slot.tag >> slot_bits) + 1) << slot_bits | number;
  if (queue.in_order() && !queue.datagrams()) slot.direct_tag = slot.tag;
  return std::uint64_t{slot.tag} << 32;
}

void CompletionQueue::detach(std::uint64_t prefix) noexcept {
  Slot& slot = slots_[slot_of(prefix)];
  slot.queue = nullptr;
  slot.direct_tag = ~slot.tag;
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
    describe(*direct, *entry, native);
    add_receive_details(*direct, native, datagram);
    entry->owner->release(*entry);
    return true;
  }
  describe(entry->result, *entry, native);
  add_receive_details(entry->result, native, datagram);
  entry->status = native.status;
  if (native.status != IBV_WC_SUCCESS) pair.note_failure(*entry);
  add(*entry);
  return false;
}

void CompletionQueue::note_overrun() noexcept {
  if (native_->event.exchange(IBV_EVENT_CQ_ERR) == EventContext::none) native_->wakeup->raise();
}

inline WorkQueue* CompletionQueue::find(std::uint64_t id) const noexcept {
  const Slot& slot = slots_[id >> 32 & slot_mask_];
  return slot.tag == id >> 32 ? slot.queue : nullptr;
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
  if (shared_engine_ || backlog_size_ != 0) [[unlikely]] {
    return poll_rest(completions, {}, true);
  }
  std::array<ibv_wc, batch> natives;
  const std::size_t found = poll_device(natives.data(), std::min(batch, completions.size()));
  std::size_t count = 0;
  for (; count < found; ++count) {
    const ibv_wc& native = natives[count];
    const auto tag = static_cast<std::uint32_t>(native.wr_id >> 32);
    const Slot& slot = slots_[tag & slot_mask_];
    if (slot.direct_tag != tag || native.status != IBV_WC_SUCCESS || (native.wc_flags & IBV_WC_WITH_IMM) != 0)
        [[unlikely]] {
      break;
    }
    slot.queue->complete(completions[count], native);
  }
  if (count == found && found != batch) [[likely]] {
    return count;
  }
  const bool more = found == std::min(batch, completions.size());
  return count + poll_rest(completions.subspan(count), {natives.data() + count, found - count}, more);
}

std::size_t CompletionQueue::poll_rest(std::span<rdma::Completion> completions, std::span<const ibv_wc> natives,
                                       bool more) noexcept {
  const auto lock = engine_->lock();
  std::size_t count = backlog_.empty() ? 0 : poll_backlog(completions);
  for (std::array<ibv_wc, batch> further;;) {
    bool recorded = false;
    for (const ibv_wc& native : natives) {
      WorkQueue* queue = find(native.wr_id);
      if (queue == nullptr) {
        const bool direct = take_shared(native, &completions[count]);
        count += direct ? 1 : 0;
        recorded |= !direct;
      } else if (native.status == IBV_WC_SUCCESS && queue->in_order()) {
        queue->complete(completions[count], native);
        add_receive_details(completions[count++], native, queue->datagrams());
      } else {
        queue->record(native);
        recorded = true;
      }
    }
    if (recorded) count += poll_backlog(completions.subspan(count));
    if (!more || count == completions.size()) return count;
    const std::size_t wanted = std::min(batch, completions.size() - count);
    natives = {further.data(), poll_device(further.data(), wanted)};
    more = natives.size() == wanted;
  }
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
  if (size > queue_->cqe && (nic().traits.faults.resizing || ibv_resize_cq(queue_, size) != 0)) return false;
  depth_ = std::max(depth_, depth);
  return true;
}

std::optional<Error> CompletionQueue::inspect() noexcept {
  if (broken_ || native_->event == EventContext::none) return {};
  broken_ = true;
  return make_error(Errc::device_failure,
                    "a completion queue on {} overran; make it as deep as all the queues that report to it",
                    nic().name())
      .with(Scope::device);
}

}  // namespace yonder::verbs
