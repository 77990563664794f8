// The device, its port and its asynchronous events.
#include <net/if.h>

#include <algorithm>
#include <climits>

#include "dropin/objects.hpp"
#include "dropin/system/rdma_core.hpp"

#undef ibv_query_port

namespace yonder::dropin {
namespace {

/// A locally administered EUI-64 that spells the name.
constexpr std::uint64_t device_guid = 0x0200'796f'6e64'6572;

}  // namespace

ibv_device* the_device() noexcept {
  // Vendors' libraries tell their own devices by a pointer that follows the public part.
  static struct {
    ibv_device device{{}, IBV_NODE_CA, IBV_TRANSPORT_IB, "yonder0", "uverbs0", "", "/sys/class/infiniband/yonder0"};
    std::array<void*, 16> no_provider{};
  } padded;
  return &padded.device;
}

ibv_device_attr describe_device() {
  const rdma::DeviceLimits limits = rdma::Device::soft().attributes().limits;
  const auto count = [](std::uint64_t value) { return static_cast<int>(std::min<std::uint64_t>(value, INT_MAX)); };
  ibv_device_attr device{};
  std::strcpy(device.fw_ver, YONDER_VERSION);
  device.node_guid = device.sys_image_guid = big_endian(device_guid);
  device.vendor_id = device_guid >> 40;
  device.vendor_part_id = device_guid >> 24 & 0xffff;
  device.max_mr_size = limits.region_size;
  device.page_size_cap = ~static_cast<std::uint64_t>(getpagesize() - 1);
  device.device_cap_flags =
      IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  device.max_qp = device.max_cq = device.max_pd = device.max_ah = device.max_srq = count(limits.queue_pairs);
  device.max_mcast_grp = device.max_mcast_qp_attach = device.max_total_mcast_qp_attach = device.max_qp;
  device.max_qp_wr = count(limits.queue_depth);
  device.max_sge = device.max_sge_rd = device.max_srq_sge = count(limits.list_length);
  device.max_cqe = most_completions;
  device.max_mr = device.max_mw = count(limits.regions);
  device.max_qp_rd_atom = device.max_qp_init_rd_atom = count(limits.reads_in_flight);
  device.max_res_rd_atom = count(std::uint64_t{limits.reads_in_flight} * limits.queue_pairs);
  device.atomic_cap = IBV_ATOMIC_GLOB;
  device.max_srq_wr = count(limits.shared_receive_depth);
  device.max_pkeys = 1;
  device.phys_port_cnt = 1;
  return device;
}

namespace {

rdma::PortAttributes port_numbered(std::uint32_t number) {
  require(number == the_port, "the device has port 1 only");
  return Runtime::get().device.ports().front();
}

/// Structures grow at their end, and the caller's may be older or newer than ours.
template <class Whole>
void copy_out(void* to, std::size_t size, const Whole& whole) noexcept {
  std::memset(to, 0, size);
  std::memcpy(to, &whole, std::min(size, sizeof(whole)));
}

int describe_port(ibv_context* /*context*/, std::uint8_t number, ibv_port_attr* out, std::size_t size) noexcept {
  return or_errno([&] {
    const rdma::PortAttributes now = port_numbered(number);
    ibv_port_attr port{};
    port.state = now.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    port.phys_state = now.active ? 5 : 3;  // LinkUp and Disabled.
    port.max_mtu = port.active_mtu = IBV_MTU_4096;
    // As a RoCE NIC's, the table is not full.
    port.gid_tbl_len = static_cast<int>(now.gids.size() + 1);
    port.port_cap_flags = port_capabilities;
    port.max_msg_sz = Runtime::get().device.attributes().limits.request_size;
    port.pkey_tbl_len = 1;
    // The least that can be said: one lane of 2.5 Gb/s.
    port.max_vl_num = port.active_width = port.active_speed = 1;
    port.link_layer = IBV_LINK_LAYER_ETHERNET;
    copy_out(out, size, port);
  });
}

int describe_device_in_full(ibv_context* /*context*/, const ibv_query_device_ex_input* /*input*/,
                            ibv_device_attr_ex* out, std::size_t size) noexcept {
  return or_errno([&] {
    ibv_device_attr_ex device{};
    device.orig_attr = describe_device();
    device.device_cap_flags_ex = device.orig_attr.device_cap_flags;
    device.phys_port_cnt_ex = 1;
    copy_out(out, size, device);
  });
}

ibv_gid_entry describe_gid(const rdma::GidEntry& entry) noexcept {
  return {to_verbs(rdma::Gid::of(entry.address)), entry.index, the_port, IBV_GID_TYPE_ROCE_V2,
          if_nametoindex(entry.interface.c_str())};
}

/// Nothing for the empty entry.
std::optional<ibv_gid_entry> gid_numbered(std::uint32_t port, std::uint32_t index) {
  const std::vector<rdma::GidEntry> gids = port_numbered(port).gids;
  require(index <= gids.size(), "the port has no GID of that index");
  return index < gids.size() ? std::optional(describe_gid(gids[index])) : std::nullopt;
}

Object& source_of(const ibv_async_event& event) noexcept {
  if (event.event_type == IBV_EVENT_CQ_ERR) return ours(event.element.cq);
  if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED) return ours(event.element.srq);
  return ours(event.element.qp);
}

}  // namespace

