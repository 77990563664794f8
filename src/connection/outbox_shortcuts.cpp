// What the outbox gets done within the call, while nothing is posted.
#include "connection/connection_state.hpp"

namespace yonder::detail {

using rdma::Opcode;

[[gnu::always_inline]] inline bool Outbox::send_now(managed::Type type, bool notice, Bytes payload) noexcept {
  connection_.context.holds_back = true;
  if (!managed_) return payload.size() <= most_copied && shortcut_->send(payload.data(), payload.size());
  if (!shortcut_->send(header(type, notice).as_word(), payload.data(), payload.size())) return false;
  owed_fetched_ = owed_credits_ = 0;
  return true;
}

bool Outbox::send_protocol_now(managed::Type type, bool notice, Bytes body) noexcept {
  return can_take_shortcut() && send_now(type, notice, body);
}

template <Opcode Which>
[[gnu::always_inline]] inline bool Outbox::carry_out(const Transfer& transfer, const Step& step) noexcept {
  if constexpr (Which == Opcode::send) {
    const std::byte* data = step.block == nullptr ? transfer.copied.data() + step.address : step.data;
    if ((managed_ && credits_ == 0) || step.size > largest_eager_ ||
        !send_now(managed::Type::message, step.notice, {data, step.size})) {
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
  count(transfer, Which);
  count_bytes(transfer, Which, step.size);
  return true;
}

template <Opcode Which>
bool Outbox::start_small(Pending* pending) noexcept {
  auto& transfer = *static_cast<Transfer*>(pending);
  if (transfer.connection().statistics.operations.due()) [[unlikely]]
    return transfer.start_timed();
  Outbox& outbox = transfer.connection().outbox;
  if (transfer.connection().state() != State::connected || outbox.parked_ > 0 || !outbox.can_take_shortcut() ||
      !outbox.carry_out<Which>(transfer, transfer.steps[0])) [[unlikely]] {
    return OperationState::start_in_full(pending);
  }
  transfer.pass(Transfer::release_passed);
  return transfer.context()->spend(transfer.steps[0].size);
}

template bool Outbox::start_small<Opcode::send>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::write>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::read>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::fetch_add>(Pending*) noexcept;
template bool Outbox::start_small<Opcode::compare_swap>(Pending*) noexcept;

[[gnu::always_inline]] inline bool Outbox::carry_out(const Transfer& transfer, const Step& step) noexcept {
  if (step.opcode == Opcode::write) return carry_out<Opcode::write>(transfer, step);
  if (step.opcode == Opcode::send) return step.pieces == 0 && carry_out<Opcode::send>(transfer, step);
  if (step.opcode == Opcode::read) return carry_out<Opcode::read>(transfer, step);
  if (step.opcode == Opcode::fetch_add) return carry_out<Opcode::fetch_add>(transfer, step);
  return step.opcode == Opcode::compare_swap && carry_out<Opcode::compare_swap>(transfer, step);
}

/// Another thread may end an adoption. If one has, posting the step says so.
bool Outbox::carry_out_pinned(const Transfer& transfer, const Step& step) noexcept {
  const auto pinned = step.block->extent->try_pin();
  return pinned && carry_out(transfer, step);
}

void Outbox::take_shortcuts(Transfer& transfer) noexcept {
  const Step* const first = &transfer.steps[transfer.next];
  const Step* const end = transfer.steps.end();
  const Step* step = first;
  std::uint64_t copied = 0;
  for (; step != end; copied += step++->size) {
    if (!(step->on_adopted_memory() ? carry_out_pinned(transfer, *step) : carry_out(transfer, *step))) break;
  }
  connection_.context.spend_on_copy(copied);
  transfer.next += static_cast<std::size_t>(step - first);
  transfer.started = transfer.started || step != first;
}

}  // namespace yonder::detail
