// Short waits that make up for races in the kernel's software devices. NICs take none of them.
#include <atomic>

#include "verbs/linked_pair.hpp"

namespace yonder::verbs {

using namespace std::chrono_literals;

void LinkedPair::expire() noexcept {
  if (peer_left_) return await_last_answers();
  if (state_ == State::ready_to_send) return greet();
  if (state_ == State::ready_to_receive && greets() && Clock::now() - began_ < timeout_) return await_greeting();
  time_out();
}

bool LinkedPair::pause_longer(std::chrono::milliseconds longest) noexcept {
  if (2 * pause_ > longest) return false;
  pause_ = std::max(2 * pause_, 1ms);
  set_deadline(pause_);
  return true;
}

/// The side that accepts may not send first (RFC 5044, 7.1.2). siw lets it, though a siw that connects then fails
/// its handshake. So the side that connects writes to the other's byte, and only that makes it established.
void LinkedPair::await_greeting() noexcept {
  if (std::atomic_ref(proof_byte_->bytes.front()).load(std::memory_order_relaxed) != std::byte{}) {
    return establish({});
  }
  if (!pause_longer(16ms)) set_deadline(pause_);
}

/// It is repeated, since siw reads what arrives during its accept only when more follows.
void LinkedPair::greet() noexcept {
  if (state_ != State::ready_to_send || !proof_target_) return;
  const std::byte greeting{1};
  ibv_sge piece{address_of(&greeting), 1, 0};
  ibv_send_wr request{};
  request.wr_id = ~std::uint64_t{0};  // No work queue has this id.
  request.sg_list = &piece;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_INLINE;
  request.wr.rdma = {proof_target_->address, proof_target_->key};
  ibv_send_wr* refused = nullptr;
  // Anything else that is on its way does as well, and needs the room.
  if (!sends_->busy()) ibv_post_send(native_, &request, &refused);
  pause_ = std::max(pause_, 32ms);
  pause_longer(1s);
}

/// rxe can report a disconnect before it has looked at the acknowledgements, or the refusal, that came first.
void LinkedPair::await_last_answers() noexcept {
  if (state_ == State::error) return;
  peer_left_ = true;
  if (traits_.rxe) {
    sends_->completions().collect();
    if (sends_->busy() && !sends_->failed() && pause_longer(32ms)) return;
  }
  stop(ended_by_peer());
}

}  // namespace yonder::verbs