void Object::withdraw_events() {
  if (owner != nullptr) owner->events.take_out([&](const Context::Event& event) { return event.source == this; });
}

Context::Context() : verbs_context{} {
  sz = sizeof(verbs_context);
  context.device = the_device();
  context.cmd_fd = -1;
  context.async_fd = descriptor();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr): the header's own mark
  static verbs_ex_private* const for_unknown_calls = refusing_provider(*the_device());
  priv = for_unknown_calls;
  query_port = describe_port;
  query_device_ex = describe_device_in_full;
  install_completion_calls(*this);
  install_pair_calls(*this);
  install_posting_calls(*this);
  install_window_calls(*this);
  install_refusals(*this);
}

Context& open_context() { return Runtime::get().add(std::make_unique<Context>(), nullptr); }

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  static std::array<ibv_device*, 2> list{the_device(), nullptr};
  // A copy, since callers step through it and overwrite it.
  auto* copy = new (std::nothrow) ibv_device*[list.size()];
  if (count != nullptr) *count = copy == nullptr ? 0 : 1;
  if (copy != nullptr) std::ranges::copy(list, copy);
  return copy;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }
__be64 ibv_get_device_guid(ibv_device* /*device*/) { return big_endian(device_guid); }
/// The kernel has no index for it.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

/// The device reaches memory by its virtual address, so a fork cannot take pages from under it.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_context* ibv_open_device(ibv_device* device) {
  return or_null([&] {
    if (device != the_device()) fail(ENODEV, "that is not a device of ibv_get_device_list");
    return &open_context().context;
  });
}

int ibv_close_device(ibv_context* context) {
  return or_minus_one([&] {
    // The connection manager's stays open.
    if (ours(context).users > 0) return;
    Runtime::get().destroy_all_of(ours(context));
    Runtime::get().destroy(ours(context));
  });
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* out) {
  return or_errno([&] { *out = describe_device(); });
}

int ibv_query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* out) {
  return describe_port(context, port, reinterpret_cast<ibv_port_attr*>(out),
                       offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* /*context*/, std::uint8_t port, int index, ibv_gid* out) {
  return or_minus_one(
      [&] { *out = gid_numbered(port, static_cast<std::uint32_t>(index)).value_or(ibv_gid_entry{}).gid; });
}

int _ibv_query_gid_ex(ibv_context* /*context*/, std::uint32_t port, std::uint32_t index, ibv_gid_entry* out,
                      std::uint32_t flags, std::size_t size) {
  return or_errno([&] {
    require(flags == 0, "no flags are defined");
    const std::optional<ibv_gid_entry> entry = gid_numbered(port, index);
    if (!entry) fail(ENODATA, "that entry of the GID table is empty");
    copy_out(out, size, *entry);
  });
}

ssize_t _ibv_query_gid_table(ibv_context* /*context*/, ibv_gid_entry* out, std::size_t room, std::uint32_t flags,
                             std::size_t size) {
  std::size_t count = 0;
  const int error = or_errno([&] {
    const std::vector<rdma::GidEntry> gids = port_numbered(the_port).gids;
    require(flags == 0 && gids.size() <= room, "there are flags, or the table does not fit");
    for (const rdma::GidEntry& entry : gids) {
      copy_out(reinterpret_cast<std::byte*>(out) + size * count++, size, describe_gid(entry));
    }
  });
  return error == 0 ? static_cast<ssize_t>(count) : -error;
}

/// Private to rdma-core, whose ibv_devinfo calls it. Its own numbering has 1 for RoCE v2.
int ibv_query_gid_type(ibv_context* /*context*/, std::uint8_t port, unsigned index, int* type) {
  return or_minus_one([&] { *type = gid_numbered(port, index) ? 1 : 0; });
}

int ibv_query_pkey(ibv_context* /*context*/, std::uint8_t port, int index, __be16* key) {
  return or_minus_one([&] {
    require(port == the_port && index == 0, "port 1 has one partition key");
    *key = the_partition_key;
  });
}

int ibv_get_pkey_index(ibv_context* /*context*/, std::uint8_t port, __be16 key) {
  return or_minus_one([&] {
    if (port != the_port || key != the_partition_key) fail(ENOENT, "port 1 has only the default partition key");
  });
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* out) {
  Context& holder = ours(context);
  return await_event(&holder, [&] {
    const std::optional<Context::Event> next = holder.events.pop();
    if (!next) return false;
    ++next->source->unacknowledged;
    *out = next->event;
    return true;
  });
}

void ibv_ack_async_event(ibv_async_event* event) {
  or_errno([&] { Runtime::get().acknowledge(source_of(*event), 1); });
}

}  // extern "C"
}  // namespace yonder::dropin
