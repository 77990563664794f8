#include "verbs/device.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/log.hpp"
#include "verbs/failure.hpp"
#include "verbs/memory.hpp"

namespace yonder::verbs {
namespace {

constexpr std::uint32_t rxe_vendor = 0xffffff;
constexpr std::uint32_t siw_vendor = 0x626d74;
constexpr std::uint32_t mellanox_vendor = 0x02c9;
constexpr std::uint32_t broadcom_vendor = 0x14e4;
constexpr std::uint32_t intel_vendor = 0x8086;
constexpr std::uint32_t huawei_vendor = 0x19e5;
/// mlx5's send queue has 2 MiB, of which a request with up to four pieces takes 256 bytes. Older kernels report a
/// depth as if it took 64 (mlx5_calc_sq_size in rdma-core's providers/mlx5/verbs.c).
constexpr std::uint32_t deepest_on_mlx5 = 8192;

ibv_context* open_context(ibv_device* native) {
  ibv_context* context = ibv_open_device(native);
  if (context == nullptr) throw call_error("ibv_open_device", ibv_get_device_name(native));
  return context;
}

std::uint32_t count(int value) { return static_cast<std::uint32_t>(std::max(value, 0)); }

/// The connection manager takes 255 to mean "the device's most".
std::uint8_t read_depth(int value) { return static_cast<std::uint8_t>(std::min(count(value), 254U)); }

/// The PCI ids of Connect-IB, ConnectX-4 and later, and then of BlueField. Those of mlx4 and mthca lie outside.
bool is_mlx5_part(std::uint32_t part) { return (part >= 0x1011 && part < 0x2000) || part >= 0xa2d2; }

Provider provider_of(const ibv_device_attr& found) {
  switch (found.vendor_id) {
    case mellanox_vendor: return is_mlx5_part(found.vendor_part_id) ? Provider::mlx5 : Provider::other;
    case broadcom_vendor: return Provider::bnxt_re;
    case intel_vendor: return Provider::irdma;
    case huawei_vendor: return Provider::hns;
    default: return Provider::other;
  }
}

/// bnxt_re claims type 2 windows, but its provider cannot allocate one.
bool has_windows(ibv_context* context, const ibv_device_attr& found) {
  if ((found.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) == 0) return false;
  const Handle<ibv_pd, ibv_dealloc_pd> domain(ibv_alloc_pd(context));
  if (!domain) throw call_error("ibv_alloc_pd", ibv_get_device_name(context->device));
  ibv_mw* window = ibv_alloc_mw(domain.get(), IBV_MW_TYPE_2);
  return window != nullptr && ibv_dealloc_mw(window) == 0;
}

Traits traits_of(ibv_context* context, const ibv_device_attr& found) {
  Traits traits;
  traits.iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
  traits.siw = found.vendor_id == siw_vendor;
  traits.rxe = found.vendor_id == rxe_vendor;
  traits.mlx5 = provider_of(found) == Provider::mlx5;
  traits.faults = faults_of(provider_of(found), loaded_release());
  traits.vague_failures = traits.siw || traits.rxe;
  traits.split_reads = count(found.max_sge_rd) < std::min(count(found.max_sge), longest_split_list);
  traits.writable_sinks = traits.iwarp && !traits.siw;
  traits.windows = !traits.faults.windows && has_windows(context, found);
  traits.windows_check_bounds = traits.windows && !traits.rxe;
  traits.expansion = traits.split_reads ? longest_split_list : (traits.iwarp ? 2 : 1);
  traits.reads_out = read_depth(found.max_qp_init_rd_atom);
  traits.reads_in = read_depth(found.max_qp_rd_atom);
  return traits;
}

/// The kernel's name for the driver of the hardware, if there is any.
std::string driver_of(const ibv_device& native) {
  std::error_code none;
  return std::filesystem::read_symlink(std::filesystem::path(native.ibdev_path) / "device/driver", none).filename();
}

rdma::DeviceLimits limits_of(const Traits& traits, const ibv_device_attr& found) {
  const std::uint32_t list = traits.split_reads ? longest_split_list : count(found.max_sge_rd);
  const std::uint32_t depth = count(found.max_qp_wr) / traits.expansion;
  return {
      .queue_depth = traits.mlx5 ? std::min(depth, deepest_on_mlx5) : depth,
      .completion_depth = count(found.max_cqe) / traits.expansion,
      .list_length = std::min({count(found.max_sge), list, longest_list}),
      .reads_in_flight = std::min(traits.reads_out, traits.reads_in),
      .queue_pairs = count(found.max_qp),
      .regions = count(found.max_mr),
      .region_size = found.max_mr_size,
      .request_size = std::uint32_t{1} << 31,  // The most that InfiniBand allows; a port may lower it.
      .shared_receive_depth = found.max_srq > 0 && !traits.faults.shared_receives ? count(found.max_srq_wr) : 0};
}

void leave_event(void* context, ibv_event_type event) noexcept {
  auto& target = *static_cast<EventContext*>(context);
  target.event = event;
  target.wakeup->raise();
}

}  // namespace

Device::Device(ibv_device* native)
    : context_(open_context(native)), commands_(context_->cmd_fd), events_(context_->async_fd) {
  attributes.name = ibv_get_device_name(native);
  ibv_device_attr found{};
  if (const int error = ibv_query_device(context(), &found)) throw call_error("ibv_query_device", name(), error);
  attributes.firmware.assign(found.fw_ver, strnlen(found.fw_ver, sizeof(found.fw_ver)));
  port_count_ = found.phys_port_cnt;
  traits = traits_of(context(), found);
  attributes.driver = traits.rxe ? "rxe" : (traits.siw ? "siw" : driver_of(*native));
  attributes.limits = limits_of(traits, found);
  if (traits.faults.atomics) found.atomic_cap = IBV_ATOMIC_NONE;
  attributes.capabilities = {.atomics = found.atomic_cap != IBV_ATOMIC_NONE,
                             .host_atomics = found.atomic_cap == IBV_ATOMIC_GLOB,
                             .private_grants = traits.windows_check_bounds};
  attributes.features = {.by_hand = !traits.iwarp,
                         .multicast = !traits.iwarp && found.max_mcast_grp > 0,
                         .immediate_data = !traits.iwarp && !traits.faults.immediate_data,
                         .shared_receives = attributes.limits.shared_receive_depth > 0};
  for (unsigned number = 1; number <= port_count_; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(context(), static_cast<std::uint8_t>(number), &port) != 0 || port.max_msg_sz == 0) continue;
    attributes.limits.request_size = std::min(attributes.limits.request_size, port.max_msg_sz);
  }
}

