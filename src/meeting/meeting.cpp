#include "meeting/meeting.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "base/errors.hpp"
#include "yonder/when_all.hpp"

namespace yonder::meeting {
namespace {

using namespace std::chrono_literals;

/// Where rank 0 has several addresses, one that leads nowhere may take this long before the next is tried.
constexpr std::chrono::milliseconds time_for_one_of_several = 3s;

std::string over_tcp(Address address) {
  address.transport = Transport::iwarp;
  return address.to_string();
}

/// Whether rank 0 may simply not be there yet.
bool is_worth_retrying(const Error& error) noexcept {
  const Errc code = code_of(error);
  return code == Errc::refused || code == Errc::unreachable || code == Errc::timed_out || code == Errc::peer_lost;
}

Task<> close_soon(Connection& connection, std::chrono::milliseconds limit) {
  [[maybe_unused]] const Result<> closed = co_await connection.close().within(limit).as_result();
}

}  // namespace

Meeting::Meeting(Context& context, Place place, std::chrono::milliseconds timeout, const ConnectionOptions& options)
    : context_(context),
      rank_(place.rank),
      ranks_(place.ranks),
      timeout_(timeout),
      options_(options),
      by_rank_(place.ranks) {
  // Rank 0 has one of these for every rank, and they carry little.
  options_.send_depth = options_.receive_depth = 16;
  options_.receive_size = 1024;
  options_.connect_timeout = timeout;
}

std::vector<Rank> Meeting::missing() const {
  std::vector<Rank> found;
  for (Rank other = 1; other < ranks_; ++other) {
    if (by_rank_[other] == nullptr) found.push_back(other);
  }
  return found;
}

std::string Meeting::listen(Address address) {
  const Rank room = std::max<Rank>(2 * ranks_, 2048);
  listener_ = context_.listen(over_tcp(std::move(address)),
                              {.connection = options_, .backlog = room, .max_handshakes = room});
  return listener_->address();
}

Task<> Meeting::host(std::string agenda) {
  agenda_ = std::move(agenda);
  const std::string place = listener_->address();
  acceptor_.start(accept_all());
  for (const auto deadline = Clock::now() + timeout_; !failure_ && !missing().empty() && Clock::now() < deadline;) {
    [[maybe_unused]] const Result<> woken =
        co_await changed_.wait(context_).within(deadline - Clock::now()).as_result();
  }
  stop_listening();
  if (failure_) throw Error(*failure_);
  if (const std::vector<Rank> absent = missing(); !absent.empty()) {
    give_up(make_error(Errc::timed_out, "{} of {} did not come to {} within {}; see what the launcher says of it",
                       name_ranks(absent), ranks_, place, name_time(timeout_)));
  }
  locate_ranks();
}

void Meeting::stop_listening() noexcept {
  acceptor_.stop();
  listener_.reset();
}

// A rank that came by loopback may be on this host or behind a tunnel, and cannot see where the others are.
void Meeting::locate_ranks() {
  const std::string identity = network_identity();
  location_ = {by_rank_[1]->connection.local_address()};
  bool proven = false;  // A rank on another host has reached that address.
  for (Rank rank = 1; rank < ranks_; ++rank) {
    const Peer& peer = *by_rank_[rank];
    const SocketAddress local = peer.connection.local_address();
    const SocketAddress remote = peer.connection.peer_address();
    if (peer.identity ? peer.identity == identity : is_loopback(remote) || remote.ip == local.ip) continue;
    location_.spread = true;
    if (!proven) location_.address = is_loopback(local) ? SocketAddress{} : local;
    proven |= is_routable(local);
  }
  for (Rank rank = 1; rank < ranks_; ++rank) {
    if (!by_rank_[rank]->identity) continue;
    Note answer{Note::Kind::hello, {location_.spread ? 1 : 0}};
    if (proven && by_rank_[rank]->identity == identity) answer.texts = {location_.address.to_string()};
    send(rank, answer);
  }
}

Task<> Meeting::accept_all() {
  try {
    for (;;) {
      Connection connection = co_await listener_->accept();
      peers_.remove_if([](const Peer& peer) { return !peer.rank && !peer.reader.running(); });
      Peer& peer = peers_.emplace_back();
      peer.connection = std::move(connection);
      peer.reader.start(read_all(peer));
    }
  } catch (...) {
    fail(current_error().prefixed("rank 0 cannot accept"));
  }
}

Task<Connection> Meeting::reach_host(Addresses addresses) {
  const auto deadline = Clock::now() + timeout_;
  const auto time_left = [&] { return std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()); };
  Error last(Errc::timed_out, "it has not said where it is");
  std::string where;
  for (auto pause = 2ms; time_left() > 0ms; pause = std::min(2 * pause, 200ms)) {
    const std::vector<Address> candidates = addresses();
    bool hopeless = !candidates.empty();
    for (const Address& candidate : candidates) {
      ConnectionOptions options = options_;
      options.connect_timeout =
          std::clamp(time_left(), 1ms, candidates.size() > 1 ? time_for_one_of_several : timeout_);
      const std::string address = over_tcp(candidate);
      Result<Connection> connection = co_await context_.connect(address, options).as_result();
      if (connection) co_return std::move(*connection);
      if (is_worth_retrying(connection.error())) hopeless = false;
      // The first is the likeliest.
      if (&candidate != &candidates.front()) continue;
      last = connection.error();
      where = " at " + address;
    }
    if (hopeless) give_up(make_error(code_of(last), "rank {} cannot meet rank 0{}: {}", rank_, where, last.what()));
    co_await context_.sleep(std::min(pause, time_left()));
  }
  give_up(make_error(Errc::timed_out, "rank {} did not find rank 0{} within {}: {}", rank_, where,
                     name_time(timeout_), last.what()));
}

