// The calls of a queue pair that has no connection manager.
#include "base/errors.hpp"
#include "rdma/internals.hpp"

namespace yonder::rdma {
namespace {

using State = QueuePairState;

constexpr State next_after(State state) noexcept { return static_cast<State>(static_cast<int>(state) + 1); }

/// Besides this move, there are those to reset and to error, and two states may move to themselves.
constexpr std::optional<State> way_forward(State from) noexcept {
  return from < State::ready_to_send ? std::optional(next_after(from)) : std::nullopt;
}

void check_move(State from, State to) {
  const bool stays = from == to && (from == State::init || from == State::ready_to_send);
  if (stays || to == State::reset || to == State::error || to == way_forward(from)) return;
  throw make_error(Errc::invalid_state, "a queue pair cannot move from {} to {}; move it to {} first",
                   to_string(from), to_string(to),
                   to_string(to > from ? way_forward(from).value_or(State::reset) : State::reset));
}

void check_options(const device::QueuePair& pair, State to, const MoveOptions& options) {
  if (options.psn) check_24_bits("a PSN", *options.psn);
  if (options.timeout.count() <= 0) throw Error(Errc::invalid_argument, "the time-out must be positive");
  if (to != State::ready_to_receive) return;
  if (pair.type == QueuePairType::datagram) {
    if (!options.peer) return;
    throw Error(Errc::invalid_argument, "a datagram queue pair has no peer: each Send names its destination");
  }
  if (!options.peer) throw Error(Errc::invalid_argument, "the move to ready to receive needs the peer's endpoint");
  check_24_bits("a queue pair number", options.peer->number);
  check_24_bits("a PSN", options.peer->psn);
  if (options.peer->gid.is_multicast() || options.peer->number == multicast_number) {
    throw make_error(Errc::invalid_argument, "{} is a multicast group, which only datagrams reach",
                     options.peer->to_string());
  }
}

void check_group(const device::QueuePair& pair, const Endpoint& group) {
  require(*pair.protection->device, &Features::multicast, "multicast");
  if (pair.type != QueuePairType::datagram) {
    throw make_error(Errc::invalid_state, "multicast needs a datagram queue pair, and this one is {}",
                     to_string(pair.type));
  }
  if (!group.gid.is_multicast()) {
    throw make_error(Errc::invalid_argument, "{} is not a multicast GID", group.gid.address().host());
  }
}

}  // namespace

void QueuePair::move_to(QueuePairState state, const MoveOptions& options) {
  device::QueuePair& pair = *Internals::live(*this);
  if (pair.linked && state != State::error) {
    throw make_error(Errc::invalid_state, "a queue pair that has a link can be moved only to error, not to {}",
                     to_string(state));
  }
  if (pair.linked) return pair.disconnect();
  check_move(pair.status().state, state);
  check_options(pair, state, options);
  MoveOptions lowered = options;
  lowered.reads_in_flight =
      std::min(options.reads_in_flight, pair.protection->device->attributes.limits.reads_in_flight);
  pair.change_state(state, lowered);
}

void QueuePair::start(const MoveOptions& options) {
  const State from = status().state;
  if (from > State::init) {
    throw make_error(Errc::invalid_state, "the queue pair's state is {} already; move it to reset first",
                     to_string(from));
  }
  check_options(*state_, State::ready_to_receive, options);
  for (auto to = way_forward(from); to; to = way_forward(*to)) move_to(*to, options);
}

void QueuePair::connect_to(const Endpoint& peer, MoveOptions options) {
  options.peer = peer;
  start(options);
}

void QueuePair::attach(const Endpoint& group) {
  check_group(*Internals::live(*this), group);
  state_->attach(group);
}

void QueuePair::detach(const Endpoint& group) {
  check_group(*Internals::live(*this), group);
  state_->detach(group);
}

QueuePairStatus QueuePair::status() const { return Internals::live(*this)->status(); }
Endpoint QueuePair::endpoint() const { return status().local; }
std::uint32_t QueuePair::number() const noexcept { return state_->queue_pair_number; }

Error QueuePair::explain(const SendRequest& request, Errc error) const {
  const QueuePairStatus now = status();
  const bool datagram = now.type == QueuePairType::datagram;
  std::uint64_t length = 0;
  for (const Piece& piece : request.local) length += piece.length;
  const auto because = [&](std::string_view why) {
    return make_error(error, "cannot post request {} to {} queue pair {:#x}: {}", request.id, to_string(now.type),
                      number(), why);
  };
  if (error == Errc::message_too_large) {
    const auto above = [&](std::string_view limit, std::uint64_t size) {
      return because(fmt::format("its {} bytes exceed the {} of {}", length, limit, size));
    };
    if (datagram && length > now.mtu) return above("MTU", now.mtu);
    if (request.inlined) return above("inline size", limits().inline_size);
    return above("device's request size", state_->protection->device->attributes.limits.request_size);
  }
  if (error == Errc::invalid_state) {
    return because(fmt::format("its state is {}, not ready to send", to_string(now.state)));
  }
  if (error == Errc::queue_full) {
    return because(
        fmt::format("all {} entries are taken; signal requests, and poll their completions", limits().send_depth));
  }
  if (error != Errc::invalid_argument) return because(make_error_code(error).message());
  if (request.local.size() > limits().send_list_length) {
    return because(fmt::format("its list has {} pieces, and the limit is {}", request.local.size(),
                               limits().send_list_length));
  }
  if (datagram) return because("it must be a Send, with a destination from the same protection domain");
  if (now.type == QueuePairType::unreliable) return because("it must be a Send or a Write");
  return because(
      "only Sends and Writes are inlined or have immediate data, and an atomic has one piece of 8 bytes");
}

}  // namespace yonder::rdma
