#include "soft/setup/switchboard.hpp"

#include "base/errors.hpp"
#include "soft/setup/listener.hpp"
#include "soft/setup/meeting.hpp"

namespace yonder::soft {

Exchange::Exchange(Reactor& reactor, const SocketAddress& listening, std::optional<Transport> only)
    : address(listening), transport(only) {
  SocketAddress bound = listening;
  for (const Transport wire : {Transport::iwarp, Transport::shm}) {
    if (only && only != wire) continue;
    Door door = protocol_of(wire).listen(bound);
    port = bound.port = door.address.port;
    acceptors_.push_back(create_acceptor(reactor, protocol_of(wire), std::move(door), {},
                                         [this](const std::shared_ptr<Request>& request) { on_request(request); }));
  }
  require_usable_port(port);
}

void Exchange::on_request(const std::shared_ptr<Request>& request) {
  const std::optional<Introduction> theirs = Introduction::decode(request->private_data);
  if (!theirs) return request->reject(as_bytes("this port is for queue pairs that are connected by hand"));
  Meeting* meeting = port_of(theirs->to) == port ? slots[slot_of(theirs->to)] : nullptr;
  if (meeting == nullptr) return request->reject(as_bytes("no queue pair there has that number"));
  meeting->on_request({request, *theirs});
}

std::uint32_t Switchboard::find_number() {
  // Numbers 0 and 1 have a meaning of their own on InfiniBand.
  constexpr std::uint32_t first = 2;
  constexpr std::uint32_t count = number_at(lowest_port, 0) - first;
  for (std::uint32_t tried = 0; tried < count; ++tried) {
    latest_ = (latest_ + 1) % count;
    if (is_free(first + latest_)) return first + latest_;
  }
  throw make_error(Errc::limit_reached, "an engine has at most {} soft queue pairs with links", count);
}

std::optional<std::uint32_t> Switchboard::find_number_in(Exchange& exchange) const noexcept {
  for (std::uint32_t tried = 0; tried < last_slot; ++tried) {
    exchange.latest_slot = exchange.latest_slot % last_slot + 1;
    if (const std::uint32_t number = number_at(exchange.port, exchange.latest_slot); is_free(number)) return number;
  }
  return {};
}

Switchboard::Place Switchboard::find_place(Reactor& reactor, const SocketAddress& listening,
                                           std::optional<Transport> only) {
  std::erase_if(exchanges_, [](const auto& exchange) { return exchange.expired(); });
  for (auto known = exchanges_.rbegin(); known != exchanges_.rend(); ++known) {
    const std::shared_ptr<Exchange> exchange = known->lock();
    if (exchange->address != listening || exchange->transport != only) continue;
    if (const auto number = find_number_in(*exchange)) return {exchange, *number};
  }
  for (int attempt = 0; attempt < port_attempts; ++attempt) {
    try {
      const auto exchange = std::make_shared<Exchange>(reactor, listening, only);
      exchanges_.push_back(exchange);
      if (const auto number = find_number_in(*exchange)) return {exchange, *number};
    } catch (const Error& error) {
      // A port that is free for TCP may have a listener on shm.
      if (error.code() != Errc::address_in_use) throw;
    }
  }
  throw no_free_port();
}

}  // namespace yonder::soft