std::shared_ptr<device::ProtectionDomain> Device::create_protection_domain(GrantMethod grants,
                                                                           PcieOrdering ordering) {
  if (grants == GrantMethod::window && !traits.windows) {
    throw make_error(Errc::unsupported, "{} has no type 2 memory windows; let grants be registrations", name());
  }
  const bool windows =
      grants == GrantMethod::window || (grants == GrantMethod::automatic && traits.windows_check_bounds);
  return std::make_shared<ProtectionDomain>(shared_from_this(), windows, ordering);
}

rdma::PortAttributes Device::port(std::uint8_t number) const { return describe_port(*this, number); }

std::vector<rdma::PortAttributes> Device::ports() const {
  std::vector<rdma::PortAttributes> all;
  for (unsigned number = 1; number <= port_count_; ++number) all.push_back(port(static_cast<std::uint8_t>(number)));
  return all;
}

std::shared_ptr<device::Membership> Device::join(const SocketAddress& group, const rdma::JoinOptions& options) {
  return join_group(shared_from_this(), group, options);
}

void Device::subscribe(const Signal& wakeup) {
  const std::lock_guard lock(mutex_);
  wakeups_.push_back(&wakeup);
}

void Device::unsubscribe(const Signal& wakeup) noexcept {
  const std::lock_guard lock(mutex_);
  std::erase(wakeups_, &wakeup);
}

void Device::wake_all() noexcept {
  const std::lock_guard lock(mutex_);
  for (const Signal* wakeup : wakeups_) wakeup->raise();
}

void Device::mark_failed() noexcept {
  if (!failed_.exchange(true)) wake_all();
}

void Device::read_events() noexcept {
  ibv_async_event event{};
  while (ibv_get_async_event(context(), &event) == 0) {
    log::write(log::Area::verbs, log::Level::info, "{}: {}", name(), ibv_event_type_str(event.event_type));
    // A queue cannot be destroyed until its event is acknowledged, so its context is still there.
    switch (event.event_type) {
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR: leave_event(event.element.qp->qp_context, event.event_type); break;
      case IBV_EVENT_QP_LAST_WQE_REACHED:
        static_cast<EventContext*>(event.element.qp->qp_context)->drained = true;
        break;
      case IBV_EVENT_SRQ_LIMIT_REACHED: leave_event(event.element.srq->srq_context, event.event_type); break;
      case IBV_EVENT_CQ_ERR: leave_event(event.element.cq->cq_context, event.event_type); break;
      case IBV_EVENT_PORT_ERR:
        ++times_down_[static_cast<std::uint8_t>(event.element.port_num)];
        wake_all();
        break;
      case IBV_EVENT_DEVICE_FATAL: mark_failed(); break;
      default: break;
    }
    ibv_ack_async_event(&event);
  }
  if (errno == EIO) mark_failed();
}

}  // namespace yonder::verbs
