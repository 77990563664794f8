// What the device and its connection manager report.
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "layer.hpp"

namespace yonder::profiles {
namespace {

// The room in InfiniBand's REQ, REP and REJ (IBA volume 1, 12.6), which is always delivered whole.
constexpr std::uint8_t connect_room = 56;
constexpr std::uint8_t accept_room = 196;
constexpr std::uint8_t reject_room = 148;

/// The queue pair of each identifier that has connected.
auto& connecting = *new std::map<rdma_cm_id*, std::uint32_t>;

std::atomic<bool> loses_connects = false;

/// Windows belong to a connection, whose number goes at the end of the accept's private data if there is room.
bool carries_number(std::size_t length) { return profile().mlx5 && length < accept_room; }

bool allows(const rdma_conn_param& parameters) {
  if (parameters.responder_resources <= profile().reads_in && parameters.initiator_depth <= profile().reads_out) {
    return true;
  }
  errno = EINVAL;  // librdmacm/cma.c, ucma_valid_param
  return false;
}

/// The working device's buffer has room for this, and zeros behind the data.
void pad(rdma_conn_param& parameters, std::uint8_t room) {
  static constexpr std::array<std::byte, accept_room> zeros{};
  if (parameters.private_data == nullptr) parameters.private_data = zeros.data();
  parameters.private_data_len = room;
}

}  // namespace

void require(bool holds, const char* rule) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "device profile: %s\n", rule));
  std::abort();
}

const Profile& profile() {
  static const Profile chosen = [] {
    const char* const name = std::getenv("YONDER_PROFILE");
    const auto* const found = std::ranges::find(all, name == nullptr ? "" : name, &Profile::name);
    require(found != all.end(), "YONDER_PROFILE must name one of those in profile.hpp");
    return *found;
  }();
  return chosen;
}

std::mutex& mutex() {
  static std::mutex only;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { only.lock(); }, [] { only.unlock(); }, [] { only.unlock(); });
  return only;
}

extern "C" {

/// Hosts with a NIC lift the limit on locked memory, and the working device locks none.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int getrlimit(__rlimit_resource_t resource, rlimit* limit) noexcept {
  if (resource != RLIMIT_MEMLOCK) return prlimit(0, static_cast<__rlimit_resource>(resource), nullptr, limit);
  *limit = {RLIM_INFINITY, RLIM_INFINITY};
  return 0;
}

ibv_device** ibv_get_device_list(int* count) {
  ibv_device** const list = YONDER_NEXT(ibv_get_device_list)(count);
  static std::once_flag described;
  if (list == nullptr) return list;
  std::call_once(described, [device = list[0]] {
    std::ranges::fill(device->name, '\0');
    std::ranges::copy(profile().name, device->name);
    if (profile().iwarp) device->transport_type = IBV_TRANSPORT_IWARP;
  });
  return list;
}

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* const context = YONDER_NEXT(ibv_open_device)(device);
  if (context == nullptr) return nullptr;
  context->cmd_fd = eventfd(0, EFD_CLOEXEC);
  install_queue_calls(*context);
  install_window_calls(*context);
  return context;
}

int ibv_close_device(ibv_context* context) {
  close(context->cmd_fd);
  return YONDER_NEXT(ibv_close_device)(context);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* found) {
  if (const int error = YONDER_NEXT(ibv_query_device)(context, found)) return error;
  const Profile& nic = profile();
  std::strcpy(found->fw_ver, "model");
  found->vendor_id = nic.vendor;
  found->vendor_part_id = nic.part;
  found->device_cap_flags = nic.flags;
  found->max_qp_wr = nic.depth;
  found->max_sge = nic.list_length;
  found->max_sge_rd = nic.read_list_length;
  found->max_qp_rd_atom = nic.reads_in;
  found->max_qp_init_rd_atom = nic.reads_out;
  found->atomic_cap = nic.atomics;
  if (!nic.shared_receives) found->max_srq = found->max_srq_wr = found->max_srq_sge = 0;
  if (!nic.multicast) found->max_mcast_grp = 0;
  return 0;
}

/// The working device has no use for the one option that a listener sets.
int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, std::size_t size) {
  if (level == RDMA_OPTION_ID && name == RDMA_OPTION_ID_AFONLY) return 0;
  return YONDER_NEXT(rdma_set_option)(id, level, name, value, size);
}

/// From now on, no connect is answered, as by a host without RDMA.
std::uint64_t yonder_profile_lose_connects() { return loses_connects.exchange(true) ? 1 : 0; }

int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  if (!allows(*parameters)) return -1;
  if (loses_connects) return 0;
  {
    const std::lock_guard lock(mutex());
    connecting[id] = parameters->qp_num;
  }
  return YONDER_NEXT(rdma_connect)(id, parameters);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
  if (!allows(*parameters)) return -1;
  rdma_conn_param marked = *parameters;
  std::array<std::byte, accept_room> data{};
  if (profile().mlx5 && marked.private_data_len <= accept_room) {
    if (marked.private_data_len > 0) std::memcpy(data.data(), marked.private_data, marked.private_data_len);
    marked.private_data = data.data();
    marked.private_data_len = std::min<std::uint8_t>(marked.private_data_len + 4, accept_room);
  }
  if (carries_number(marked.private_data_len)) {
    const std::lock_guard lock(mutex());
    const std::uint32_t number = new_connection();
    std::memcpy(&data[marked.private_data_len - 4], &number, 4);
    set_connection(marked.qp_num, number);
  }
  return YONDER_NEXT(rdma_accept)(id, &marked);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** out) {
  if (YONDER_NEXT(rdma_get_cm_event)(channel, out) != 0) return -1;
  rdma_cm_event& event = **out;
  rdma_conn_param& peer = event.param.conn;
  const bool response = event.event == RDMA_CM_EVENT_CONNECT_RESPONSE;
  if (response && carries_number(peer.private_data_len)) {
    auto* const end = static_cast<std::byte*>(const_cast<void*>(peer.private_data)) + peer.private_data_len;
    std::uint32_t number = 0;
    std::memcpy(&number, end - 4, 4);
    std::memset(end - 4, 0, 4);
    const std::lock_guard lock(mutex());
    set_connection(connecting[event.id], number);
  }
  if (profile().iwarp) {
    // The driver has moved the queue pair by itself (Linux's core/cma.c, cma_iw_handler).
    if (response) event.event = RDMA_CM_EVENT_ESTABLISHED;
  } else if (response) {
    pad(peer, accept_room);
  } else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    pad(peer, connect_room);
  } else if (event.event == RDMA_CM_EVENT_REJECTED) {
    pad(peer, reject_room);
  }
  return 0;
}

}  // extern "C"
}  // namespace yonder::profiles
