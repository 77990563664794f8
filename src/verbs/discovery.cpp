// Finds the devices, and keeps one object for each.
#include <unistd.h>

#include <filesystem>
#include <map>

#include "base/log.hpp"
#include "verbs/device.hpp"
#include "verbs/failure.hpp"
#include "verbs/verbs.hpp"

namespace yonder::verbs {
namespace {

struct Registry {
  Origin origin;
  std::mutex mutex;
  /// libibverbs keeps a device's address for as long as a context is open on it.
  std::map<ibv_device*, std::weak_ptr<Device>> devices;
};

/// A forked child starts afresh: it has lost the descriptors, and another thread may have held the mutex.
Registry& registry() {
  static std::atomic<Registry*> current = nullptr;  // Sequentially consistent, as it is rarely used.
  Registry* seen = current;
  if (seen != nullptr && !seen->origin.inherited()) return *seen;
  auto fresh = std::make_unique<Registry>();
  if (!current.compare_exchange_strong(seen, fresh.get())) return *seen;
  if (seen != nullptr) leave_alone(seen);
  return *fresh.release();
}

/// On older kernels, a fork makes the parent copy pinned pages that it writes to, and the NIC keeps the old ones.
void protect_pinned_pages() noexcept {
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0) {
    log::write(log::Area::verbs, log::Level::warn,
               "ibv_fork_init failed, so fork is unsafe; set RDMAV_FORK_SAFE=1");
  }
}

std::string_view why_none() {
  std::error_code error;
  if (std::filesystem::is_empty("/sys/class/infiniband", error) || error) {
    return "the kernel has none; load the NIC's driver, or add a software one with "
           "`rdma link add rxe0 type rxe netdev INTERFACE`";
  }
  if (access("/dev/infiniband", F_OK) != 0) {
    return "the kernel has one, but /dev/infiniband is missing; load ib_uverbs, and give a container that folder";
  }
  return "the kernel has one, but libibverbs has no provider for it; install ibverbs-providers";
}

}  // namespace

std::shared_ptr<Device> open_device(ibv_device* native) {
  Registry& known = registry();
  const std::lock_guard lock(known.mutex);
  std::weak_ptr<Device>& slot = known.devices[native];
  std::shared_ptr<Device> device = slot.lock();
  if (!device) {
    protect_pinned_pages();
    slot = device = std::make_shared<Device>(native);
  }
  return device;
}

std::vector<std::shared_ptr<device::Device>> devices() {
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
  std::vector<std::shared_ptr<device::Device>> found;
  std::optional<Error> obstacle;
  for (ibv_device* native : std::span(list.get(), list ? static_cast<std::size_t>(count) : 0)) {
    // Other kinds, such as EFA and usNIC, have no reliable connections.
    if (native->transport_type != IBV_TRANSPORT_IB && native->transport_type != IBV_TRANSPORT_IWARP) {
      obstacle = make_error(Errc::no_device, "{} has no reliable connections", ibv_get_device_name(native));
      continue;
    }
    try {
      found.push_back(open_device(native));
    } catch (const Error& error) {
      log::write(log::Area::verbs, log::Level::warn, "{}", error.what());
      obstacle = error;
    }
  }
  if (!found.empty()) return found;
  throw make_error(Errc::no_device, "no RDMA device: {}", obstacle ? obstacle->what() : why_none())
      .with(Scope::device);
}

}  // namespace yonder::verbs
