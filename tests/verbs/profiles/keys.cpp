// Regions and windows. Peers see keys of the model, 24 bits of index and 8 more, and a table leads from those to
// the working device's. Forked processes share the table, so only they can be each other's peers.
#include <sys/mman.h>

#include <atomic>
#include <map>
#include <utility>
#include <vector>

#include "layer.hpp"

namespace yonder::profiles {
namespace {

struct alignas(8) Mapped {
  std::uint32_t working_key;
  std::uint32_t connection : 24;  ///< 0 for any.
  std::uint32_t low_byte : 8;
};

/// It has no lock, since tests kill and freeze processes. All of it is sequentially consistent.
struct Table {
  static constexpr std::uint32_t size = 1 << 22;
  std::atomic<std::uint32_t> keys_made;
  std::atomic<std::uint32_t> connections_made;
  std::array<std::atomic<Mapped>, size> entries;
};
Table& table = *static_cast<Table*>(
    mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

struct Region {
  std::uint64_t address;
  std::size_t length;
  unsigned access;
  unsigned windows = 0;
};

struct Window : ibv_mw {
  std::uint32_t bound_key = 0;
  ibv_mr* slice = nullptr;  ///< While it is bound, this region of the working device stands for it.
  std::uint32_t parent = 0;
};

auto& regions = *new std::map<std::uint32_t, Region>;   // By local key, which is the working device's.
auto& windows = *new std::map<std::uint32_t, Window*>;  // By index.
auto& freed_keys = *new std::vector<std::uint32_t>;
std::atomic<std::uint64_t> system_calls = 0;
std::atomic<std::uint64_t> rights_seen = 0;

/// cxgb4 steps through its indices (hw/cxgb4/id_table.c) and irdma draws them (irdma_create_stag in
/// hw/irdma/verbs.c), so neither repeats soon. On bnxt_re the firmware decides.
std::uint32_t new_key() {
  const std::uint32_t count = ++table.keys_made;
  return (count % (Table::size - 1) + 1) << 8 | count % 256;
}

/// mlx5 takes the latest freed key off a stack, unchanged (pop_mkey_locked in hw/mlx5/mr.c).
std::uint32_t region_key() {
  if (!profile().mlx5 || freed_keys.empty()) return new_key();
  const std::uint32_t key = freed_keys.back();
  freed_keys.pop_back();
  return key;
}

void publish(std::uint32_t key, std::uint32_t working, std::uint32_t connection = 0) {
  table.entries[key >> 8] = {working, connection & 0xff'ffff, key & 0xff};
}

void unbind(Window& window) {
  if (window.slice == nullptr) return;
  publish(window.bound_key, 0);
  YONDER_NEXT(ibv_dereg_mr)(std::exchange(window.slice, nullptr));
  --regions.at(window.parent).windows;
}

ibv_mw* allocate_window(ibv_pd* domain, ibv_mw_type type) {
  ++system_calls;
  const std::lock_guard lock(mutex());
  auto* window = new Window{{domain->context, domain, new_key(), 0, type}};
  return windows[window->rkey >> 8] = window;
}

int deallocate_window(ibv_mw* theirs) {
  ++system_calls;
  const std::lock_guard lock(mutex());
  auto* window = static_cast<Window*>(theirs);
  unbind(*window);
  windows.erase(window->rkey >> 8);
  delete window;
  return 0;
}

}  // namespace

void install_window_calls(ibv_context& context) {
  // Without them, ibv_alloc_mw fails with EOPNOTSUPP.
  context.ops.alloc_mw = profile().mlx5 ? allocate_window : nullptr;
  context.ops.dealloc_mw = deallocate_window;
}

std::uint32_t new_connection() { return ++table.connections_made; }

std::uint32_t working_key(std::uint32_t key, std::uint32_t connection) {
  if (key >> 8 >= Table::size) return 0;
  const Mapped found = table.entries[key >> 8];
  const bool fits = found.low_byte == key % 256 && (found.connection == 0 || found.connection == connection);
  return fits ? found.working_key : 0;
}

bool closed_to_writes(const ibv_sge& piece) {
  const auto found = regions.find(piece.lkey);
  if (found == regions.end()) return false;
  const Region& region = found->second;
  return piece.addr >= region.address && piece.addr - region.address + piece.length <= region.length &&
         (region.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) == IBV_ACCESS_LOCAL_WRITE;
}

/// The rules are those of IBA volume 1, 10.6.7.2, and of set_bind_wr in providers/mlx5/qp.c.
void bind_window(const ibv_send_wr& request, std::uint32_t connection) {
  auto& window = static_cast<Window&>(*request.bind_mw.mw);
  const ibv_mw_bind_info& wanted = request.bind_mw.bind_info;
  Region& region = regions.at(wanted.mr->lkey);
  const std::uint64_t offset = wanted.addr - region.address;
  const bool changes = (wanted.mw_access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  require(window.slice == nullptr, "a type 2 window must be invalidated before it is bound again");
  require(request.bind_mw.rkey >> 8 == window.rkey >> 8, "a bind changes only the low 8 bits of the key");
  require((region.access & IBV_ACCESS_MW_BIND) != 0, "a bind needs a region with IBV_ACCESS_MW_BIND");
  require(!changes || (region.access & IBV_ACCESS_LOCAL_WRITE) != 0, "a writable window needs a writable region");
  require(offset <= wanted.mr->length && wanted.length <= wanted.mr->length - offset, "a window leaves its region");
  require(wanted.length > 0 && wanted.length <= 1U << 31, "a window has 1 byte to 2 GiB");
  window.slice =
      YONDER_NEXT(ibv_reg_mr_iova2)(window.pd, static_cast<std::byte*>(wanted.mr->addr) + offset, wanted.length,
                                    wanted.addr, wanted.mw_access_flags | (changes ? IBV_ACCESS_LOCAL_WRITE : 0));
  require(window.slice != nullptr, "the working device has no room for a window");
  window.parent = wanted.mr->lkey;
  ++region.windows;
  publish(window.bound_key = request.bind_mw.rkey, window.slice->rkey, connection);
}

void invalidate_window(std::uint32_t key) {
  const auto found = windows.find(key >> 8);
  require(found != windows.end() && found->second->slice != nullptr && found->second->bound_key == key,
          "an invalidate needs the key of a bound window");
  unbind(*found->second);
}

extern "C" {

/// This process's calls about regions and windows that would enter the kernel on a NIC.
std::uint64_t yonder_profile_system_calls() { return system_calls; }
/// All the access flags that its regions have had.
std::uint64_t yonder_profile_rights_seen() { return rights_seen; }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t length, std::uint64_t address, unsigned access) {
  ++system_calls;
  rights_seen |= access;
  if (length == 0) {
    errno = EINVAL;  // ib_umem_get in Linux's core/umem.c
    return nullptr;
  }
  ibv_mr* const region = YONDER_NEXT(ibv_reg_mr_iova2)(domain, start, length, address, access);
  if (region == nullptr) return nullptr;
  const std::lock_guard lock(mutex());
  regions[region->lkey] = {address, length, access};
  const std::uint32_t key = region_key();
  publish(key, std::exchange(region->rkey, key));
  return region;
}

/// mlx5 keeps the key (mlx5_ib_rereg_user_mr in hw/mlx5/mr.c).
int ibv_rereg_mr(ibv_mr* region, int changes, ibv_pd* domain, void* start, std::size_t length, int access) {
  ++system_calls;
  require(profile().mlx5 && changes == IBV_REREG_MR_CHANGE_TRANSLATION,
          "only that use of ibv_rereg_mr is modelled");
  require(reinterpret_cast<std::uintptr_t>(start) % 4096 == 0,
          "after ibv_fork_init, a child would lose the rest of this page");
  const std::lock_guard lock(mutex());
  const ibv_mr before = *region;
  require(regions.at(before.lkey).windows == 0, "a region with a bound window cannot be changed");
  if (const int error = YONDER_NEXT(ibv_rereg_mr)(region, changes, domain, start, length, access)) return error;
  const unsigned kept = regions.extract(before.lkey).mapped().access;
  regions[region->lkey] = {reinterpret_cast<std::uintptr_t>(start), length, kept};
  publish(before.rkey, std::exchange(region->rkey, before.rkey));
  return 0;
}

int ibv_dereg_mr(ibv_mr* region) {
  ++system_calls;
  const std::lock_guard lock(mutex());
  if (profile().keeps_keys && (regions.at(region->lkey).access & IBV_ACCESS_REMOTE_READ) != 0) return 0;
  require(regions.extract(region->lkey).mapped().windows == 0, "a region with a bound window cannot be freed");
  publish(region->rkey, 0);
  if (profile().mlx5) freed_keys.push_back(region->rkey);
  return YONDER_NEXT(ibv_dereg_mr)(region);
}

}  // extern "C"
}  // namespace yonder::profiles
