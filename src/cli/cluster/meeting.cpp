#include "cli/cluster/meeting.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>

#include "cli/units.hpp"

namespace yonder::cli::cluster {

using namespace std::chrono_literals;

std::string name_ranks(const std::vector<Rank>& sorted) {
  std::string text = sorted.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", sorted[first]);
    if (last != first) text += fmt::format("-{}", sorted[last]);
  }
  return text;
}

Meeting::Meeting(Rank rank, Rank ranks, std::chrono::nanoseconds timeout)
    : rank_(rank), ranks_(ranks), timeout_(timeout), by_rank_(ranks) {}

ConnectionOptions Meeting::connection_options() const {
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout_);
  // Rank 0 has one of these for every rank, and they carry little.
  return {.send_depth = 16,
          .receive_depth = 16,
          .receive_size = 1024,
          .connect_timeout = timeout,
          .keepalive = std::max(timeout, 500ms)};
}

std::vector<Rank> Meeting::missing() const {
  std::vector<Rank> found;
  for (Rank other = 1; other < ranks_; ++other) {
    if (by_rank_[other] == nullptr) found.push_back(other);
  }
  return found;
}

void Meeting::host(const Address& address, const std::string& agenda,
                   const std::function<void(std::string_view)>& listening) {
  agenda_ = agenda;
  listener_ = context_.listen(
      address.to_string(),
      {.connection = connection_options(), .backlog = 2 * max_ranks, .max_handshakes = 2 * max_ranks});
  const std::string place = listener_->address();
  listening(place);
  accept_next(*listener_);
  const auto deadline = Clock::now() + timeout_;
  wait_until([&] { return missing().empty() || Clock::now() >= deadline; }, {});
  listener_.reset();
  if (const std::vector<Rank> absent = missing(); !absent.empty()) {
    throw SharedFailure(fmt::format("{} of {} did not come to {} within {}; see what the launcher says of it",
                                    name_ranks(absent), ranks_, place, format_duration(timeout_)));
  }
  locate_ranks();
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

void Meeting::accept_next(Listener& listener) {
  listener.accept().then([this](Result<Connection> connection) {
    if (!listener_) return;
    if (!connection) return fail(fmt::format("rank 0 cannot accept: {}", connection.error().what()));
    read_next(peers_.emplace_back(Peer{std::move(*connection)}));
    accept_next(*listener_);
  });
}

void Meeting::join(const Address& address, const std::string& agenda) {
  const auto deadline = Clock::now() + timeout_;
  ConnectionOptions options = connection_options();
  for (auto pause = 5ms; peers_.empty(); pause = std::min(2 * pause, 200ms)) {
    try {
      peers_.push_back({finish(context_, context_.connect(address.to_string(), options)), 0});
    } catch (const Error& error) {
      throw_if_interrupted();
      options.connect_timeout = std::chrono::floor<std::chrono::milliseconds>(deadline - Clock::now()) - pause;
      if (options.connect_timeout <= 0ms || error.code() == Errc::name_not_found) {
        throw SharedFailure(fmt::format("rank {} did not find rank 0 at {} within {}: {}", rank_,
                                        address.to_string(), format_duration(timeout_), error.what()));
      }
      finish(context_, context_.sleep(pause));
    }
  }
  by_rank_[0] = &peers_.front();
  read_next(peers_.front());
  const SocketAddress local = peers_.front().connection.local_address();
  if (is_routable(local)) {
    location_ = {local, local.ip != peers_.front().connection.peer_address().ip};
    return send(0, {Note::Kind::hello, {rank_}, {agenda}});
  }
  send(0, {Note::Kind::hello, {rank_}, {agenda, network_identity()}});
  const Note answer = receive(0, Note::Kind::hello, 1);
  location_ = {local, answer.numbers[0] != 0};
  if (location_.spread && is_loopback(local)) location_.address = {};
  if (!answer.texts.empty()) location_.address = Address::parse(answer.texts[0]).resolve().front();
}

void Meeting::read_next(Peer& peer) {
  peer.connection.receive().then([this, &peer](const Result<Message>& message) {
    if (message) {
      take(peer, Note::decode(message->bytes()));
      if (peer.rank) return read_next(peer);
    }
    if (!peer.rank) {
      peers_.remove_if([&](const Peer& known) { return &known == &peer; });
    } else if (!dismissed_) {
      fail(fmt::format("rank {} is gone: {}", *peer.rank, message.error().what()));
    }
  });
}

void Meeting::take(Peer& peer, std::optional<Note> note) {
  if (!peer.rank) {
    // Anything else is a stranger, and is dropped.
    if (note && note->kind == Note::Kind::hello && note->numbers.size() == 1 && !note->texts.empty()) {
      welcome(peer, *note);
    }
  } else if (!note || peer.inbox.size() >= 4) {
    fail(fmt::format("rank {} broke the protocol; run the same version of yonder on every host", *peer.rank));
  } else if (note->kind == Note::Kind::failure && !note->texts.empty()) {
    fail(note->texts.front());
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
    fail(fmt::format("rank {} was started for {}, but rank 0 for {}; give all the same options", claimed,
                     hello.texts[0], agenda_));
  } else if (claimed == 0 || claimed >= ranks_ || by_rank_[claimed] != nullptr) {
    fail(fmt::format("one rank {} too many came, from {}; does another test meet at this address?", claimed,
                     peer.connection.peer_address().host()));
  } else {
    by_rank_[claimed] = &peer;
  }
}

void Meeting::fail(std::string cause) {
  if (!failure_) failure_ = std::move(cause);
}

void Meeting::check() {
  while (context_.poll()) {
  }
  throw_if_interrupted();
  if (failure_) throw SharedFailure(*failure_);
}

void Meeting::wait_until(const std::function<bool()>& condition, const Idle& idle) {
  for (check(); !condition(); check()) {
    if (idle) {
      idle(descriptor());
    } else {
      pollfd watched{descriptor(), POLLIN, 0};
      poll(&watched, 1, 50);
    }
  }
}

void Meeting::send(Rank to, const Note& note) {
  // The receive that is always waiting reports a failure.
  by_rank_[to]->connection.send(note.encode()).then([](const Result<>&) {});
}

Note Meeting::receive(Rank from, Note::Kind kind, std::size_t numbers, const Idle& idle) {
  std::deque<Note>& inbox = by_rank_[from]->inbox;
  wait_until([&] { return !inbox.empty(); }, idle);
  Note note = std::move(inbox.front());
  inbox.pop_front();
  if (note.kind != kind || note.numbers.size() < numbers) {
    throw SharedFailure(fmt::format("rank {} is out of step with rank {}", from, rank_));
  }
  return note;
}

Note Meeting::exchange(Note mine, const Idle& idle) {
  mine.kind = Note::Kind::exchange;
  const auto part_of = [&](Rank from) {
    Note note = receive(from, mine.kind, mine.numbers.size(), idle);
    note.texts.resize(mine.texts.size());
    return note;
  };
  if (rank_ != 0) {
    send(0, mine);
    return part_of(0);
  }
  std::vector<Note> rows{mine};
  for (Rank from = 1; from < ranks_; ++from) rows.push_back(part_of(from));
  const auto column = [&](Rank to) {
    Note note{mine.kind};
    for (const Note& row : rows) {
      if (!mine.numbers.empty()) note.numbers.push_back(row.numbers[to]);
      if (!mine.texts.empty()) note.texts.push_back(row.texts[to]);
    }
    return note;
  };
  for (Rank to = 1; to < ranks_; ++to) send(to, column(to));
  check();
  return column(0);
}

void Meeting::close_all() {
  dismissed_ = true;
  listener_.reset();
  const auto open = std::make_shared<std::size_t>(0);
  for (Peer& peer : peers_) {
    if (!peer.rank) continue;
    ++*open;
    peer.connection.close().within(std::min<std::chrono::nanoseconds>(timeout_, 1s)).then([open](const Result<>&) {
      --*open;
    });
  }
  while (*open > 0) static_cast<void>(context_.sleep(1ms).result());
}

void Meeting::end() {
  if (rank_ != 0) receive(0, Note::Kind::done);
  for (Rank other = 1; rank_ == 0 && other < ranks_; ++other) send(other, {Note::Kind::done});
  close_all();
}

bool Meeting::abandon(const std::string& cause) {
  const std::vector<std::byte> note = Note{Note::Kind::failure, {}, {cause}}.encode();
  for (Peer& peer : peers_) {
    if (peer.rank) peer.connection.send(note).then([](const Result<>&) {});
  }
  close_all();
  return !peers_.empty();
}

}  // namespace yonder::cli::cluster
