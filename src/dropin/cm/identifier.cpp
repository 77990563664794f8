// Identifiers, event channels and events.
#include "dropin/cm/identifier.hpp"

#include <fcntl.h>

#include "base/socket_address.hpp"

namespace yonder::dropin {
namespace {

EventChannel& create_event_channel() { return Runtime::get().add(std::make_unique<EventChannel>(), nullptr); }

void acknowledge(rdma_cm_event* theirs) noexcept {
  const std::unique_ptr<ManagerEvent> event(static_cast<ManagerEvent*>(theirs));
  if (event) Runtime::get().acknowledge(event->holder(), 1);
}

/// A request's identifier takes after the listener as that is now, not as it was when the request came.
void hand_over(Identifier& listener, Identifier& child) {
  --listener.waiting_requests;
  child.context = listener.context;
  child.move_to_channel(listener.synchronous ? nullptr : listener.channel);
}

/// After a disconnect, another thread may have seen the channel readable, as rping's does. If its event were
/// withdrawn now, it would block for good. That is far likelier here than on a NIC, where it takes a round trip.
void let_reader_take_events(Identifier& id) {
  ManagerEvents& events = *id.events;
  const auto taken = [&] { return !events.has([&](const auto& each) { return each->id == &id; }); };
  if (!id.end_waits_until || events.reader == std::thread::id() || events.reader == std::this_thread::get_id() ||
      taken() || id.synchronous || (fcntl(events.descriptor(), F_GETFL) & O_NONBLOCK) != 0) {
    return;
  }
  if (!Runtime::get().await_acknowledgements(std::chrono::milliseconds(500), taken)) events.reader = {};
}

}  // namespace

Domain& default_domain() {
  Object*& domain = Runtime::get().manager_domain;
  if (domain == nullptr) {
    Context& context = open_context();
    domain = &create_domain(context);
    context.users = domain->users = 1;
  }
  return static_cast<Domain&>(*domain);
}

Identifier::Identifier(void* user, rdma_port_space space) : PaddedIdentifier{} {
  context = user;
  ps = space;
  qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

Identifier::~Identifier() {
  if (watched == nullptr) return;
  watched->watcher = nullptr;
  if (watched->managed) watched->pair.disconnect();
}

void Identifier::withdraw_events() {
  if (!events) return;
  for (const auto& unseen : events->take_out([&](const auto& each) { return &each->holder() == this; })) {
    if (unseen->listen_id != nullptr) Runtime::get().destroy(ours(unseen->id));
  }
  if (std::exchange(synchronous, false)) Runtime::get().destroy(ours(channel));
}

void Identifier::move_to_channel(rdma_event_channel* wanted) {
  EventChannel& next = wanted == nullptr ? create_event_channel() : ours(wanted);
  if (events) {
    for (auto& unseen : events->take_out([&](const auto& each) { return &each->holder() == this; })) {
      next.events->push(std::move(unseen));
    }
  }
  if (synchronous) Runtime::get().destroy(ours(channel));
  synchronous = wanted == nullptr;
  channel = &next;
  events = next.events;
}

std::unique_ptr<ManagerEvent> Identifier::make_event(Identifier& about, rdma_cm_event_type type, int status,
                                                     Bytes data) {
  auto made = std::make_unique<ManagerEvent>();
  made->id = &about;
  made->event = type;
  made->status = status;
  data = data.first(std::min<std::size_t>(data.size(), UINT8_MAX));
  std::ranges::copy(data, made->data.begin());
  // The parameters of datagrams start with the same two fields.
  rdma_conn_param& parameters = made->param.conn;
  parameters.private_data = data.empty() ? nullptr : made->data.data();
  parameters.private_data_len = static_cast<std::uint8_t>(data.size());
  if (!about.carries_datagrams()) {
    parameters.responder_resources = parameters.initiator_depth =
        static_cast<std::uint8_t>(Runtime::get().device.attributes().limits.reads_in_flight);
  }
  return made;
}

void Identifier::bind_to_device() {
  if (verbs != nullptr) return;
  pd = &default_domain();
  verbs = pd->context;
  port_num = the_port;
}

void Identifier::set_addresses(const SocketAddress& local, const std::optional<SocketAddress>& remote) {
  rdma_ib_addr& gids = route.addr.addr.ibaddr;
  route.addr.src_storage = NativeAddress(local).storage;
  gids.sgid = to_verbs(rdma::Gid::of(local));
  gids.pkey = the_partition_key;
  if (!remote) return;
  bind_to_device();
  route.addr.dst_storage = NativeAddress(*remote).storage;
  gids.dgid = to_verbs(rdma::Gid::of(*remote));
  path.sgid = gids.sgid;
  path.dgid = gids.dgid;
  path.pkey = gids.pkey;
  path.mtu = IBV_MTU_4096;
  path.hop_limit = rdma::Path().hop_limit;
  path.reversible = path.numb_path = 1;
}

int await_outcome(Identifier& id) {
  if (!id.synchronous) return 0;
  rdma_ack_cm_event(std::exchange(id.event, nullptr));
  if (rdma_get_cm_event(id.channel, &id.event) != 0) return -1;
  if (id.event->status == 0) return 0;
  errno = id.event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(id.event->status);
  return -1;
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  return or_null([] { return &create_event_channel(); });
}

void rdma_destroy_event_channel(rdma_event_channel* channel) { destroy(ours(channel)); }

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** out, void* user, rdma_port_space space) {
  return or_minus_one([&] {
    require(space == RDMA_PS_TCP || space == RDMA_PS_UDP || space == RDMA_PS_IB || space == RDMA_PS_IPOIB,
            "no such port space");
    auto id = std::make_unique<Identifier>(user, space);
    id->move_to_channel(channel);
    *out = &Runtime::get().add(std::move(id), nullptr);
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  return or_minus_one([&] {
    acknowledge(std::exchange(id->event, nullptr));
    let_reader_take_events(ours(id));
    Pair* const stand_in = ours(id).stand_in;
    Runtime::get().destroy(ours(id));
    if (stand_in == nullptr) return;
    Completions& completions = ours(stand_in->qp_base.send_cq);
    Runtime::get().destroy(*stand_in);
    Runtime::get().destroy(completions);
  });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return or_minus_one([&] {
    require(channel != nullptr || !ours(id).synchronous, "the identifier is synchronous already");
    acknowledge(std::exchange(id->event, nullptr));
    ours(id).move_to_channel(channel);
    Runtime::get().await_acknowledgements(ours(id));
  });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** out) {
  auto* holder = static_cast<EventChannel*>(channel);
  return await_event(holder, [&] {
    std::optional<std::unique_ptr<ManagerEvent>> next = holder->events->pop();
    if (!next) return false;
    ManagerEvent& event = **next;
    if (event.listen_id != nullptr) hand_over(ours(event.listen_id), ours(event.id));
    ++event.holder().unacknowledged;
    *out = next->release();
    return true;
  });
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event != nullptr) return or_minus_one([&] { acknowledge(event); });
  errno = EINVAL;
  return -1;
}

ibv_context** rdma_get_devices(int* count) {
  ibv_context** list = or_null([] { return new ibv_context*[2]{default_domain().context, nullptr}; });
  if (count != nullptr) *count = list == nullptr ? 0 : 1;
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

/// Ports can always be reused. The type of service and the time-out are only shown by ibv_query_qp.
int rdma_set_option(rdma_cm_id* theirs, int level, int name, void* value, std::size_t size) {
  return or_minus_one([&] {
    Identifier& id = ours(theirs);
    const auto given = [&]<class Value>(Value read) {
      require(value != nullptr && size == sizeof(read), "the option's value has the wrong size");
      std::memcpy(&read, value, size);
      return read;
    };
    switch (level == RDMA_OPTION_ID ? name : -1) {
      case RDMA_OPTION_ID_REUSEADDR: break;
      case RDMA_OPTION_ID_AFONLY: set_ipv6_only(id, given(int{}) != 0); break;
      case RDMA_OPTION_ID_TOS: id.type_of_service = given(std::uint8_t{}); break;
      case RDMA_OPTION_ID_ACK_TIMEOUT: id.ack_timeout = given(std::uint8_t{}) % 32; break;
      default: fail_as_unsupported("RDMA_OPTION_IB_PATH, or an unknown option,");
    }
  });
}

/// No message can overtake the end of a handshake, so there is nothing to catch up on.
int rdma_notify(rdma_cm_id* /*id*/, ibv_event_type event) {
  return or_minus_one([&] { require(event == IBV_EVENT_COMM_EST, "no such notification"); });
}

}  // extern "C"
}  // namespace yonder::dropin
