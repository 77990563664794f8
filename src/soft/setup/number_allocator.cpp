#include "soft/setup/number_allocator.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/setup/listener.hpp"
#include "soft/setup/manual_connector.hpp"

namespace yonder::soft {

SharedPort::SharedPort(Reactor& reactor, const SocketAddress& listening, std::optional<Transport> only,
                       SharedKeys its_keys)
    : address(listening), transport(only), keys(std::move(its_keys)) {
  SocketAddress bound = listening;
  for (const Transport wire : {Transport::iwarp, Transport::shm}) {
    if (only && only != wire) continue;
    ListeningSocket socket;
    try {
      socket = protocol_of(wire).listen(bound, {}, keys);
    } catch (const Error& error) {
      if (only || wire != Transport::shm || !forbids_shared_memory(error)) throw;
      log::write(log::Area::connection, log::Level::warn, "not listening on shm: {}", error.what());
      continue;
    }
    port = bound.port = socket.address.port;
    acceptors_.push_back(create_acceptor(reactor, protocol_of(wire), std::move(socket), {},
                                         [this](const std::shared_ptr<Request>& request) { on_request(request); }));
  }
  require_usable_port(port);
}

void SharedPort::on_request(const std::shared_ptr<Request>& request) {
  const std::optional<ManualHello> theirs = ManualHello::decode(request->private_data);
  if (!theirs) return request->reject(as_bytes("this port is for queue pairs that are connected by hand"));
  ManualConnector* connector = port_of(theirs->to) == port ? slots[slot_of(theirs->to)] : nullptr;
  if (connector == nullptr) return request->reject(as_bytes("no queue pair there has that number"));
  connector->on_request({request, *theirs});
}

std::uint32_t NumberAllocator::find_number() {
  // Numbers 0 and 1 have a meaning of their own on InfiniBand.
  constexpr std::uint32_t first = 2;
  constexpr std::uint32_t count = number_at(lowest_port, 0) - first;
  for (std::uint32_t tried = 0; tried < count; ++tried) {
    latest_ = (latest_ + 1) % count;
    if (is_free(first + latest_)) return first + latest_;
  }
  throw make_error(Errc::limit_reached, "an engine has at most {} soft queue pairs with links", count);
}

std::optional<std::uint32_t> NumberAllocator::find_number_in(SharedPort& shared) const noexcept {
  for (std::uint32_t tried = 0; tried < last_slot; ++tried) {
    shared.latest_slot = shared.latest_slot % last_slot + 1;
    if (const std::uint32_t number = number_at(shared.port, shared.latest_slot); is_free(number)) return number;
  }
  return {};
}

NumberAllocator::Slot NumberAllocator::find_slot(Reactor& reactor, const SocketAddress& listening,
                                                 std::optional<Transport> only, const SharedKeys& keys) {
  std::erase_if(ports_, [](const auto& shared) { return shared.expired(); });
  for (auto known = ports_.rbegin(); known != ports_.rend(); ++known) {
    const std::shared_ptr<SharedPort> shared = known->lock();
    const bool same_keys = shared->keys && keys ? *shared->keys == *keys : shared->keys == keys;
    if (shared->address != listening || shared->transport != only || !same_keys) continue;
    if (const auto number = find_number_in(*shared)) return {shared, *number};
  }
  for (int attempt = 0; attempt < port_attempts; ++attempt) {
    try {
      const auto shared = std::make_shared<SharedPort>(reactor, listening, only, keys);
      ports_.push_back(shared);
      if (const auto number = find_number_in(*shared)) return {shared, *number};
    } catch (const Error& error) {
      // A port that is free for TCP may have a listener on shm.
      if (error.code() != Errc::address_in_use) throw;
    }
  }
  throw no_free_port();
}

}  // namespace yonder::soft