Task<> Meeting::join(Addresses addresses, std::string agenda) {
  Task<Connection> reaching = reach_host(std::move(addresses));
  Connection connection = co_await reaching;
  Peer& host = *(by_rank_[0] = &peers_.emplace_back());
  host.connection = std::move(connection);
  host.rank = 0;
  host.reader.start(read_all(host));
  const SocketAddress local = host.connection.local_address();
  if (is_routable(local)) {
    location_ = {local, local.ip != host.connection.peer_address().ip};
    co_return send(0, {Note::Kind::hello, {rank_}, {agenda}});
  }
  send(0, {Note::Kind::hello, {rank_}, {agenda, network_identity()}});
  const Note answer = co_await receive(0, Note::Kind::hello, 1);
  location_ = {local, answer.numbers[0] != 0};
  if (location_.spread && is_loopback(local)) location_.address = {};
  if (!answer.texts.empty()) location_.address = Address::parse(answer.texts[0]).resolve().front();
}

Task<> Meeting::read_all(Peer& peer) {
  try {
    do {
      const Message message = co_await peer.connection.receive();
      take(peer, Note::decode(message.bytes()));
      notify();
    } while (peer.rank);
  } catch (...) {
    const Error cause = current_error();
    if (peer.rank && !dismissed_) fail(make_error(code_of(cause), "rank {} is gone: {}", *peer.rank, cause.what()));
  }
  if (!peer.rank) peer.connection = {};
}

void Meeting::take(Peer& peer, std::optional<Note> note) {
  if (!peer.rank) {
    // Anything else is a stranger, and is dropped.
    if (note && note->kind == Note::Kind::hello && note->numbers.size() == 1 && !note->texts.empty()) {
      welcome(peer, *note);
    }
  } else if (!note || peer.inbox.size() >= 4) {
    fail(make_error(Errc::protocol, "rank {} broke the protocol; run the same version of yonder on every host",
                    *peer.rank));
  } else if (note->kind == Note::Kind::failure && !note->texts.empty()) {
    const std::int64_t code = note->numbers.empty() ? 0 : note->numbers.front();
    const bool known = code > 0 && code <= static_cast<std::int64_t>(Errc::system);
    fail({known ? static_cast<Errc>(code) : Errc::flushed, printable(note->texts.front())});
  } else {
    dismissed_ |= rank_ != 0 && note->kind == Note::Kind::done;
    peer.inbox.push_back(std::move(*note));
  }
}

