#include "verbs/work_queue.hpp"

#include <endian.h>

#include <bit>

#include "verbs/completion_queue.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {

void add_receive_details(rdma::Completion& completion, const ibv_wc& native, bool datagram) noexcept {
  // Devices set the flags for sends too, and rxe claims a header on every type of queue pair.
  if (native.status != IBV_WC_SUCCESS || completion.opcode != rdma::Opcode::receive) return;
  if ((native.wc_flags & IBV_WC_WITH_IMM) != 0) {
    completion.has_immediate = true;
    completion.immediate = be32toh(native.imm_data);
    if (native.opcode == IBV_WC_RECV_RDMA_WITH_IMM) completion.opcode = rdma::Opcode::notice;
  }
  if (!datagram) return;
  completion.sender_number = native.src_qp & rdma::max_number;
  completion.sender_lid = native.slid;
  completion.path_bits = native.dlid_path_bits;
  completion.service_level = native.sl & 0xf;
  completion.has_header = (native.wc_flags & IBV_WC_GRH) != 0;
}

WorkQueue::WorkQueue(QueuePair& owner, std::shared_ptr<CompletionQueue> completions, std::uint32_t depth,
                     bool in_order)
    : depth_(depth),
      mask_(std::bit_ceil(depth) - 1),
      in_order_(in_order),
      datagrams_(owner.type == rdma::QueuePairType::datagram),
      entries_(std::size_t{mask_} + 1),
      owner_(owner),
      completions_(std::move(completions)),
      prefix_(completions_->attach(*this)) {
  for (Entry& entry : entries_) entry.owner = this;
}

WorkQueue::~WorkQueue() {
  forget();
  completions_->detach(prefix_);
}

bool WorkQueue::awaits_result() const noexcept {
  for (std::uint32_t number = scanned_; number != tail_; ++number) {
    const Entry& entry = entries_[number & mask_];
    if (entry.signalled || entry.opcode != rdma::Opcode::send) return true;
  }
  return false;
}

void WorkQueue::fail_last(ibv_wc_status status) noexcept {
  Entry& entry = at(tail_ - 1);
  entry.done = true;
  entry.status = status;
  owner_.note_failure(entry);
  failed_ = true;
}

std::vector<std::unique_ptr<Window>>& WorkQueue::last_sinks() {
  sinks_.resize(entries_.size());
  return sinks_[(tail_ - 1) & mask_];
}

void WorkQueue::record(const ibv_wc& native) noexcept {
  const auto number = static_cast<std::uint32_t>(native.wr_id);
  if (number - scanned_ >= tail_ - scanned_) return;
  Entry& entry = at(number);
  // A request of several work requests can fail several times. The first real cause counts.
  if (entry.done && entry.status != IBV_WC_WR_FLUSH_ERR && entry.status != IBV_WC_SUCCESS) return;
  if (in_order_ && !failed_) reported_ = scanned_ = number;
  const bool flushed_before = entry.done && entry.status == IBV_WC_WR_FLUSH_ERR;
  if (flushed_before && native.status == IBV_WC_SUCCESS) return;
  entry.done = true;
  entry.number = number;
  describe(entry.result, entry, native);
  add_receive_details(entry.result, native, datagrams_);
  entry.status = native.status;
  if (native.status != IBV_WC_SUCCESS) {
    owner_.note_failure(entry);
    failed_ = true;
  }
  while (scanned_ != tail_ && at(scanned_).done && at(scanned_).status == IBV_WC_SUCCESS) {
    if (!sinks_.empty()) sinks_[scanned_ & mask_].clear();
    Entry& finished = at(scanned_++);
    finished.done = false;
    if (!finished.signalled) continue;
    reported_ = scanned_;
    completions_->add(finished);
  }
}

void WorkQueue::flush() noexcept {
  sinks_.clear();
  for (; reported_ != tail_; ++reported_) {
    Entry& entry = at(reported_);
    if (!entry.done || entry.status == IBV_WC_SUCCESS) entry.status = IBV_WC_WR_FLUSH_ERR;
    entry.done = false;
    entry.number = reported_;
    entry.result = {};
    entry.result.id = entry.id;
    entry.result.opcode = entry.opcode;
    entry.result.queue_pair = owner_.queue_pair_number;
    completions_->add(entry);
  }
  scanned_ = tail_;
}

void WorkQueue::forget() noexcept {
  for (Entry& entry : entries_) {
    CompletionQueue::withdraw(entry);
    entry.done = false;
  }
  sinks_.clear();
  head_ = reported_ = scanned_ = tail_;
  failed_ = false;
}

}  // namespace yonder::verbs
