#include <random>

#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/preshared_keys.hpp"
#include "device/access_counts.hpp"
#include "rdma/internals.hpp"
#include "rdma/private_calls.hpp"

namespace yonder::rdma {
namespace {

void check_link(const device::Link& link, const device::ProtectionDomain& domain) {
  if (!link.device) throw Error(Errc::invalid_state, "the link is not resolved yet");
  if (link.device != domain.device) {
    throw Error(Errc::invalid_argument, "the domain and the link must share a device");
  }
}

std::shared_ptr<device::QueuePair> create_pair(const ProtectionDomain& domain, std::shared_ptr<device::Link> link,
                                               CompletionQueue& sends, CompletionQueue& receives, std::uint64_t tag,
                                               const QueuePairOptions& options) {
  device::QueuePairSetup setup{Internals::live(domain),
                               std::move(link),
                               Internals::live(sends),
                               Internals::live(receives),
                               tag,
                               options.limits,
                               nullptr,
                               options};
  const device::Device& device = *setup.domain->device;
  if (setup.link) check_link(*setup.link, *setup.domain);
  if (setup.sends->device != &device || setup.receives->device != &device ||
      setup.sends->engine != setup.receives->engine) {
    throw Error(Errc::invalid_argument, "the domain and the completion queues must share a device and an engine");
  }
  const DeviceLimits& most = device.attributes.limits;
  check_limit(device, "send_depth", setup.limits.send_depth, most.queue_depth);
  check_limit(device, "send_list_length", setup.limits.send_list_length, most.list_length);
  if (options.shared_receives == nullptr) {
    check_limit(device, "receive_depth", setup.limits.receive_depth, most.queue_depth);
    check_limit(device, "receive_list_length", setup.limits.receive_list_length, most.list_length);
  } else {
    setup.shared_receives = Internals::live(*options.shared_receives);
    if (setup.shared_receives->protection != setup.domain.get() ||
        setup.shared_receives->engine != setup.sends->engine) {
      throw Error(Errc::invalid_argument,
                  "the shared receive queue belongs to another protection domain or engine");
    }
    setup.limits.receive_depth = setup.limits.receive_list_length = 0;
  }
  auto pair = owned_here(setup.sends->engine->create_queue_pair(setup));
  pair->protection = setup.domain.get();
  pair->type = options.type;
  pair->linked = setup.link != nullptr;
  return pair;
}

QueuePairOptions checked(QueuePairOptions options, const device::Device& device) {
  require(device, &Features::by_hand, "queue pairs without a connection manager");
  if (options.type > QueuePairType::datagram) throw Error(Errc::invalid_argument, "no such type of queue pair");
  if (options.transport && (*options.transport != Transport::verbs) != device.attributes.soft) {
    throw make_error(Errc::invalid_argument, "device {} has no {} transport", device.attributes.name,
                     to_string(*options.transport));
  }
  if (!device.attributes.soft) refuse_with_key(options.key_file, "verbs");
  if (options.type == QueuePairType::datagram) refuse_with_key(options.key_file, "datagrams");
  if (!options.psn) options.psn = std::random_device()() & max_number;
  check_24_bits("a PSN", *options.psn);
  return options;
}

ConnectOptions checked(ConnectOptions options, const device::QueuePair& pair, std::size_t most_data) {
  if (!pair.linked) throw Error(Errc::invalid_state, "the queue pair has no link; use connect_to or take_link");
  if (options.private_data.size() > most_data) {
    throw make_error(Errc::invalid_argument, "private data has at most {} bytes, not {}", most_data,
                     options.private_data.size());
  }
  options.reads_in_flight =
      std::min(options.reads_in_flight, pair.protection->device->attributes.limits.reads_in_flight);
  return options;
}

void check_domain(const device::ProtectionDomain* domain, const device::QueuePair& pair) {
  if (domain != pair.protection)
    throw Error(Errc::invalid_argument, "the memory belongs to another protection domain");
}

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

QueuePair::QueuePair(const ProtectionDomain& domain, Link&& link, CompletionQueue& sends, CompletionQueue& receives,
                     std::uint64_t tag, const QueueLimits& limits, const SharedReceiveQueue* shared_receives)
    : state_(create_pair(domain, Internals::live(link), sends, receives, tag,
                         {.limits = limits, .shared_receives = shared_receives, .psn = 0})) {
  const Link consumed = std::move(link);
}

QueuePair::QueuePair(const ProtectionDomain& domain, CompletionQueue& sends, CompletionQueue& receives,
                     std::uint64_t tag, const QueuePairOptions& options)
    : state_(
          create_pair(domain, nullptr, sends, receives, tag, checked(options, *Internals::live(domain)->device))) {}

void QueuePair::take_link(Link&& link) {
  const QueuePairStatus now = status();
  if (state_->linked || now.type != QueuePairType::reliable || now.state > QueuePairState::init) {
    throw Error(Errc::invalid_state, "only a reliable queue pair in reset or init that has no link can take one");
  }
  check_link(*Internals::live(link), *state_->protection);
  state_->take_link(Internals::state(link));
  state_->linked = true;
  const Link consumed = std::move(link);
}

void QueuePair::connect(const ConnectOptions& options) {
  state_->connect(checked(options, *state_, max_connect_data));
}
void QueuePair::accept(const ConnectOptions& options) {
  state_->accept(checked(options, *state_, max_accept_data));
}
void QueuePair::disconnect() noexcept { state_->disconnect(); }

Posted QueuePair::post_send(std::span<const SendRequest> requests) noexcept { return state_->post_send(requests); }

Posted QueuePair::post_receive(std::span<const ReceiveRequest> requests) noexcept {
  return state_->post_receive(requests);
}

device::DataPath& data_path_of(QueuePair& pair) noexcept { return *Internals::state(pair)->data_path(); }

device::StreamReader* open_stream(QueuePair& pair, const device::StreamSetup& setup) {
  return Internals::state(pair)->open_stream(setup);
}

device::Traffic traffic_of(QueuePair& pair) noexcept { return Internals::state(pair)->traffic(); }

bool QueuePair::bind(MemoryWindow& window, const MemoryRegion& region, std::span<const std::byte> slice,
                     Access access, std::uint64_t id) {
  device::Window& opening = *Internals::live(window);
  device::Region& memory = *Internals::live(region);
  check_domain(opening.protection, *state_);
  check_domain(memory.protection, *state_);
  const std::uint64_t offset = slice.empty() ? 0 : address_of(slice.data()) - address_of(memory.bytes.data());
  if (!within(offset, slice.size(), memory.bytes.size()))
    throw Error(Errc::invalid_argument, "the slice leaves the region");
  return state_->bind(opening, memory, memory.bytes.subspan(offset, slice.size()),
                      access & (Access::read | Access::write | Access::atomic | device::internal_key), id);
}

bool QueuePair::invalidate(MemoryWindow& window, std::uint64_t id) {
  check_domain(Internals::live(window)->protection, *state_);
  return state_->invalidate(*Internals::state(window), id);
}

void QueuePair::assume_soft_peer() noexcept { state_->assume_soft_peer(); }
const QueueLimits& QueuePair::limits() const noexcept { return state_->limits; }
Transport QueuePair::transport() const noexcept { return state_->current_transport(); }
SocketAddress QueuePair::local_address() const noexcept { return state_->local_address(); }
SocketAddress QueuePair::peer_address() const noexcept { return state_->peer_address(); }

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