void Meeting::welcome(Peer& peer, const Note& hello) {
  if (!listener_) return;
  const auto claimed = static_cast<Rank>(std::clamp<std::int64_t>(hello.numbers[0], 0, max_ranks));
  peer.rank = claimed;
  if (hello.texts.size() > 1) peer.identity = hello.texts[1];
  if (hello.texts[0] != agenda_) {
    fail(make_error(Errc::invalid_argument,
                    "rank {} was started for {}, but rank 0 for {}; give all the same options", claimed,
                    printable(hello.texts[0]), agenda_));
  } else if (claimed == 0 || claimed >= ranks_ || by_rank_[claimed] != nullptr) {
    fail(make_error(Errc::invalid_argument,
                    "one rank {} too many came, from {}; does another job meet at this address?", claimed,
                    peer.connection.peer_address().host()));
  } else {
    by_rank_[claimed] = &peer;
  }
}

void Meeting::notify() noexcept {
  changed_.set();
  changed_.reset();
}

void Meeting::fail(const Error& cause) noexcept {
  if (!failure_) failure_ = cause;
  notify();
}

void Meeting::give_up(const Error& cause) {
  fail(cause);
  throw Error(*failure_);
}

void Meeting::send(Rank to, const Note& note) {
  // The receive that is always waiting reports a failure.
  by_rank_[to]->connection.send(note.encode()).then([](const Result<>&) {});
}

Task<Note> Meeting::receive(Rank from, Note::Kind kind, std::size_t numbers, std::size_t texts) {
  for (const auto deadline = Clock::now() + receive_limit_; !failure_ && !has_note(from);) {
    const Result<> woken = co_await changed_.wait(context_).within(deadline - Clock::now()).as_result();
    if (woken || has_note(from)) continue;
    fail(make_error(Errc::timed_out, "rank {} has come, but has said nothing for {}", from,
                    name_time(receive_limit_)));
  }
  if (failure_) throw Error(*failure_);
  std::deque<Note>& inbox = by_rank_[from]->inbox;
  Note note = std::move(inbox.front());
  inbox.pop_front();
  if (note.kind != kind || note.numbers.size() < numbers || note.texts.size() < texts)
    give_up(make_error(Errc::protocol, "rank {} is out of step with rank {}", from, rank_));
  co_return note;
}

Task<> Meeting::close_all() {
  dismissed_ = true;
  stop_listening();
  std::vector<Task<>> closes;
  for (Peer& peer : peers_) {
    if (peer.rank) closes.push_back(close_soon(peer.connection, std::clamp(timeout_, 1000ms, 5000ms)));
  }
  Task<> all = when_all(std::move(closes));
  co_await all;
}

Task<Note> Meeting::end(Note last) {
  if (rank_ != 0) last = co_await receive(0, Note::Kind::done);
  for (Rank other = 1; rank_ == 0 && other < ranks_; ++other) send(other, last);
  co_await close_all();
  co_return last;
}

Task<bool> Meeting::abandon(Error cause) {
  const std::vector<std::byte> note = Note{Note::Kind::failure, {cause.code().value()}, {cause.what()}}.encode();
  bool told = false;
  for (Peer& peer : peers_) {
    if (!peer.rank) continue;
    peer.connection.send(note).then([](const Result<>&) {});
    told = true;
  }
  co_await close_all();
  co_return told;
}

}  // namespace yonder::meeting
