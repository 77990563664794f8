#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

using rdma::Opcode;

/// Within a chain, a request is signalled after this many bytes, so that slots come free as it goes.
constexpr std::uint64_t bytes_per_signal = 256 << 10;

}  // namespace

void Outbox::open(std::uint32_t own_window) {
  pair_ = &connection_.pair();
  managed_ = connection_.managed();
  inline_size_ = std::min<std::uint32_t>(pair_->limits().inline_size, Chain::inline_room);
  slots_ = RingQueue<Slot>(connection_.send_depth);
  words_ = connection_.domain->pool.allocate(slots_.places() * 8, 64, connection_.domain, Pool::Purpose::queue);
  words_key_ = Internals::block(words_)->key(connection_.device);
  largest_eager_ = ~0U;
  if (!managed_) return;
  header_size_ = managed::Header::size;
  credit_threshold_ = managed::credit_threshold(own_window);
  offers_ = RingQueue<Offer>(managed::most_offers(own_window));
}

void Outbox::meet(const managed::Greeting& peer) noexcept {
  credits_ = peer_window_ = peer.window;
  largest_eager_ = peer.receive_size;
}

void Outbox::use(rdma::Shortcut* shortcut) noexcept {
  shortcut_ = halted_ ? nullptr : shortcut;
  lends_ = managed_ && shortcut != nullptr && pair_->limits().send_list_length >= 2;
}

void Outbox::start(Transfer& transfer) noexcept {
  if (parked_ > 0) [[unlikely]] {
    park(transfer);
    return pump();
  }
  if (advance(transfer) != Progress::done) park(transfer);
  if (connection_.context.chain.count > 0) ring_doorbell();
}

Outbox::Progress Outbox::advance(Transfer& transfer) noexcept {
  try {
    while (!transfer.all_posted()) {
      if (halted_) [[unlikely]]
        return Progress::needs_slot;
      if (can_take_shortcut() && transfer.posted_bytes == 0) {
        take_shortcuts(transfer);
        if (transfer.all_posted()) break;
      }
      const Step& step = transfer.steps[transfer.next];
      const Progress progress = step.opcode == Opcode::send   ? post_message(transfer, step)
                                : step.opcode == Opcode::bind ? post_grant(transfer, step)
                                                              : post_copy(transfer, step);
      if (progress == Progress::needs_credit && !std::exchange(stalled_, true))
        ++connection_.statistics.credit_stalls;
      if (progress != Progress::done) return progress;
      transfer.started = true;
      transfer.next += 1 + step.pieces;
      count(transfer, step.opcode);
      if (step.opcode == Opcode::send) count_bytes(transfer, Opcode::send, step.size);
    }
  } catch (...) {
    transfer.set_error(current_error().prefixed(connection_.name));
    transfer.next = transfer.steps.size();
  }
  unpark(transfer);
  Chain& chain = connection_.context.chain;
  if (transfer.outstanding == 0) {
    transfer.conclude();
  } else if (chain.count > 0) {
    chain.last().signalled = true;
  }
  return Progress::done;
}

void Outbox::park(Transfer& transfer) noexcept {
  transfer.sequence = ++last_sequence_;
  connection_.statistics.waiting.set(++parked_);
  if (transfer.writes) writers_.push_back(transfer);
  if (transfer.internal || transfer.window != nullptr) return urgent_.push_back(transfer);
  (transfer.sends || transfer.writes ? ordered_ : reads_).push_back(transfer);
}

void Outbox::unpark(Transfer& transfer) noexcept {
  if (!transfer.Hook<Queued>::linked()) return;
  connection_.statistics.waiting.set(--parked_);
  transfer.Hook<Queued>::unlink();
  transfer.Hook<Writing>::unlink();
}

/// `starved` says that the oldest of `ordered_` waits for credit.
Transfer* Outbox::choose(bool starved) noexcept {
  if (!urgent_.empty()) return &urgent_.front();
  Transfer* ordered = ordered_.empty() || starved ? nullptr : &ordered_.front();
  if (reads_.empty()) return ordered;
  Transfer& read = reads_.front();
  if (ordered != nullptr) return ordered->sequence < read.sequence ? ordered : &read;
  return writers_.empty() || writers_.front().sequence > read.sequence ? &read : nullptr;
}

void Outbox::pump() noexcept {
  if (halted_) return;
  if (fetched_offers_ > 0 || control_due()) post_duties();
  bool starved = false;
  while (Transfer* transfer = choose(starved)) {
    const Progress progress = advance(*transfer);
    if (progress == Progress::needs_slot) break;
    starved = starved || progress == Progress::needs_credit;
  }
  if (connection_.context.chain.count > 0) ring_doorbell();
  connection_.on_outbox_progress();
}

void Outbox::cancel(Transfer& transfer, const Error& why) noexcept {
  unpark(transfer);
  transfer.set_error(why);
  transfer.next = transfer.steps.size();
  if (transfer.outstanding == 0) {
    if (culprit_ == &transfer) culprit_ = nullptr;
    transfer.conclude();
  }
  pump();
}

