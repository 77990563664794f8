#include "verbs/work_queue.hpp"

#include <algorithm>
#include <bit>

#include "verbs/completion_queue.hpp"
#include "verbs/failure.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {

WorkQueue::WorkQueue(QueuePair& owner, std::shared_ptr<CompletionQueue> completions, std::uint32_t depth,
                     bool in_order)
    : depth_(depth),
      mask_(std::bit_ceil(depth) - 1),
      in_order_(in_order),
      entries_(std::size_t{mask_} + 1),
      owner_(owner),
      completions_(std::move(completions)),
      prefix_(completions_->attach(*this)) {
  for (Entry& entry : entries_) entry.queue = this;
}

WorkQueue::~WorkQueue() {
  completions_->detach(prefix_, static_cast<std::size_t>(std::ranges::count_if(entries_, &Entry::linked)));
}

std::vector<std::unique_ptr<Window>>& WorkQueue::next_sinks() {
  sinks_.resize(entries_.size());
  return sinks_[tail_ & mask_];
}

void WorkQueue::record(const ibv_wc& native) noexcept {
  const auto number = static_cast<std::uint32_t>(native.wr_id);
  if (number - scanned_ >= tail_ - scanned_) return;
  Entry& entry = at(number);
  // A request of several work requests can fail several times. The first real cause counts.
  if (entry.done && entry.status != IBV_WC_WR_FLUSH_ERR && entry.status != IBV_WC_SUCCESS) return;
  if (in_order_ && !failed_) vouched_ = scanned_ = number;
  const bool flushed_before = entry.done && entry.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed_before && native.status == IBV_WC_SUCCESS) return;
  entry.done = true;
  entry.length = native.byte_len;
  entry.status = native.status;
  if (native.status != IBV_WC_SUCCESS) {
    owner_.note_failure(entry);
    failed_ = true;
  }
  while (scanned_ != tail_ && at(scanned_).done && at(scanned_).status == IBV_WC_SUCCESS) {
    if (!sinks_.empty()) sinks_[scanned_ & mask_].clear();
    Entry& finished = at(scanned_++);
    if (!finished.signalled) continue;
    vouched_ = scanned_;
    completions_->add(finished);
  }
}

void WorkQueue::flush() noexcept {
  sinks_.clear();
  for (; vouched_ != tail_; ++vouched_) {
    Entry& entry = at(vouched_);
    if (!entry.done || entry.status == IBV_WC_SUCCESS) entry.status = IBV_WC_WR_FLUSH_ERR;
    completions_->add(entry);
  }
  scanned_ = tail_;
}

rdma::Completion WorkQueue::deliver(const Entry& entry) noexcept {
  head_ = entry.number + 1;
  return {entry.id, entry.length, judge(entry.status, entry.opcode).code, entry.opcode,
          static_cast<std::uint16_t>(entry.status)};
}

}  // namespace yonder::verbs
