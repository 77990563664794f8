#include "group/exchange.hpp"

#include <atomic>

#include "base/errors.hpp"
#include "base/fence.hpp"
#include "yonder/detail/peer_view.hpp"

namespace yonder::group {
namespace {

/// The first word of staging memory is the owner's token until it gives that memory up. As with a sequence lock,
/// the owner clears it before the memory can change, and a reader looks at it after it has read.
std::uint64_t load_token(const std::byte* staging) noexcept {
  order_loads();
  return __atomic_load_n(reinterpret_cast<const std::uint64_t*>(staging), __ATOMIC_RELAXED);
}

void store_token(std::byte* staging, std::uint64_t token) noexcept {
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(staging)).exchange(token);
}

}  // namespace

Exchange::Exchange(Context& context, const Roster& roster, Links& links, GroupStatistics& statistics)
    : piece_size(roster.on_one_host() ? 128 << 10 : 256 << 10),
      context_(context),
      roster_(roster),
      links_(links),
      statistics_(statistics),
      outgoing_(context.allocate(largest_eager_message)),
      incoming_(context.allocate(lead + piece_size).slice(header_offset, Call::encoded_size + piece_size)),
      routes_(roster.size()) {
  readers_.fill(nobody);
  for (std::size_t slot = slot_count; slot-- > 0;) free_slots_.push_back(static_cast<std::uint8_t>(slot));
  statistics_.staging_bytes = outgoing_.size() + incoming_.size();
}

Exchange::~Exchange() {
  *self_ = nullptr;
  if (!staging_.empty()) store_token(staging_.data(), 0);
}

void Exchange::open(Rank peer) {
  if (routes_[peer].connection != nullptr) return;
  links_.open(peer, Lane::data);
  links_.open(peer, Lane::control);
}

Task<> Exchange::connect(Rank peer) {
  awaited_ = peer;
  open(peer);
  co_await links_.until_open(peer, Lane::data);
  co_await links_.until_open(peer, Lane::control);
  Route& route = routes_[peer];
  route.connection = links_.find(peer, Lane::data);
  route.shared = route.connection->transport() == Transport::shm;
  ++progress_;
}

// Sending.

Task<std::byte*> Exchange::reserve(Rank to, std::size_t size) {
  Route& route = routes_[to];
  if (route.connection == nullptr) co_await connect(to);
  if (is_small(to, size)) co_return outgoing_.data() + lead;
  if (staging_.empty()) {
    staging_ = context_.allocate(staging_size());
    store_token(staging_.data(), roster_[roster_.rank()].token);
    statistics_.staging_bytes += staging_.size();
  }
  if (route.shared && route.grant.remote().size() == 0) {
    Result<Grant> grant = co_await route.connection->grant(staging_, Access::read).as_result();
    if (!grant) co_await links_.throw_cause(to, grant.error());
    route.grant = std::move(*grant);
  }
  if (free_slots_.empty()) co_await wait_for_slots(1);
  reserved_slot_ = free_slots_.back();
  free_slots_.pop_back();
  co_return staging_.data() + offset_of(reserved_slot_) + lead;
}

Task<> Exchange::commit(Rank to, std::size_t size) {
  const Route& route = routes_[to];
  ++statistics_.steps;
  statistics_.bytes_sent += size;
  if (!is_small(to, size)) {
    readers_[reserved_slot_] = to;
    if (!route.shared) co_return send_slot(to, size);
    Staged{route.grant.remote().address(), route.grant.remote().key(), reserved_slot_}.encode(outgoing_.data() +
                                                                                              lead);
    size = Staged::encoded_size;
  }
  const Result<> sent = co_await send_frame(to, size).as_result();
  if (!sent) co_await links_.throw_cause(to, sent.error());
}

Operation<> Exchange::send_frame(Rank to, std::size_t size) {
  std::memcpy(outgoing_.data() + header_offset, header_.data(), header_.size());
  awaited_ = to;
  const Bytes frame(outgoing_.data() + header_offset, Call::encoded_size + size);
  // A larger buffer might be sent without a copy, and so wait for the peer.
  if (size > always_small) return routes_[to].connection->send(frame);
  if (frame_.size() != frame.size()) frame_ = outgoing_.slice(header_offset, frame.size());
  return routes_[to].connection->send(frame_);
}

/// Nobody waits for it here, since it may end only once the peer receives.
void Exchange::send_slot(Rank to, std::size_t size) {
  const Buffer& lent = lent_[reserved_slot_];
  const std::array frame{
      staging_.slice(offset_of(reserved_slot_) + header_offset, Call::encoded_size + size - lent.size()), lent};
  copy(frame[0].data(), header_);
  Connection& connection = *routes_[to].connection;
  Operation<> sending = lent.empty() ? connection.send(frame[0]) : connection.send(frame);
  sending.then([self = self_, to, slot = reserved_slot_](const Result<>& sent) {
    Exchange* exchange = *self;
    if (exchange == nullptr) return;
    if (sent) return exchange->free_slot(slot);
    exchange->failed_send_.emplace(to, sent.error());
    exchange->links_.notify();
  });
}

