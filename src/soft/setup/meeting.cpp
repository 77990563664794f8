#include "soft/setup/meeting.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "soft/iwarp/wire.hpp"
#include "soft/queues/queue_pair.hpp"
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

Meeting::Meeting(QueuePair& pair, Switchboard::Place place) noexcept
    : pair_(pair), port_(std::move(place.shared)), ours_{.from = place.number} {
  port_->slots[slot_of(ours_.from)] = this;
}

Meeting::~Meeting() { port_->slots[slot_of(ours_.from)] = nullptr; }

void Meeting::begin(const rdma::Endpoint& peer, const rdma::MoveOptions& options) {
  ours_ = {pair_.type, ours_.from, peer.number, peer.psn, options.access, KeyIssuer::random_secret().front()};
  peer_ = peer;
  tuning_ = options.tuning;
  pair_.peer = locate(peer.gid, peer.number);
  if (!answer_waiting_caller()) dial(port_->transport.value_or(Transport::shm));
}

void Meeting::urge(std::chrono::milliseconds timeout) noexcept {
  if (!deadline_.pending()) pair_.reactor().set_timer(deadline_, timeout_ = timeout);
  if (stage_ == Stage::listening) dial(port_->transport.value_or(Transport::shm));
}

void Meeting::end() noexcept {
  stage_ = Stage::closed;
  hang_up();
  deadline_.cancel();
}

void Meeting::hang_up() noexcept {
  if (dialer_) dialer_->close();
  failure_timer_.cancel();
}

void Meeting::dial(Transport transport) noexcept {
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

void Meeting::on_dial_failed(const Error& error) noexcept {
  hang_up();
  failure_ = error;
  pair_.reactor().set_timer(failure_timer_, {});
}

void Meeting::after_failure() noexcept {
  const Error cause = *failure_;
  log::write(log::Area::connection, log::Level::debug, "queue pair {:#x} did not reach {:#x} by {}: {}", ours_.from,
             ours_.to, to_string(dialed_), cause.what());
  if (dialed_ == Transport::shm && !port_->transport && cause.code() != Errc::rejected) {
    return dial(Transport::iwarp);
  }
  stage_ = Stage::listening;
  if (answer_waiting_caller() || !deadline_.pending()) return;
  if (cause.code() != Errc::refused) return pair_.fail_first_request(cause);
  pair_.fail_first_request(
      {Errc::refused, "nothing listens there; the endpoint is mistyped, or its queue pair is gone"});
}

void Meeting::on_deadline() noexcept {
  pair_.fail_first_request(
      make_error(Errc::timed_out,
                 "no answer in {} ms; it is not ready to receive, its host or program is not running, or the "
                 "endpoint is mistyped",
                 timeout_.count()));
}

void Meeting::on_request(Caller caller) {
  const Introduction& theirs = caller.introduction;
  if (stage_ != Stage::closed && !is_peer(caller)) return;
  if (stage_ == Stage::dialing && theirs.lot == ours_.lot) return meet(loop_back(pair_), Transport::iwarp, ours_);
  // The request that lost the draw, late. Any other is from a peer that has been reset, and waits for our reset.
  if (stage_ == Stage::met && theirs.lot == their_lot_) return;
  const bool yields = stage_ == Stage::listening || (stage_ == Stage::dialing && theirs.lot > ours_.lot);
  if (yields && !caller.request->abandoned() && answer(caller)) return;
  if (callers_.size() == most_callers) callers_.erase(callers_.begin());
  callers_.push_back(std::move(caller));
}

bool Meeting::is_peer(const Caller& caller) const noexcept {
  const Introduction& theirs = caller.introduction;
  const auto refuse = [&](const Error& why) {
    caller.request->reject(as_bytes(why.what()));
    return false;
  };
  if (theirs.from != ours_.to) {
    return refuse(make_error(Errc::rejected, "its peer is queue pair {:06x}, not {:06x}", ours_.to, theirs.from));
  }
  if (theirs.type != ours_.type) {
    return refuse(
        make_error(Errc::rejected, "its type is {}, not {}", to_string(ours_.type), to_string(theirs.type)));
  }
  return theirs.lot != ours_.lot || port_->transport != Transport::shm ||
         refuse({Errc::rejected, "shm cannot connect a queue pair to itself"});
}

bool Meeting::answer_waiting_caller() noexcept {
  while (!callers_.empty()) {
    const Caller caller = std::move(callers_.back());
    callers_.pop_back();
    if (!caller.request->abandoned() && is_peer(caller) && answer(caller)) return true;
  }
  return false;
}

bool Meeting::answer(const Caller& caller) noexcept {
  try {
    caller.request->tuning = tuning_;
    meet(caller.request->accept(pair_, {.private_data = ours_.encode()}), caller.request->transport,
         caller.introduction);
    return true;
  } catch (...) {
    log::write(log::Area::connection, log::Level::info, "queue pair {:#x} cannot answer its peer: {}", ours_.from,
               current_error().what());
    caller.request->reject({});
    return false;
  }
}

void Meeting::on_answer(std::unique_ptr<Wire> wire, Bytes private_data) noexcept {
  const std::optional<Introduction> theirs = Introduction::decode(private_data);
  if (theirs && theirs->from == ours_.to && theirs->to == ours_.from)
    return meet(std::move(wire), dialed_, *theirs);
  wire->close();
  on_dial_failed({Errc::protocol, "what answers there is not that queue pair"});
}

void Meeting::meet(std::unique_ptr<Wire> wire, Transport transport, const Introduction& theirs) noexcept {
  end();
  stage_ = Stage::met;
  their_lot_ = theirs.lot;
  std::erase_if(callers_,
                [&](const Caller& caller) { return caller.introduction.lot == their_lot_ || !is_peer(caller); });
  pair_.on_met(std::move(wire), transport, theirs);
}

}  // namespace yonder::soft
