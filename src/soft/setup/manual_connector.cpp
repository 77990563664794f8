#include "soft/setup/manual_connector.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "soft/iwarp/wire.hpp"
#include "soft/queues/manual_queue_pair.hpp"
#include "soft/setup/socket.hpp"

namespace yonder::soft {
namespace {

/// For a queue pair that is its own peer: a TCP socket that is connected to itself reads what it has written.
std::unique_ptr<Wire> loop_back(QueuePair& pair) {
  Descriptor socket = bind_port({.ip = {127, 0, 0, 1}});
  NativeAddress own(local_address_of(socket));
  if (connect(socket.get(), own.get(), own.length) != 0 && errno != EINPROGRESS) {
    throw system_error("cannot connect a queue pair to itself");
  }
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  const iwarp::Terms terms{.initiator = true, .reads_in = max_reads_in_flight, .reads_out = max_reads_in_flight};
  return std::make_unique<iwarp::Wire>(pair, iwarp::tcp_stream(std::move(socket)), terms);
}

}  // namespace

ManualConnector::ManualConnector(ManualQueuePair& pair, NumberAllocator::Slot slot) noexcept
    : pair_(pair), port_(std::move(slot.shared)), ours_{.from = slot.number} {
  port_->slots[slot_of(ours_.from)] = this;
}

ManualConnector::~ManualConnector() { port_->slots[slot_of(ours_.from)] = nullptr; }

void ManualConnector::begin(const rdma::Endpoint& peer, const rdma::MoveOptions& options) {
  ours_ = {pair_.type, ours_.from, peer.number, peer.psn, options.access, KeyIssuer::random_secret().front()};
  peer_ = peer;
  tuning_ = options.tuning;
  pair_.peer = locate(peer.gid, peer.number);
  if (!accept_pending()) dial(port_->transport.value_or(Transport::shm));
}

void ManualConnector::require_within(std::chrono::milliseconds timeout) noexcept {
  if (!deadline_.pending()) pair_.reactor().set_timer(deadline_, timeout_ = at_most_a_year(timeout));
  if (stage_ == Stage::listening) dial(port_->transport.value_or(Transport::shm));
}

void ManualConnector::end() noexcept {
  stage_ = Stage::closed;
  close_dialer();
  deadline_.cancel();
}

void ManualConnector::close_dialer() noexcept {
  if (dialer_) dialer_->close();
  failure_timer_.cancel();
}

void ManualConnector::dial(Transport transport) noexcept {
  stage_ = Stage::dialing;
  dialed_ = transport;
  dialer_.reset();
  try {
    if (port_of(peer_.number) < lowest_port || slot_of(peer_.number) == datagram_slot) {
      throw Error(Errc::unreachable, "no connected queue pair of a soft device has such a number");
    }
    dialer_ = protocol_of(transport).dial(pair_, {.tuning = tuning_}, {.private_data = ours_.encode()});
  } catch (...) {
    on_dial_failed(current_error());
  }
}

void ManualConnector::on_dial_failed(const Error& error) noexcept {
  close_dialer();
  failure_ = error;
  pair_.reactor().set_timer(failure_timer_, {});
}

void ManualConnector::after_failure() noexcept {
  const Error cause = *failure_;
  log::write(log::Area::connection, log::Level::debug, "queue pair {:#x} did not reach {:#x} by {}: {}", ours_.from,
             ours_.to, to_string(dialed_), cause.what());
  if (dialed_ == Transport::shm && !port_->transport && cause.code() != Errc::rejected) {
    return dial(Transport::iwarp);
  }
  stage_ = Stage::listening;
  if (accept_pending() || !deadline_.pending()) return;
  if (cause.code() != Errc::refused) return pair_.fail_first_request(cause);
  pair_.fail_first_request(
      {Errc::refused, "nothing listens there; the endpoint is mistyped, or its queue pair is gone"});
}

void ManualConnector::on_deadline() noexcept {
  pair_.fail_first_request(
      make_error(Errc::timed_out,
                 "no answer in {} ms; it is not ready to receive, its host or program is not running, or the "
                 "endpoint is mistyped",
                 timeout_.count()));
}

void ManualConnector::on_request(Incoming incoming) {
  const ManualHello& theirs = incoming.hello;
  if (stage_ != Stage::closed && !is_peer(incoming)) return;
  if (stage_ == Stage::dialing && theirs.tie_breaker == ours_.tie_breaker)
    return establish(loop_back(pair_), Transport::iwarp, ours_);
  // The request that lost the tie-break, arriving late. Any other is from a peer that has been reset, and waits for
  // our reset.
  if (stage_ == Stage::established && theirs.tie_breaker == their_tie_breaker_) return;
  const bool yields =
      stage_ == Stage::listening || (stage_ == Stage::dialing && theirs.tie_breaker > ours_.tie_breaker);
  if (yields && !incoming.request->abandoned() && accept(incoming)) return;
  if (pending_.size() == most_pending) pending_.erase(pending_.begin());
  pending_.push_back(std::move(incoming));
}

bool ManualConnector::is_peer(const Incoming& incoming) const noexcept {
  const ManualHello& theirs = incoming.hello;
  const auto refuse = [&](const Error& why) {
    incoming.request->reject(as_bytes(why.what()));
    return false;
  };
  if (theirs.from != ours_.to) {
    return refuse(make_error(Errc::rejected, "its peer is queue pair {:06x}, not {:06x}", ours_.to, theirs.from));
  }
  if (theirs.type != ours_.type) {
    return refuse(
        make_error(Errc::rejected, "its type is {}, not {}", to_string(ours_.type), to_string(theirs.type)));
  }
  return theirs.tie_breaker != ours_.tie_breaker || port_->transport != Transport::shm ||
         refuse({Errc::rejected, "shm cannot connect a queue pair to itself"});
}

bool ManualConnector::accept_pending() noexcept {
  while (!pending_.empty()) {
    const Incoming incoming = std::move(pending_.back());
    pending_.pop_back();
    if (!incoming.request->abandoned() && is_peer(incoming) && accept(incoming)) return true;
  }
  return false;
}

bool ManualConnector::accept(const Incoming& incoming) noexcept {
  try {
    incoming.request->tuning = tuning_;
    establish(incoming.request->accept(pair_, {.private_data = ours_.encode()}), incoming.request->transport,
              incoming.hello);
    return true;
  } catch (...) {
    log::write(log::Area::connection, log::Level::info, "queue pair {:#x} cannot answer its peer: {}", ours_.from,
               current_error().what());
    incoming.request->reject({});
    return false;
  }
}

void ManualConnector::on_answer(std::unique_ptr<Wire> wire, Bytes private_data) noexcept {
  const std::optional<ManualHello> theirs = ManualHello::decode(private_data);
  if (theirs && theirs->from == ours_.to && theirs->to == ours_.from)
    return establish(std::move(wire), dialed_, *theirs);
  wire->close();
  on_dial_failed({Errc::protocol, "what answers there is not that queue pair"});
}

void ManualConnector::establish(std::unique_ptr<Wire> wire, Transport transport,
                                const ManualHello& theirs) noexcept {
  end();
  stage_ = Stage::established;
  their_tie_breaker_ = theirs.tie_breaker;
  std::erase_if(pending_, [&](const Incoming& incoming) {
    return incoming.hello.tie_breaker == their_tie_breaker_ || !is_peer(incoming);
  });
  pair_.on_connected_by_hand(std::move(wire), transport, theirs);
}

}  // namespace yonder::soft