rdma::SendRequest& Outbox::add_request(Transfer* transfer, std::span<const rdma::Piece> pieces,
                                       std::uint32_t bytes) noexcept {
  Chain& chain = connection_.context.chain;
  if (chain.full()) ring_doorbell();
  const auto stored = std::span(chain.pieces).subspan(chain.piece_count, pieces.size());
  std::copy(pieces.begin(), pieces.end(), stored.begin());
  chain.piece_count += pieces.size();
  unsignalled_bytes_ += bytes;
  const bool signalled = unsignalled_bytes_ >= bytes_per_signal;
  if (signalled) unsignalled_bytes_ = 0;
  rdma::SendRequest& request = chain.requests[chain.count++];
  request = {.id = next_id(), .signalled = signalled, .local = stored};
  add_slot(transfer, bytes);
  return request;
}

rdma::SendRequest& Outbox::add_inlined(Transfer* transfer, Bytes bytes) noexcept {
  Chain& chain = connection_.context.chain;
  if (chain.full()) ring_doorbell();
  std::byte* stored = chain.inlined[chain.count].data();
  copy_bytes(stored, bytes.data(), bytes.size());
  const rdma::Piece piece{address_of(stored), static_cast<std::uint32_t>(bytes.size()), 0};
  rdma::SendRequest& request = add_request(transfer, {&piece, 1}, piece.length);
  request.inlined = true;
  return request;
}

void Outbox::ring_doorbell() noexcept {
  Chain& chain = connection_.context.chain;
  if (chain.count == 0) return;
  chain.last().signalled = true;
  const std::size_t count = std::exchange(chain.count, 0);
  chain.piece_count = unsignalled_bytes_ = 0;
  post(std::span(chain.requests).first(count));
}

/// The chain has lost its signalled tail.
void Outbox::on_refusal(Errc error) noexcept {
  connection_.fail(make_error(error, "the device refused a request: {}", make_error_code(error).message()));
}

void Outbox::retire(const Slot& slot, std::uint64_t number) noexcept {
  bytes_in_flight_ -= slot.bytes;
  if (slot.bounce != nullptr) slot.bounce->release();
  if (slot.fills_word) std::memcpy(&slot.transfer->word, word_of(number), 8);
  settle(slot.transfer);
}

void Outbox::on_completion(const rdma::Completion& completion) noexcept {
  const std::uint64_t ahead = (completion.id - slots_.head()) % ConnectionState::receive_flag;
  if (ahead >= slots_.size()) [[unlikely]]
    return;
  // Once a deadline has stopped the connection, its operation fails even if the completion is on its way.
  if (completion.status != Errc::ok || flushed_ > 0 || culprit_ != nullptr) [[unlikely]] {
    flushed_ = std::max<std::size_t>(flushed_, ahead + 1);
    if (completion.status == Errc::ok) return;
    Transfer* transfer = slots_[slots_.head() + ahead].transfer;
    if (completion.status != Errc::flushed && transfer != nullptr) blame(*transfer);
    return connection_.on_failed_request(completion);
  }
  for (std::uint64_t i = 0; i <= ahead; ++i) {
    retire(slots_.front(), slots_.head());
    slots_.pop();
  }
  connection_.statistics.send_queue.set(slots_.size());
  if (parked_ > 0 || fetched_offers_ > 0 || control_due() || connection_.state() != State::connected) pump();
}

bool Outbox::has_user_work() const noexcept {
  for (std::uint64_t i = slots_.head(); i != slots_.tail(); ++i) {
    if (slots_[i].transfer != nullptr && !slots_[i].transfer->internal) return true;
  }
  return !offers_.empty() || !reads_.empty() || !ordered_.empty();
}

void Outbox::fail_all(const Error& cause) noexcept {
  const bool for_all = cause.code() == Errc::closed || cause.code() == Errc::cancelled;
  const Error flushed =
      for_all ? cause : make_error(Errc::flushed, "flushed, because: {}", cause.what()).with(cause.scope());
  bool blamed = culprit_ != nullptr && !culprit_->internal;
  const auto mark = [&](Transfer& transfer) {
    if (transfer.error == nullptr || &transfer == culprit_) {
      const bool first = &transfer == culprit_ || (!transfer.internal && !std::exchange(blamed, true));
      transfer.set_error(first ? cause : flushed);
    }
    transfer.next = transfer.steps.size();
    unpark(transfer);
  };
  const auto drop = [&](Transfer* transfer) {
    if (transfer != nullptr) mark(*transfer);
    settle(transfer);
  };

  for (; !offers_.empty(); offers_.pop()) {
    Offer& offer = offers_.front();
    offer.window.reset();
    // The peer had read it all, so only the key was left to end.
    fetched_offers_ > 0 ? (--fetched_offers_, settle(offer.transfer)) : drop(offer.transfer);
  }
  offers_ = {};
  for (; !slots_.empty(); slots_.pop()) {
    if (slots_.front().bounce != nullptr) slots_.front().bounce->release();
    drop(slots_.front().transfer);
  }
  for (auto* parked : {&urgent_, &ordered_, &reads_}) {
    parked->for_each([&](Transfer& transfer) {
      mark(transfer);
      transfer.conclude();
    });
  }
  connection_.statistics.send_queue.set(0);
  words_ = {};
  culprit_ = nullptr;
  pair_ = nullptr;
}

}  // namespace yonder::detail
