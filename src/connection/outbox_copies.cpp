// How the outbox posts writes, reads, atomics and grants.
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {
namespace {

rdma::SendRequest& aim(rdma::SendRequest& request, const Step& step, std::uint64_t offset) noexcept {
  request.opcode = step.opcode;
  request.fenced = step.fenced && offset == 0;
  request.unconfirmed = step.unconfirmed;
  request.remote_key = step.key;
  request.remote_address = step.address + offset;
  request.operand = step.operand;
  request.compare = step.compare;
  return request;
}

bool is_adopted(const Step& step) noexcept { return step.block != nullptr && step.block->adopted(); }

}  // namespace

[[gnu::always_inline]] inline bool Outbox::copy_now(Transfer& transfer, const Step& step,
                                                    std::optional<std::uint32_t> key) noexcept {
  const rdma::Piece piece{step.block == nullptr ? address_of(&transfer.word) : address_of(step.data),
                          static_cast<std::uint32_t>(step.size), key.value_or(0)};
  rdma::SendRequest request{.inlined = !key, .local = {&piece, 1}};
  if (step.size > chunk_size || !pair_->try_now(aim(request, step, 0))) return false;
  connection_.context.spend_on_copy(step.size);
  return true;
}

bool Outbox::copy_all_now(Transfer& transfer) noexcept {
  for (const Step& step : transfer.steps) {
    const bool one_sided = step.opcode != rdma::Opcode::send && step.opcode != rdma::Opcode::bind;
    if (!one_sided || is_adopted(step) || !copy_now(transfer, step, {})) return false;
    transfer.started = true;
    ++transfer.next;
    count(transfer, step);
  }
  return true;
}

Outbox::Progress Outbox::post_copy(Transfer& transfer, const Step& step) {
  // Another thread may end an adoption, so the device has to check its key. Pool memory is held by the transfer.
  if (copies_at_once_ && slots_.empty() && transfer.posted_bytes == 0 &&
      copy_now(transfer, step,
               is_adopted(step) ? std::optional(step.block->key(connection_.device)) : std::nullopt)) {
    return Progress::done;
  }
  if (!has_slots(1)) return Progress::needs_slot;
  if (step.block == nullptr) {
    const rdma::Piece piece{address_of(words_.data() + 8 * slots_.place(slots_.tail())), 8, words_key_};
    aim(add_request(&transfer, {&piece, 1}, 8), step, 0);
    slots_[slots_.tail() - 1].fills_word = true;
    return Progress::done;
  }
  if (step.opcode == rdma::Opcode::write && step.size <= inline_size_ && !step.block->adopted()) {
    aim(add_inlined(&transfer, {step.data, step.size}), step, 0);
    return Progress::done;
  }

  const std::uint32_t key = step.block->key(connection_.device);
  for (std::uint64_t& offset = transfer.posted_bytes; offset < step.size;) {
    if (!has_slots(1)) return Progress::needs_slot;
    const auto length = static_cast<std::uint32_t>(std::min(step.size - offset, chunk_size));
    const rdma::Piece piece{address_of(step.data + offset), length, key};
    aim(add_request(&transfer, {&piece, 1}, length), step, offset);
    offset += length;
  }
  transfer.posted_bytes = 0;
  return Progress::done;
}

Outbox::Progress Outbox::post_grant(Transfer& transfer, const Step& step) {
  if (!has_slots(1)) return Progress::needs_slot;
  bind(transfer, *transfer.window, step, Internals::state(transfer.grant)->access());
  Internals::remote(transfer.grant) = {address_of(step.data), step.size, transfer.window->key()};
  return Progress::done;
}

void Outbox::bind(Transfer& transfer, rdma::MemoryWindow& window, const Step& memory, Access access) {
  const rdma::MemoryRegion& region = memory.block->region(connection_.device);
  ring_doorbell();
  if (!pair_->bind(window, region, {memory.data, memory.size}, access, next_id())) add_slot(&transfer);
}

}  // namespace yonder::detail
