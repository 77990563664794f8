// Connect, accept, reject and disconnect.
#include "base/errors.hpp"
#include "dropin/cm/identifier.hpp"
#include "rdma/soft_extras.hpp"

namespace yonder::dropin {
namespace {

// InfiniBand's reasons for a reject, which are the status of its event.
constexpr int no_such_service = 8;
constexpr int rejected_by_program = 28;
/// Programs, perftest among them, count on resolving a route to take longer than the server needs to listen.
constexpr std::chrono::seconds listener_wait{1};
/// With a NIC, the end of a connection takes far longer to arrive than the completion of the last message. Programs
/// count on that: libfabric frees on the event what the completion refers to. Others wait for the event and never
/// poll.
constexpr std::chrono::milliseconds longest_wait_for_polling{500};

Bytes private_data_of(const void* data, std::size_t size) noexcept {
  return {static_cast<const std::byte*>(data), data == nullptr ? 0 : size};
}

Bytes private_data_of(const rdma_conn_param* parameters) noexcept {
  return parameters == nullptr ? Bytes() : private_data_of(parameters->private_data, parameters->private_data_len);
}

Pair& pair_of(const Identifier& id, const rdma_conn_param* parameters) {
  if (id.qp != nullptr) return ours(id.qp);
  const auto& pairs = Runtime::get().pairs;
  const auto found = parameters == nullptr ? pairs.end() : pairs.find(parameters->qp_num);
  if (found == pairs.end()) fail(EINVAL, "the identifier has no queue pair, and qp_num is not that of one");
  return static_cast<Pair&>(*found->second);
}

/// UCX names a datagram queue pair, only to have a number, and uses the connection for its private data and events.
Pair& carrier_for(Identifier& id, const rdma_conn_param* parameters) {
  Pair& named = pair_of(id, parameters);
  if (id.qp != nullptr || named.qp_base.qp_type == IBV_QPT_RC) return named;
  if (id.stand_in != nullptr) return *id.stand_in;
  Domain& domain = default_domain();
  Completions& completions = create_completions(*domain.owner, {2, nullptr, nullptr, 0, 0, 0, 0, nullptr});
  ibv_qp_init_attr_ex wanted = extended(
      {nullptr, completions.plain(), completions.plain(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0}, &domain);
  try {
    return *(id.stand_in = &create_pair(wanted));
  } catch (...) {
    Runtime::get().destroy(completions);
    throw;
  }
}

void give_link(Identifier& id, Pair& pair, rdma::Link&& link) {
  require(pair.watcher == nullptr || pair.watcher == &id, "the queue pair belongs to another identifier");
  pair.pair.take_link(std::move(link));
  rdma::insist_on_disconnects(pair.pair);
  pair.managed = true;
  id.watch(pair);
  id.state = Identifier::State::connecting;
}

/// What a NIC's connection manager leaves in a queue pair that it has connected.
void note_connection(const Identifier& id, Pair& pair) {
  int ignored = 0;
  pair.attributes = attributes_for(id, pair.qp_base.state = IBV_QPS_RTS, ignored);
}

void note_transport(Pair& pair) noexcept {
  pair.acts_as_iwarp.store(pair.pair.transport() == Transport::iwarp, std::memory_order_relaxed);
}

void report_failed_connect(Identifier& id, const Error& error, Bytes data) {
  switch (code_of(error)) {
    case Errc::rejected: return id.report(RDMA_CM_EVENT_REJECTED, rejected_by_program, data);
    case Errc::refused: return id.report(RDMA_CM_EVENT_REJECTED, no_such_service);
    case Errc::timed_out:
    case Errc::unreachable: return id.report(RDMA_CM_EVENT_UNREACHABLE, -errno_of(error));
    default: return id.report(RDMA_CM_EVENT_CONNECT_ERROR, -errno_of(error));
  }
}

}  // namespace

ibv_qp_attr attributes_for(const Identifier& id, ibv_qp_state state, int& mask) {
  const bool datagrams = id.carries_datagrams();
  ibv_qp_attr all{};
  all.qp_state = state;
  all.port_num = the_port;
  if (datagrams) {
    all.qkey = RDMA_UDP_QKEY;
  } else {
    all.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    all.ah_attr = route_to(gid_from(id.route.addr.addr.ibaddr.dgid));
    all.path_mtu = IBV_MTU_4096;
    all.dest_qp_num = Pair::managed_peer;
    all.max_rd_atomic = all.max_dest_rd_atomic =
        static_cast<std::uint8_t>(Runtime::get().device.attributes().limits.reads_in_flight);
    all.retry_cnt = all.rnr_retry = 7;
    all.timeout = id.ack_timeout;
    all.ah_attr.grh.traffic_class = id.type_of_service;
  }
  mask = IBV_QP_STATE | required_attributes(datagrams ? IBV_QPT_UD : IBV_QPT_RC, state);
  return all;
}

rdma::Link link_to_peer(const Identifier& id) {
  Runtime& runtime = Runtime::get();
  const Transport first = runtime.transport.value_or(Transport::shm);
  const bool shm_only = runtime.transport == Transport::shm;
  return {runtime.engine,
          first,
          to_wire(address_from(&id.route.addr.dst_addr)),
          0,
          {.source = shm_only || !id.source ? std::nullopt : std::optional(to_wire(*id.source)),
           .falls_back = !runtime.transport,
           .listener_wait = listener_wait,
           .key_file = runtime.key_file}};
}

void Identifier::watch(Pair& pair) noexcept {
  watched = &pair;
  pair.watcher = this;
}

void Identifier::on_event(rdma::Event& news) {
  news.type == rdma::EventType::connect_request ? offer(news) : take_answer(*this, news);
}

void Identifier::on_pair_event(rdma::Event& news) {
  if (leaving || carries_datagrams() || (state != State::connecting && state != State::connected)) return;
  if (news.type == rdma::EventType::disconnected) {
    if (!end_waits_until) end_waits_until = Clock::now() + longest_wait_for_polling;
    if (!try_again()) Runtime::get().postpone(*this);
    return;
  }
  state = news.type == rdma::EventType::established ? State::connected : State::ended;
  if (news.error) return report_failed_connect(*this, *news.error, news.private_data);
  note_transport(*watched);
  if (!incoming && !source) set_addresses(from_wire(watched->pair.local_address()));
  // A client that moves its queue pair itself does so now, and then calls rdma_establish.
  if (qp == nullptr && !incoming) return report(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, news.private_data);
  if (qp != nullptr) note_connection(*this, *watched);
  report(RDMA_CM_EVENT_ESTABLISHED, 0, news.private_data);
}

bool Identifier::try_again() {
  if (state == State::ended) return true;
  if (Clock::now() < *end_waits_until && rdma::has_unpolled_success(watched->pair)) return false;
  state = State::ended;
  report(RDMA_CM_EVENT_DISCONNECTED);
  return true;
}

void Identifier::on_pair_destroyed() noexcept {
  qp = nullptr;
  watched = nullptr;
  if (leaving || carries_datagrams() || (state != State::connecting && state != State::connected)) return;
  try {
    std::exchange(state, State::ended) == State::connected ? report(RDMA_CM_EVENT_DISCONNECTED)
                                                           : report(RDMA_CM_EVENT_CONNECT_ERROR, -ECONNABORTED);
  } catch (...) {
    report_failure();
  }
}

extern "C" {

int rdma_connect(rdma_cm_id* theirs, rdma_conn_param* parameters) {
  Identifier& id = ours(theirs);
  const Bytes data = private_data_of(parameters);
  const auto start = [&] {
    require(id.state == Identifier::State::route_resolved, "rdma_connect needs a resolved route");
    if (id.carries_datagrams()) return inquire(id, data);
    require(data.size() <= rdma::max_connect_data, "a request has at most 56 bytes of private data");
    Pair& pair = carrier_for(id, parameters);
    give_link(id, pair, link_to_peer(id));
    pair.pair.connect({.private_data = data});
  };
  return or_errno(start) != 0 ? -1 : await_outcome(id);
}

int rdma_establish(rdma_cm_id* id) {
  return or_minus_one([&] {
    require(id->qp == nullptr && ours(id).state >= Identifier::State::connected,
            "rdma_establish follows RDMA_CM_EVENT_CONNECT_RESPONSE");
  });
}

int rdma_accept(rdma_cm_id* theirs, rdma_conn_param* parameters) {
  Identifier& id = ours(theirs);
  const Bytes data = private_data_of(parameters);
  const auto accept = [&] {
    require(id.state == Identifier::State::requested, "the identifier has no request to accept");
    if (id.carries_datagrams()) return answer_inquiry(id, pair_of(id, parameters).qp_base.qp_num, data);
    require(data.size() <= rdma::max_accept_data, "an accept has at most 196 bytes of private data");
    Pair& pair = carrier_for(id, parameters);
    give_link(id, pair, std::move(*id.request));
    note_transport(pair);
    pair.pair.accept({.private_data = data});
    if (id.qp != nullptr) note_connection(id, pair);
  };
  if (or_errno(accept) != 0) return -1;
  return id.carries_datagrams() ? 0 : await_outcome(id);
}

int rdma_reject(rdma_cm_id* theirs, const void* bytes, std::uint8_t size) {
  return or_minus_one([&] {
    Identifier& id = ours(theirs);
    const Bytes data = private_data_of(bytes, size);
    require(id.state == Identifier::State::requested, "the identifier has no request to reject");
    if (id.carries_datagrams()) return answer_inquiry(id, {}, data);
    require(data.size() <= rdma::max_reject_data, "a reject has at most 148 bytes of private data");
    id.request->reject(data);
    id.state = Identifier::State::ended;
  });
}

int rdma_disconnect(rdma_cm_id* theirs) {
  Identifier& id = ours(theirs);
  bool event_is_due = false;
  const auto disconnect = [&] {
    require(!id.carries_datagrams() && id.state >= Identifier::State::connecting, "there is no connection");
    id.end_waits_until = Clock::now();
    if (id.watched != nullptr) id.watched->pair.disconnect();
    // A synchronous identifier's channel is its own. The end may have been taken from there already.
    event_is_due = id.state != Identifier::State::ended || !id.events->empty();
  };
  if (or_errno(disconnect) != 0) return -1;
  return event_is_due ? await_outcome(id) : 0;
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  return or_minus_one([&] {
    const ibv_qp_state state = attributes->qp_state;
    require(id->verbs != nullptr && state >= IBV_QPS_INIT && state <= IBV_QPS_RTS,
            "it needs an identifier with a device, and the state INIT, RTR or RTS");
    *attributes = attributes_for(ours(id), state, *mask);
  });
}

}  // extern "C"
}  // namespace yonder::dropin
