// What the outbox gets done within the call while nothing is posted, and its short way to post a lone step.
#include "connection/connection_state.hpp"

namespace yonder::detail {

using rdma::Opcode;

[[gnu::always_inline]] inline bool Outbox::send_now(managed::Type type, bool notice, Bytes payload) noexcept {
  connection_.context.holds_back = true;
  if (!managed_) return payload.size() <= most_copied && shortcut_->send(payload.data(), payload.size());
  // Credits and acknowledgements can share a system call with the reply that often follows them.
  const rdma::Shortcut::Head head = header(type, notice).as_word();
  if (!(type == managed::Type::control ? shortcut_->send_soon(head)
                                       : shortcut_->send(head, payload.data(), payload.size())))
    return false;
  owed_fetched_ = owed_credits_ = 0;
  return true;
}

bool Outbox::send_protocol_now(managed::Type type, bool notice, Bytes body) noexcept {
  return can_take_shortcut() && send_now(type, notice, body);
}

template <Opcode Which>
[[gnu::always_inline]] inline bool Outbox::carry_out(const Transfer& transfer, const Step& step) noexcept {
  if constexpr (Which == Opcode::send) {
    if ((managed_ && credits_ == 0) || step.size > largest_eager_ ||
        !send_now(managed::Type::message, step.notice, {bytes_of(transfer, step), step.size})) {
      return false;
    }
    --credits_;
  } else if constexpr (Which == Opcode::write) {
    if (!shortcut_->write(step.key, step.address, step.data, step.size)) return false;
  } else if constexpr (Which == Opcode::read) {
    if (!shortcut_->read(step.key, step.address, step.data, step.size)) return false;
  } else if constexpr (Which == Opcode::fetch_add) {
    if (!shortcut_->fetch_add(step.key, step.address, step.data, step.operand)) return false;
  } else {
    if (!shortcut_->compare_swap(step.key, step.address, step.data, step.operand, step.compare)) return false;
  }
  return true;
}

template <Opcode Which>
bool Outbox::post_alone(Transfer& transfer) noexcept {
  const Step& step = transfer.steps[0];
  if (!has_slots(1) || step.size > chunk_size) return OperationState::start_in_full(&transfer);
  rdma::Piece piece{address_of(step.data), static_cast<std::uint32_t>(step.size), 0};
  rdma::SendRequest request{.id = next_id(), .opcode = Which, .fenced = step.options.fenced, .local = {&piece, 1}};
  constexpr bool atomic = Which == Opcode::fetch_add || Which == Opcode::compare_swap;
  if constexpr (Which == Opcode::send) {
    if (header_size_ + step.size > inline_size_ || step.size > largest_eager_ || (managed_ && credits_ == 0))
      return OperationState::start_in_full(&transfer);
    std::byte* bytes = connection_.context.chain.inlined[0].data();
    if (managed_) header(managed::Type::message, false).encode(bytes);
    copy_bytes(bytes + header_size_, bytes_of(transfer, step), step.size);
    piece = {address_of(bytes), header_size_ + piece.length, 0};
    request.inlined = true;
    owed_fetched_ = owed_credits_ = 0;
    --credits_;
  } else {
    step.aim(request, 0);
    request.inlined = Which == Opcode::write && step.size <= inline_size_;
    if constexpr (atomic) {
      piece = {address_of(word_of(slots_.tail())), 8, words_key_};
    } else if (!request.inlined) {
      const auto key = step.block->extent->known_key(connection_.device.number);
      if (!key) return OperationState::start_in_full(&transfer);
      piece.key = *key;
    }
  }
  add_slot(&transfer, piece.length).fills_word = atomic;
  transfer.next = 1;
  transfer.run_by_itself();
  count(transfer, Which);
  count_bytes(transfer, Which, step.size);
  post({&request, 1});
  return false;
}

template <Opcode Which>
bool Outbox::start_small(Pending* pending) noexcept {
  auto& transfer = *static_cast<Transfer*>(pending);
  if (transfer.connection().statistics.operations.due()) [[unlikely]]
    return transfer.start_timed();
  Outbox& outbox = transfer.connection().outbox;
  if (transfer.connection().state() != State::connected || outbox.parked_ > 0) [[unlikely]]
    return OperationState::start_in_full(pending);
  if (!outbox.can_take_shortcut() || !outbox.carry_out<Which>(transfer, transfer.steps[0])) [[unlikely]]
    return outbox.post_alone<Which>(transfer);
  outbox.count(transfer, Which);
  outbox.count_bytes(transfer, Which, transfer.steps[0].size);
  transfer.pass(Transfer::release_passed);
  return transfer.context()->spend(transfer.steps[0].size);
}

template bool Outbox::start_small<Opcode::send>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::write>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::read>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::fetch_add>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::compare_swap>(Pending*) noexcept;

/// The steps in front that are small sends from `block`. A Send has just gone, so their header has nothing to
/// return.
std::size_t Outbox::send_together(const Block* block, std::span<const Step> steps) noexcept {
  union Room {
    Room() noexcept {}  // NOLINT(modernize-use-equals-default): that would clear it
    std::array<Bytes, 64> messages;
  } room;
  std::size_t count = 0;
  for (const Step& step : steps.first(std::min({steps.size(), room.messages.size(), std::size_t{credits_}}))) {
    if (step.opcode != Opcode::send || step.block != block ||
        step.size > std::min(most_sent_together, largest_eager_))
      break;
    new (&room.messages[count++]) Bytes(step.data, step.size);
  }
  if (count > 0) count = shortcut_->send_each(managed::Header().as_word(), std::span(room.messages).first(count));
  credits_ -= static_cast<std::uint32_t>(count);
  return count;
}

template <Opcode Which>
bool Outbox::carry_out_run(Transfer& transfer) noexcept {
  const Step* const first = &transfer.steps[transfer.next];
  const Step* end = transfer.steps.end();
  const Block* const block = first->block;
  // Another thread may end an adoption. If one has, posting the step says so.
  std::unique_lock<std::mutex> pinned;
  if (first->on_adopted_memory()) {
    if (!(pinned = block->extent->try_pin())) return false;
    end = first + 1;
  }
  const Step* step = first;
  std::uint64_t bytes = 0;
  while (step != end && step->opcode == Which && step->block == block) {
    if ((Which == Opcode::send && step->pieces > 0) || !carry_out<Which>(transfer, *step)) break;
    const bool small_send =
        Which == Opcode::send && managed_ && block != nullptr && step->size <= most_sent_together;
    bytes += step++->size;
    if (!small_send) continue;
    for (const Step* sent = step + send_together(block, {step, end}); step != sent; ++step) bytes += step->size;
  }
  const auto done = static_cast<std::size_t>(step - first);
  count(transfer, Which, done);
  count_bytes(transfer, Which, bytes);
  connection_.context.spend_on_copy(bytes);
  transfer.next += done;
  return done > 0;
}

void Outbox::take_shortcuts(Transfer& transfer) noexcept {
  const auto carry_out_some = [&] {
    const Step& step = transfer.steps[transfer.next];
    if (can_lend(step) && (transfer.steps.size() - transfer.next) * step.size >= least_lent_batch) return false;
    switch (step.opcode) {
      case Opcode::send: return carry_out_run<Opcode::send>(transfer);
      case Opcode::write: return carry_out_run<Opcode::write>(transfer);
      case Opcode::read: return carry_out_run<Opcode::read>(transfer);
      case Opcode::fetch_add: return carry_out_run<Opcode::fetch_add>(transfer);
      case Opcode::compare_swap: return carry_out_run<Opcode::compare_swap>(transfer);
      default: return false;
    }
  };
  while (!transfer.all_posted() && carry_out_some()) transfer.started = true;
}

}  // namespace yonder::detail
