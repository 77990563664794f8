// How the outbox posts writes, reads, atomics and grants.
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {

Outbox::Progress Outbox::post_copy(Transfer& transfer, const Step& step) {
  if (!has_slots(1)) return Progress::needs_slot;
  if (step.block == nullptr) {
    const rdma::Piece piece{address_of(word_of(slots_.tail())), 8, words_key_};
    step.aim(add_request(&transfer, {&piece, 1}, 8), 0);
    slots_[slots_.tail() - 1].fills_word = true;
    return Progress::done;
  }
  if (step.opcode == rdma::Opcode::write && step.size <= inline_size_ && !step.block->adopted()) {
    step.aim(add_inlined(&transfer, {step.data, step.size}), 0);
    count_bytes(transfer, rdma::Opcode::write, step.size);
    return Progress::done;
  }

  const std::uint32_t key = step.block->key(connection_.device);
  for (std::uint64_t& offset = transfer.posted_bytes; offset < step.size;) {
    if (!has_slots(1)) return Progress::needs_slot;
    const auto length = static_cast<std::uint32_t>(std::min(step.size - offset, chunk_size));
    const rdma::Piece piece{address_of(step.data + offset), length, key};
    step.aim(add_request(&transfer, {&piece, 1}, length), offset);
    count_bytes(transfer, step.opcode, length);  // As it goes, or a long copy would seem one burst.
    offset += length;
  }
  transfer.posted_bytes = 0;
  return Progress::done;
}

Outbox::Progress Outbox::post_grant(Transfer& transfer, const Step& step) {
  if (!has_slots(1)) return Progress::needs_slot;
  bind(transfer, *transfer.window, step, Internals::state(transfer.grant)->access());
  Internals::remote(transfer.grant) = {address_of(step.data), step.size, transfer.window->remote_key()};
  return Progress::done;
}

void Outbox::bind(Transfer& transfer, rdma::MemoryWindow& window, const Step& memory, Access access) {
  const rdma::MemoryRegion& region = memory.block->region(connection_.device);
  ring_doorbell();
  if (!pair_->bind(window, region, {memory.data, memory.size}, access, next_id())) add_slot(&transfer);
}

}  // namespace yonder::detail