Task<> Exchange::put(Rank to, Bytes piece) {
  if (routes_[to].connection == nullptr || !is_small(to, piece.size())) {
    std::byte* room = co_await reserve(to, piece.size());
    copy(room, piece);
    co_return co_await commit(to, piece.size());
  }
  ++statistics_.steps;
  statistics_.bytes_sent += piece.size();
  copy(outgoing_.data() + lead, piece);
  const Result<> sent = co_await send_frame(to, piece.size()).as_result();
  if (!sent) co_await links_.throw_cause(to, sent.error());
}

Task<> Exchange::lend(Rank to, Bytes piece) {
  // A NIC would have to pin it, and a shm peer cannot map it.
  const Connection* connection = routes_[to].connection;
  const bool in_place =
      piece.size() >= smallest_lent && connection != nullptr && connection->transport() == Transport::iwarp;
  return in_place ? send_in_place(to, piece) : put(to, piece);
}

Task<> Exchange::send_in_place(Rank to, Bytes piece) {
  co_await reserve(to, piece.size());
  lent_[reserved_slot_] = context_.adopt(piece);
  co_await commit(to, piece.size());
}

void Exchange::on_credit(Rank peer, std::uint64_t slot) {
  if (slot >= slot_count || readers_[slot] != peer || !routes_[peer].shared)
    throw Error(Errc::protocol, "it gave back a slot that it did not have");
  free_slot(slot);
}

void Exchange::free_slot(std::size_t slot) noexcept {
  readers_[slot] = nobody;
  lent_[slot] = {};
  free_slots_.push_back(static_cast<std::uint8_t>(slot));
  ++progress_;
  links_.notify();
}

Task<> Exchange::wait_for_slots(std::size_t count) {
  while (free_slots_.size() < count) {
    if (failed_send_) co_await links_.throw_cause(failed_send_->first, failed_send_->second);
    for (const Rank reader : readers_) {
      if (reader == nobody) continue;
      awaited_ = reader;
      const Error* ending = links_.ending(reader);
      if (ending != nullptr && routes_[reader].shared) co_await links_.throw_cause(reader, *ending);
    }
    co_await links_.changed();
  }
}

Task<> Exchange::drain() { return wait_for_slots(slot_count); }

// Receiving.

Task<const std::byte*> Exchange::take(Rank from, std::size_t size) {
  if (routes_[from].connection == nullptr) co_await connect(from);
  awaited_ = from;
  const Result<std::size_t> received = co_await routes_[from].connection->receive_into(incoming_).as_result();
  if (!received) co_await links_.throw_cause(from, received.error());
  co_return check_piece(from, size, *received);
}

const std::byte* Exchange::check_piece(Rank from, std::size_t size, std::size_t received) {
  const Bytes frame = incoming_.bytes().first(received);
  if (received < header_.size() || std::memcmp(frame.data(), header_.data(), header_.size()) != 0) {
    const std::optional<Call> theirs = Call::decode(frame);
    throw theirs ? mismatch(from, *theirs) : violation(from);
  }
  ++progress_;
  statistics_.bytes_received += size;
  const Bytes rest = frame.subspan(header_.size());
  if (routes_[from].shared && !is_small(from, size)) return find_staged(from, rest);
  if (rest.size() != size) throw violation(from);
  return rest.data();
}

const std::byte* Exchange::find_staged(Rank from, Bytes description) {
  const std::optional<Staged> staged = Staged::decode(description);
  if (!staged || staged->slot >= slot_count || staged->address % lead != 0) throw violation(from);
  Route& route = routes_[from];
  if (!route.view)
    route.view = detail::view_of_peer(*route.connection, {staged->address, staging_size(), staged->key});
  if (!route.view) {
    if (links_.ending(from) != nullptr) throw Error(*links_.ending(from));
    throw make_error(Errc::remote_access,
                     "cannot map the staging memory of {}: it has given up, or `ulimit -v` is too low here",
                     roster_.name(from));
  }
  taken_slot_ = staged->slot;
  return route.view.get() + offset_of(staged->slot) + lead;
}

Task<> Exchange::release(Rank from) {
  if (!taken_slot_) co_return;
  const Control credit{Control::Kind::credit, *std::exchange(taken_slot_, {})};
  if (load_token(routes_[from].view.get()) != roster_[from].token) {
    const Error gone(Errc::peer_lost, "it gave up its staging memory while that was being read");
    co_await links_.throw_cause(from, gone);
  }
  awaited_ = from;
  // If it fails, the peer has no more use for the slot.
  [[maybe_unused]] const Result<> sent = co_await links_.send(from, credit).as_result();
}

Task<> Exchange::get(Rank from, Room piece) {
  const std::byte* taken = co_await take(from, piece.size());
  copy(piece.data(), {taken, piece.size()});
  co_await release(from);
}

Error Exchange::mismatch(Rank peer, const Call& theirs) const {
  const bool first = roster_.rank() < peer;
  const Call& lower = first ? call_ : theirs;
  const Call& higher = first ? theirs : call_;
  return make_error(
      Errc::invalid_argument,
      "the ranks disagree about collective {} of their group: rank {} called {}, but rank {} called {}",
      std::min(call_.sequence, theirs.sequence), std::min(roster_.rank(), peer), lower.describe(),
      std::max(roster_.rank(), peer), higher.describe());
}

Error Exchange::violation(Rank peer) const {
  return make_error(Errc::protocol, "{} broke the protocol; run the same version of yonder on every host",
                    roster_.name(peer));
}

}  // namespace yonder::group
