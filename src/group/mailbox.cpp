#include "group/mailbox.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace yonder::group {

// Sending.

void Mailbox::start(SendRequest& send) {
  if (send.to == roster_.rank()) {
    arrive({send.to, send.tag, {send.data.begin(), send.data.end()}});
    return send.complete();
  }
  Peer& peer = peers_[send.to];
  send.started = Clock::now();
  peer.unsent.push_back(send);
  if (!peer.sender.running()) peer.sender.start(send_all(send.to));
}

/// Only this ends an unsent message, unless it is stopped first.
Task<> Mailbox::send_all(Rank to) {
  for (Peer& peer = peers_[to]; !peer.unsent.empty(); links_.notify()) {
    SendRequest& send = peer.unsent.front();
    try {
      if (links_.find(to, Lane::control) == nullptr) co_await links_.until_open(to, Lane::control);
      if (links_.ending(to) != nullptr) throw Error(*links_.ending(to));
      if (send.data.size() > largest_small || peer.weight_sent + weight_of(send.data.size()) > most_weight) {
        co_await offer(peer, send);
        continue;
      }
      peer.weight_sent += weight_of(send.data.size());
      const Control message{Control::Kind::message, 0, send.tag, send.data};
      const Result<> sent = co_await links_.send(to, message).as_result();
      if (!sent) co_await links_.throw_cause(to, sent.error());
      send.complete();
    } catch (...) {
      send.abort(current_error());
    }
  }
}

Task<> Mailbox::offer(Peer& peer, SendRequest& send) {
  while (peer.offers_sent == most_offers && links_.ending(send.to) == nullptr) co_await links_.changed();
  std::vector<std::byte> remote;
  if (!send.data.empty()) {
    Connection& connection = *links_.find(send.to, Lane::control);
    const Buffer memory = context_.adopt(send.data);
    Result<Grant> grant = co_await connection.grant(memory, Access::read).as_result();
    if (!grant && connection.state() == yonder::State::connected) throw Error(grant.error());
    if (!grant) co_await links_.throw_cause(send.to, grant.error());
    send.grant = std::move(*grant);
    remote = send.grant.remote().encode();
  }
  if (links_.ending(send.to) != nullptr) throw Error(*links_.ending(send.to));
  send.offer = ++peer.last_offer;
  // If this fails, the connection has ended, and `on_end` follows.
  links_.send(send.to, {Control::Kind::offer, send.offer, send.tag, remote}).then([](const Result<>&) {});
  ++peer.offers_sent;
  peer.offered.push_back(send);
}

// Receiving.

void Mailbox::start(ReceiveRequest& receive) {
  const auto found = std::ranges::find_if(
      arrivals_, [&](const Arrival& arrival) { return receive.wants(arrival.from, arrival.tag); });
  if (found != arrivals_.end()) {
    if (deliver(receive, *found)) arrivals_.erase(found);
    return;
  }
  watch_sender(receive);
  if (const std::optional<Error> why = hopeless(receive)) return receive.abort(*why);
  receive.started = Clock::now();
  waiting_.push_back(receive);
}

void Mailbox::watch_sender(const ReceiveRequest& receive) {
  Rank rank = receive.from.value_or(roster_.next());
  while (!receive.from && links_.ending(rank) != nullptr) rank = (rank + 1) % roster_.size();
  if (rank != roster_.rank()) links_.open(rank, Lane::control);
}

void Mailbox::on_control(Rank from, const Control& control) {
  Peer& peer = peers_[from];
  const auto require = [](bool holds) {
    if (!holds) throw Error(Errc::protocol, "it sent more messages than it may, or answered one that was not sent");
  };
  if (control.kind == Control::Kind::message) {
    require((peer.weight_kept += weight_of(control.body.size())) <= most_weight);
    arrive({from, control.tag, {control.body.begin(), control.body.end()}});
  } else if (control.kind == Control::Kind::offer) {
    require(++peer.offers_kept <= most_offers);
    arrive({from, control.tag, {}, control.number, control.body.empty() ? Remote() : Remote::decode(control.body)});
  } else if (control.kind == Control::Kind::matched) {
    require(control.number <= peer.weight_sent);
    peer.weight_sent -= control.number;
  } else if (control.kind == Control::Kind::reading) {
    peer.read_at = Clock::now();
  } else {
    SendRequest* send = peer.offered.empty() ? nullptr : &peer.offered.front();
    while (send != nullptr && send->offer != control.number) send = peer.offered.after(*send);
    require(send != nullptr);
    --peer.offers_sent;
    send->complete();
    peer.read_at = Clock::now();
    links_.notify();
  }
}

