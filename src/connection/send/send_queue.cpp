#include "connection/send/send_queue.hpp"

#include <array>

namespace yonder::detail {

void SendQueue::open(rdma::QueuePair& pair, std::uint32_t depth, std::uint64_t first_id) {
  pair_ = &pair;
  next_id_ = first_id;
  slots_ = RingQueue<Slot>(depth);
  words_ = memory_.allocate(slots_.places() * 8, Pool::Purpose::queue);
  words_key_ = memory_.key_of(words_);
}

void SendQueue::connect(device::DataPath& path) noexcept {
  path_ = &path;
  finished_below_ = path.offloaded ? path.inline_size + 1 : 0;
}

bool SendQueue::has_user_work() const noexcept {
  for (std::size_t place = 0; place < slots_.size(); ++place) {
    const Transfer* transfer = transfer_at(place);
    if (transfer != nullptr && !transfer->internal() && !transfer->invalidates()) return true;
  }
  return false;
}

void SendQueue::add_slots(Transfer* transfer, std::span<const Step> posted) noexcept {
  for (const Step& step : posted) add_slot(transfer, step);
}

void SendQueue::keep_with_last(const Buffer& memory) noexcept {
  if ((last().kept = Internals::block(memory)) != nullptr) last().kept->retain();
}

void SendQueue::submit_bounced(Transfer* transfer, const Buffer& bounce, bool fenced) {
  Step step{};
  step.opcode = rdma::Opcode::send;
  step.flags.fenced = fenced;
  step.flags.registered = true;
  step.local_key = memory_.key_of(bounce);
  step.data = bounce.data();
  step.size = bounce.size();
  // The soft device needs this process to go on, so there a send is not over until the wire has taken it.
  if (submit(path_->offloaded ? nullptr : transfer, std::span<const Step>(&step, 1)).posted > 0)
    keep_with_last(bounce);
}

void SendQueue::submit_for_word(Transfer& transfer, Step step) noexcept {
  step.flags.registered = true;
  step.local_key = words_key_;
  step.data = word_of(slots_.tail());
  if (submit(&transfer, std::span<const Step>(&step, 1)).posted > 0) {
    last().fills_word = true;
  } else {
    std::memcpy(&transfer.word, step.data, 8);
  }
}

bool SendQueue::submit_list(Transfer& transfer, std::span<const Step> pieces, bool fenced) {
  std::array<rdma::Piece, 32> list;
  if (pieces.size() > std::min<std::size_t>(pair_->limits().send_list_length, list.size())) return false;
  std::uint32_t bytes = 0;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const Step& piece = pieces[i];
    list[i] = {address_of(piece.data), static_cast<std::uint32_t>(piece.size),
               block_of(piece)->key(memory_.device)};
    bytes += list[i].length;
  }
  const rdma::SendRequest request{.id = next_id_, .fenced = fenced, .local = std::span(list).first(pieces.size())};
  if (pair_->post_send({&request, 1}).count == 0) return false;
  add_slot(&transfer, bytes);
  return true;
}

void SendQueue::bind(Transfer& transfer, rdma::MemoryWindow& window, Block& block, Bytes bytes, Access access) {
  if (!pair_->bind(window, block.region(memory_.device), bytes, access, next_id_)) add_slot(&transfer, 0);
}

bool SendQueue::invalidate(Transfer* transfer, rdma::MemoryWindow& window, const Buffer& memory) {
  if (pair_->invalidate(window, next_id_)) return true;
  add_slot(transfer, 0);
  keep_with_last(memory);
  return false;
}

void SendQueue::withdraw(Transfer& transfer, bool in_full) {
  // The newest first: the standby thread may send between two calls, and must leave no hole.
  for (std::uint64_t i = slots_.tail(); i != slots_.head() && transfer.outstanding > 0;) {
    Slot& slot = slots_[--i];
    if (slot.transfer != &transfer) continue;
    const device::MakeCopy make_copy = [this, &slot](std::size_t size) {
      const Buffer copy = memory_.allocate(size);
      (slot.kept = Internals::block(copy))->retain();
      return copy.data();
    };
    if (slot.kept == nullptr)  // A bounce buffer is a copy already.
      path_->withdraw(device::DataPath::id_after(next_id_, i - slots_.tail()), in_full ? make_copy : nullptr);
    slot.transfer = nullptr;
    slot.fills_word = false;
    --transfer.outstanding;
    --awaited_;
  }
}

}  // namespace yonder::detail
