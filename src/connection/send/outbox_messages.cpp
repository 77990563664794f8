// How the outbox posts messages, and its half of the managed protocol.
#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

using managed::Type;

rdma::Piece piece_of(const std::byte* data, std::size_t size, std::uint32_t key = 0) noexcept {
  return {address_of(data), static_cast<std::uint32_t>(size), key};
}

std::span<const Step> pieces_of(const Step& step) noexcept {
  return step.pieces > 0 ? std::span(&step + 1, step.pieces) : std::span(&step, 1);
}

}  // namespace

/// `fill` writes the payload, and may throw.
template <class Fill>
rdma::SendRequest& Outbox::post_copied(Transfer* transfer, Type type, bool notice, std::size_t size, Fill fill) {
  const std::size_t total = header_size_ + size;
  std::array<std::byte, Chain::inline_room> small{};
  const Buffer bounce = total <= inline_size_ ? Buffer() : connection_.allocate(total);
  Block* block = Internals::block(bounce);
  const std::uint32_t key = block == nullptr ? 0 : block->key(connection_.device);
  std::byte* to = block == nullptr ? small.data() : bounce.data();
  fill(to + header_size_);
  if (managed_) header(type, notice).encode(to);
  owed_fetched_ = owed_credits_ = 0;
  if (block == nullptr) return add_inlined(transfer, {to, total});

  const rdma::Piece piece = piece_of(to, total, key);
  rdma::SendRequest& request = add_request(transfer, {&piece, 1}, piece.length);
  block->retain();
  slots_[slots_.tail() - 1].bounce = block;
  return request;
}

void Outbox::gather(const Transfer& transfer, const Step& step, std::byte* to) {
  if (step.block == nullptr && step.pieces == 0) return copy_bytes(to, bytes_of(transfer, step), step.size);
  for (const Step& piece : pieces_of(step)) {
    const auto pinned = piece.block->pin();
    copy_bytes(to, piece.data, piece.size);
    to += piece.size;
  }
}

Outbox::Progress Outbox::post_message(Transfer& transfer, const Step& step) {
  if (managed_ && credits_ == 0) return Progress::needs_credit;
  if (step.size > largest_eager_) return post_offer(transfer, step);

  // The wire is full if the last message had to be copied aside. Waiting for it spares the next ones that copy.
  const bool wire_full = shortcut_ != nullptr && !slots_.empty() && slots_[slots_.tail() - 1].bounce != nullptr &&
                         step.pieces == 0 && step.size <= most_copied;
  if ((wire_full && !can_lend(step)) || !has_slots(1)) return Progress::needs_slot;
  if (can_lend(step)) {
    post_lent(transfer, step);
  } else if (managed_ || !post_in_place(transfer, step)) {
    const auto fill = [&](std::byte* to) { gather(transfer, step, to); };
    post_copied(&transfer, Type::message, step.notice, step.size, fill).fenced = step.options.fenced;
  }
  --credits_;
  return Progress::done;
}

void Outbox::post_lent(Transfer& transfer, const Step& step) {
  std::byte* head = word_of(slots_.tail());
  const std::array pieces{piece_of(head, header_size_, words_key_),
                          piece_of(step.data, step.size, step.block->key(connection_.device))};
  header(Type::message, step.notice).encode(head);
  owed_fetched_ = owed_credits_ = 0;
  add_request(&transfer, pieces, static_cast<std::uint32_t>(header_size_ + step.size)).fenced = step.options.fenced;
}

bool Outbox::post_in_place(Transfer& transfer, const Step& step) {
  const std::span<const Step> steps = pieces_of(step);
  if (step.size <= inline_size_ || steps.front().block == nullptr ||
      steps.size() > pair_->limits().send_list_length || steps.size() > Chain::longest_list) {
    return false;
  }
  std::array<rdma::Piece, Chain::longest_list> pieces;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    pieces[i] = piece_of(steps[i].data, steps[i].size, steps[i].block->key(connection_.device));
  }
  add_request(&transfer, std::span(pieces).first(steps.size()), static_cast<std::uint32_t>(step.size)).fenced =
      step.options.fenced;
  return true;
}

Outbox::Progress Outbox::post_offer(Transfer& transfer, const Step& step) {
  if (offers_.full()) return Progress::needs_credit;
  Offer& offer = offers_[offers_.tail()];
  if (!has_slots(2) || slots_.head() < offer.free_from) return Progress::needs_slot;
  Step memory{};
  memory.block = step.block;
  memory.data = step.data;
  memory.size = step.size;
  Buffer gathered;
  if (step.block == nullptr) {
    gathered = connection_.allocate(step.size);
    gather(transfer, step, gathered.data());
    memory.block = Internals::block(gathered);
    memory.data = gathered.data();
  }
  if (!offer.window) offer.window.emplace(connection_.device.protection);
  bind(transfer, *offer.window, memory, Access::read);
  offer.transfer = &transfer;
  offer.gathered = std::move(gathered);
  offers_.push();
  ++transfer.outstanding;
  transfer.started = true;
  --credits_;

  std::array<std::byte, managed::Offer::encoded_size> body{};
  managed::Offer{address_of(memory.data), step.size, offer.window->remote_key()}.encode(body.data());
  try {
    post_protocol(Type::offer, body, step.notice, step.options.fenced);
  } catch (...) {
    // The offer is counted, so without it the two ends would disagree.
    connection_.fail(current_error());
  }
  return Progress::done;
}

void Outbox::post_protocol(Type type, Bytes body, bool notice, bool fenced) {
  if (send_protocol_now(type, notice, body)) return;
  const auto fill = [&](std::byte* to) { copy_bytes(to, body.data(), body.size()); };
  post_copied(nullptr, type, notice, body.size(), fill).fenced = fenced;
}

void Outbox::post_duties() noexcept {
  try {
    if (control_due() && has_slots(1)) {
      post_protocol(end_due_ ? Type::end : Type::control, {});
      end_due_ = false;
    }
    for (; fetched_offers_ > 0 && has_slots(1); --fetched_offers_) {
      Offer& offer = offers_.front();
      ring_doorbell();
      if (offer.window && !pair_->invalidate(*offer.window, next_id())) {
        add_slot(offer.transfer);
        offer.free_from = slots_.tail();
        // The key is live until that completes, so the slot keeps the memory.
        if (Block* block = Internals::block(offer.gathered)) (slots_[slots_.tail() - 1].bounce = block)->retain();
      }
      offer.gathered = {};
      settle(offer.transfer);
      offers_.pop();
    }
  } catch (...) {
    connection_.fail(current_error());
  }
}

bool Outbox::take_returns(const managed::Header& header) noexcept {
  stalled_ = false;
  credits_ += header.credits;
  fetched_offers_ += header.fetched;
  if (credits_ > peer_window_ || fetched_offers_ > offers_.size()) {
    fetched_offers_ -= header.fetched;
    return false;
  }
  if (header.fetched > 0 || parked_ > 0) pump();
  return true;
}

void Outbox::owe(std::uint32_t credits, std::uint32_t fetched) noexcept {
  owed_credits_ += credits;
  owed_fetched_ += fetched;
  if (control_due()) pump();
}

void Outbox::send_end() noexcept {
  end_due_ = true;
  pump();
}

}  // namespace yonder::detail
