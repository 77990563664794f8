#include "verbs/identifier.hpp"

#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "verbs/addressing.hpp"
#include "verbs/failure.hpp"

namespace yonder::verbs {
namespace {

constexpr std::string_view manager = "the RDMA connection manager";

rdma_event_channel* create_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  if (channel == nullptr) throw call_error("rdma_create_event_channel", manager);
  // librdmacm opens each device once, for good. Better now than in the middle of some later connect.
  static std::once_flag opened;
  std::call_once(opened, [] { Handle<ibv_context*, rdma_free_devices>(rdma_get_devices(nullptr)).reset(); });
  return channel;
}

}  // namespace

EventChannel::EventChannel() : native_(create_channel()), descriptor_(native_->fd) {}

std::optional<ManagerEvent> EventChannel::next() const noexcept {
  rdma_cm_event* native = nullptr;
  if (rdma_get_cm_event(get(), &native) != 0) return {};
  log::write(log::Area::verbs, log::Level::debug, "{}, status {}", rdma_event_str(native->event), native->status);
  const bool request = native->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  const rdma_conn_param& peer = native->param.conn;
  ManagerEvent event;
  event.client = static_cast<Client*>((request ? native->listen_id : native->id)->context);
  event.type = native->event;
  event.status = native->status;
  if (native->id->verbs != nullptr) event.device = native->id->verbs->device;
  if (request) event.request.reset(native->id);
  event.reads_out = peer.initiator_depth;
  event.reads_in = peer.responder_resources;
  if (native->event == RDMA_CM_EVENT_MULTICAST_JOIN) {
    const rdma_ud_param& group = native->param.ud;
    event.group = {group.ah_attr.dlid, gid_from(group.ah_attr.grh.dgid), rdma::multicast_number};
    event.queue_key = group.qkey;
  } else if (peer.private_data != nullptr) {
    event.private_size = peer.private_data_len;
    std::memcpy(event.private_bytes.data(), peer.private_data, event.private_size);
  }
  rdma_ack_cm_event(native);
  return event;
}

Identifier::Identifier(std::shared_ptr<EventChannel> channel, Client* client, rdma_port_space space)
    : channel_(std::move(channel)) {
  rdma_cm_id* native = nullptr;
  if (rdma_create_id(channel_->get(), &native, client, space) != 0) throw call_error("rdma_create_id", manager);
  native_.reset(native);
}

Identifier::Identifier(std::shared_ptr<EventChannel> channel, Handle<rdma_cm_id, rdma_destroy_id> request) noexcept
    : channel_(std::move(channel)), native_(std::move(request)) {
  report_to(nullptr);
}

void Identifier::move_to(const std::shared_ptr<EventChannel>& channel) {
  if (channel == channel_) return;
  if (rdma_migrate_id(get(), channel->get()) != 0) throw call_error("rdma_migrate_id", device_name());
  channel_ = channel;
}

int Identifier::bind(const SocketAddress& address) const noexcept {
  return rdma_bind_addr(get(), NativeAddress(address).get()) == 0 ? 0 : errno;
}

void Identifier::set_traffic_class(const Tuning& tuning) const {
  if (!tuning.traffic_class) return;
  std::uint8_t value = *tuning.traffic_class;
  if (rdma_set_option(get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, sizeof(value)) != 0) {
    throw call_error("rdma_set_option for the traffic class", device_name());
  }
}

std::shared_ptr<Device> Identifier::device() const {
  return native_->verbs == nullptr ? nullptr : open_device(native_->verbs->device);
}

std::string_view Identifier::device_name() const noexcept {
  return native_->verbs == nullptr ? manager : ibv_get_device_name(native_->verbs->device);
}

SocketAddress Identifier::local_address() const noexcept { return from_native(rdma_get_local_addr(get())); }

SocketAddress Identifier::peer_address() const noexcept { return from_native(rdma_get_peer_addr(get())); }

}  // namespace yonder::verbs