void Mailbox::arrive(Arrival arrival) {
  for (ReceiveRequest* next = oldest_receive(); next != nullptr;) {
    ReceiveRequest& receive = *std::exchange(next, waiting_.after(*next));
    if (receive.wants(arrival.from, arrival.tag) && deliver(receive, arrival)) return;
  }
  arrivals_.push_back(std::move(arrival));
}

bool Mailbox::deliver(ReceiveRequest& receive, const Arrival& arrival) {
  if (arrival.size() > receive.room.size()) {
    receive.abort(
        make_error(Errc::message_too_large,
                   "the message with tag {} from rank {} has {} bytes but the array only {}; it stays for "
                   "the next receive",
                   arrival.tag, arrival.from, arrival.size(), receive.room.size()));
    return false;
  }
  receive.received = {static_cast<int>(arrival.from), arrival.size()};
  if (arrival.offer) {
    landing_.push_back(receive);
    receive.landing.start(land(receive, *arrival.offer, arrival.remote));
    return true;
  }
  copy(receive.room.data(), arrival.bytes);
  receive.complete(&receive.received);
  if (arrival.from == roster_.rank()) return true;
  if (Peer& peer = peers_[arrival.from]; (peer.weight_taken += weight_of(arrival.size())) >= most_weight / 4) {
    peer.weight_kept -= peer.weight_taken;
    links_.post(arrival.from, {Control::Kind::matched, std::exchange(peer.weight_taken, 0)});
  }
  return true;
}

Task<> Mailbox::land(ReceiveRequest& receive, std::uint64_t offer, Remote remote) {
  const auto from = static_cast<Rank>(receive.received.rank);
  try {
    Connection& connection = *links_.find(from, Lane::control);
    for (std::size_t done = 0; done < remote.size(); done += largest_read) {
      if (done > 0) links_.post(from, {Control::Kind::reading});
      const std::size_t size = std::min<std::size_t>(remote.size() - done, largest_read);
      const Buffer into = context_.adopt(receive.room.subspan(done, size));
      const Result<> read = co_await connection.read(into, remote.slice(done, size)).as_result();
      if (!read && connection.state() == yonder::State::connected) throw Error(read.error());
      if (!read) co_await links_.throw_cause(from, read.error());
    }
    --peers_[from].offers_kept;
    const Control taken{Control::Kind::taken, offer};
    [[maybe_unused]] const Result<> told = co_await links_.send(from, taken).as_result();
    receive.complete(&receive.received);
    links_.notify();
  } catch (...) {
    // The sender would wait in vain.
    const Error why = current_error().with(Outcome::unknown);
    receive.abort(why);
    observer_.fail(why);
  }
}

// Ending.

std::optional<Error> Mailbox::hopeless(const ReceiveRequest& receive) const noexcept {
  if (receive.from)
    return links_.ending(*receive.from) ? std::optional(*links_.ending(*receive.from)) : std::nullopt;
  std::optional<Error> why;
  for (Rank rank = 0; rank < roster_.size(); ++rank) {
    if (rank == roster_.rank()) continue;
    if (links_.ending(rank) == nullptr) return {};
    if (!why || why->code() == Errc::closed) why = *links_.ending(rank);
  }
  return why ? std::optional(why->prefixed("no other rank is left")) : std::nullopt;
}

void Mailbox::on_end(Rank peer, const Error& why) noexcept {
  if (const auto found = peers_.find(peer); found != peers_.end())
    found->second.offered.for_each([&](SendRequest& send) { send.abort(why.with(Outcome::unknown)); });
  waiting_.for_each([&](ReceiveRequest& receive) {
    if (const std::optional<Error> cause = hopeless(receive)) receive.abort(*cause);
  });
  const ReceiveRequest* from_any = oldest_receive();
  while (from_any != nullptr && from_any->from) from_any = waiting_.after(*from_any);
  try {
    if (from_any != nullptr) watch_sender(*from_any);
  } catch (...) {
    observer_.fail(current_error());
  }
}

bool Mailbox::is_moving() const noexcept {
  return !landing_.empty() || std::ranges::any_of(peers_, [](const auto& entry) {
    return !entry.second.offered.empty() || !entry.second.unsent.empty();
  });
}

void Mailbox::cancel_waiting(const Error& why) noexcept {
  while (!waiting_.empty()) waiting_.front().abort(why);
}

void Mailbox::fail_all(const Error& why) noexcept {
  cancel_waiting(why);
  landing_.for_each([&](ReceiveRequest& receive) {
    receive.landing.stop();
    receive.abort(why.with(Outcome::unknown));
  });
  for (auto& [rank, peer] : peers_) {
    peer.sender.stop();
    peer.offered.splice(peer.unsent);
    peer.offered.for_each([&](SendRequest& send) { send.abort(why.with(Outcome::unknown)); });
  }
}

}  // namespace yonder::group
