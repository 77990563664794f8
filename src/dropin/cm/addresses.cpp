// Binding, listening and resolving.
#include <netdb.h>

#include <algorithm>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "dropin/cm/identifier.hpp"
#include "rdma/soft_extras.hpp"

namespace yonder::dropin {
namespace {

using Stage = Identifier::State;

/// A program's own backlog is not used: on a NIC, requests beyond it are repeated until there is room.
constexpr std::uint32_t most_waiting_requests = 1024;

/// The listeners hold the port from here on. If the identifier turns out to be a client, they go again.
void bind_address(Identifier& id, SocketAddress address) {
  require(id.state == Stage::idle, "the identifier is bound already");
  Runtime& runtime = Runtime::get();
  const SocketAddress wanted = address;
  if (id.ipv6_only && address.ipv6 && address.is_wildcard()) address.scope = scope_without_ipv4;
  address = to_wire(address);
  std::vector<rdma::Listener> listeners;
  // TCP is the one to choose a port. Otherwise it comes last, so that no client that could have shm finds only TCP.
  std::array order{Transport::shm, Transport::iwarp};
  if (address.port == 0) std::ranges::reverse(order);
  for (const Transport transport : order) {
    if (runtime.transport && runtime.transport != transport) continue;
    const rdma::ListenOptions options{
        .backlog = most_waiting_requests, .max_handshakes = most_waiting_requests, .key_file = runtime.key_file};
    try {
      address.port = listeners.emplace_back(runtime.engine, transport, address, id.tag(), options).address().port;
    } catch (const Error& error) {
      if (runtime.transport || transport != Transport::shm || !forbids_shared_memory(error)) throw;
      log_failure("not listening on shm", error);
    }
  }
  address = from_wire(address);
  address.scope = wanted.scope;
  id.set_addresses(address);
  // Linux gives a loopback address no device. libfabric probes for that with port 0, and would otherwise offer its
  // peers 127.0.0.1.
  if (!wanted.is_wildcard() && !(is_loopback(wanted) && wanted.port == 0)) id.bind_to_device();
  if (!wanted.is_wildcard() || wanted.port != 0) id.source = address;
  id.listeners = std::move(listeners);
  id.state = Stage::bound;
}

/// The address that the kernel would send from. Connecting a UDP socket sends nothing.
SocketAddress source_towards(const SocketAddress& peer) {
  const Descriptor probe(socket(peer.ipv6 ? AF_INET6 : AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "no socket");
  NativeAddress remote(peer);
  NativeAddress local;
  if (connect(probe.get(), remote.get(), remote.length) != 0 ||
      getsockname(probe.get(), local.get(), &local.length) != 0) {
    throw system_error("no route to the peer");
  }
  SocketAddress source = from_native(local.get());
  source.port = 0;
  return source;
}

void resolve_address(Identifier& id, const sockaddr* from, const sockaddr* to) {
  SocketAddress peer = address_from(to);
  if (peer.is_wildcard()) peer.ip = source_towards(peer).ip;  // The kernel takes it for loopback.
  if (id.state == Stage::idle && from != nullptr && from->sa_family != AF_UNSPEC) {
    bind_address(id, address_from(from));
  }
  require(id.state <= Stage::bound, "the identifier listens, or has a peer already");
  id.listeners.clear();
  id.early_requests.clear();
  SocketAddress local = id.source.value_or(SocketAddress());
  try {
    if (local.is_wildcard()) local = source_towards(peer);
  } catch (const Error& error) {
    return id.report(RDMA_CM_EVENT_ADDR_ERROR, -errno_of(error));
  }
  if (id.source) {
    local.port = id.source->port;
    id.source = local;
  }
  id.set_addresses(local, peer);
  id.state = Stage::address_resolved;
  id.report(RDMA_CM_EVENT_ADDR_RESOLVED);
}

/// Ports go round from 65,535 to 1, and 0 stays what it is.
SocketAddress shifted(SocketAddress address, int by) noexcept {
  constexpr int ports = 65'535;
  if (address.port != 0) address.port = static_cast<std::uint16_t>((address.port - 1 + ports + by) % ports + 1);
  return address;
}

/// An entry with room for its addresses.
struct AddressEntry : rdma_addrinfo {
  sockaddr_storage source{};
  sockaddr_storage destination{};

  void set(bool local, const sockaddr* address, socklen_t length) noexcept {
    if (address == nullptr || length == 0 || length > sizeof(source)) return;
    void* copy = std::memcpy(local ? &source : &destination, address, length);
    (local ? ai_src_addr : ai_dst_addr) = static_cast<sockaddr*>(copy);
    (local ? ai_src_len : ai_dst_len) = length;
    ai_family = address->sa_family;
  }
};

}  // namespace

SocketAddress address_from(const sockaddr* address) {
  require(address != nullptr, "an address is missing");
  if (address->sa_family == AF_IB) fail_as_unsupported("AF_IB");
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6)
    fail(EAFNOSUPPORT, "it is not an IP address");
  return from_native(address);
}

SocketAddress to_wire(SocketAddress address) { return shifted(address, Runtime::get().port_offset); }
SocketAddress from_wire(SocketAddress address) { return shifted(address, -Runtime::get().port_offset); }

void set_ipv6_only(Identifier& id, bool only) {
  require(id.state <= Stage::bound, "the identifier listens, or has a peer already");
  if (std::exchange(id.ipv6_only, only) == only || id.state == Stage::idle) return;
  id.listeners.clear();
  id.state = Stage::idle;
  bind_address(id, address_from(&id.route.addr.src_addr));
}

void Identifier::offer(rdma::Event& news) {
  const std::optional<Bytes> data =
      carries_datagrams() ? read_inquiry(news.private_data) : Bytes(news.private_data);
  // Letting go of a request rejects it.
  if (!data || waiting_requests + early_requests.size() >= most_waiting_requests) return;
  if (state == Stage::bound) return early_requests.push_back(std::move(news));
  auto child = std::make_unique<Identifier>(nullptr, ps);
  child->qp_type = qp_type;
  child->set_addresses(from_wire(rdma::local_address_of(*news.request)), from_wire(news.request->peer_address()));
  child->ack_timeout = ack_timeout;
  child->type_of_service = type_of_service;
  child->route.path_rec = &child->path;
  child->route.num_paths = 1;
  child->request = std::move(news.request);
  child->incoming = true;
  child->state = Stage::requested;
  auto offered = make_event(*child, RDMA_CM_EVENT_CONNECT_REQUEST, 0, *data);
  offered->listen_id = this;
  Runtime::get().add(std::move(child), nullptr);
  events->push(std::move(offered));
  ++waiting_requests;
}

extern "C" {

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  return or_minus_one([&] { bind_address(ours(id), address_from(address)); });
}

int rdma_listen(rdma_cm_id* theirs, int /*backlog*/) {
  return or_minus_one([&] {
    Identifier& id = ours(theirs);
    if (id.state == Stage::idle) bind_address(id, {});
    require(!id.listeners.empty(), "the identifier has been used to reach a peer");
    if (id.source && !id.source->is_wildcard()) id.bind_to_device();
    id.state = Stage::listening;
    for (rdma::Event& request : std::exchange(id.early_requests, {})) id.offer(request);
  });
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* from, sockaddr* to, int /*timeout*/) {
  return or_errno([&] { resolve_address(ours(id), from, to); }) != 0 ? -1 : await_outcome(ours(id));
}

int rdma_resolve_route(rdma_cm_id* theirs, int /*timeout*/) {
  Identifier& id = ours(theirs);
  const auto resolve = [&] {
    require(id.state == Stage::address_resolved, "a route needs a resolved address");
    id.report(RDMA_CM_EVENT_ROUTE_RESOLVED);
    id.route.path_rec = &id.path;
    id.route.num_paths = 1;
    id.state = Stage::route_resolved;
  };
  return or_errno(resolve) != 0 ? -1 : await_outcome(id);
}

// The port lies at the same place in both kinds of address.
__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints, rdma_addrinfo** out) {
  if (node == nullptr && service == nullptr && hints == nullptr) {
    errno = EINVAL;
    return -1;
  }
  const rdma_addrinfo wanted = hints == nullptr ? rdma_addrinfo{} : *hints;
  if (wanted.ai_family == AF_IB) {
    unsupported("AF_IB");
    return -1;
  }
  std::unique_ptr<AddressEntry> entry(new (std::nothrow) AddressEntry{});
  if (!entry) return EAI_MEMORY;
  const bool passive = (wanted.ai_flags & RAI_PASSIVE) != 0;
  const bool datagrams = wanted.ai_qp_type == IBV_QPT_UD || wanted.ai_port_space == RDMA_PS_UDP ||
                         wanted.ai_port_space == RDMA_PS_IPOIB;
  const auto or_else = [](int value, int usual) { return value != 0 ? value : usual; };
  entry->ai_flags = wanted.ai_flags;
  entry->ai_qp_type = or_else(wanted.ai_qp_type, datagrams ? IBV_QPT_UD : IBV_QPT_RC);
  entry->ai_port_space = or_else(wanted.ai_port_space, datagrams ? RDMA_PS_UDP : RDMA_PS_TCP);
  entry->set(true, wanted.ai_src_addr, wanted.ai_src_len);
  entry->set(false, wanted.ai_dst_addr, wanted.ai_dst_len);
  if (node != nullptr || service != nullptr) {
    addrinfo query{};
    query.ai_flags = (passive ? AI_PASSIVE : 0) | ((wanted.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
    query.ai_family = wanted.ai_family;
    query.ai_socktype = datagrams ? SOCK_DGRAM : SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int error = getaddrinfo(node, service, &query, &found); error != 0) return error;
    entry->set(passive, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  *out = entry.release();
  return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo* entry) { delete static_cast<AddressEntry*>(entry); }

}  // extern "C"
}  // namespace yonder::dropin
