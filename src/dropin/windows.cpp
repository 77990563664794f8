// Memory windows. A bind or an invalidate takes effect when it is posted, and an empty Write keeps its place in the
// send queue.
#include "dropin/objects.hpp"
#include "rdma/soft_extras.hpp"

namespace yonder::dropin {
namespace {

struct Window final : ibv_mw, Object {
  Window(Domain& parent, ibv_mw_type wanted)
      : ibv_mw{parent.context, &parent, 0, 0, wanted}, window(parent.domain) {
    rkey = window.key();
    place = Runtime::get().windows.emplace(rkey >> 8, this);
  }
  ~Window() override { Runtime::get().windows.erase(place); }

  rdma::TaggedWindow window;
  const Region* region = nullptr;  ///< While it is bound.
  decltype(Runtime::windows)::iterator place;
};

/// Gives whether the request is to take effect, which a flushed one is not.
bool post_placeholder(Pair& pair, const ibv_send_wr& work, ibv_wc_opcode opcode) {
  const bool flushed = pair.refresh_state() == IBV_QPS_ERR;
  // The key of an empty Write is not checked, but some iWARP NICs refuse 0.
  post_as(pair, work, opcode, {.opcode = rdma::Opcode::write, .remote_key = 0x100});
  return !flushed;
}

std::span<std::byte> slice_for(const ibv_mw_bind_info& wanted, const Region& region) {
  const std::span<std::byte> bytes = region.region.bytes();
  const std::uint64_t offset = wanted.addr - region.region.address();
  require((region.flags & IBV_ACCESS_MW_BIND) != 0, "the region lacks IBV_ACCESS_MW_BIND");
  require(within(offset, wanted.length, bytes.size()), "the window leaves its region");
  require((wanted.mw_access_flags & changed_by_peers) == 0 || (region.flags & IBV_ACCESS_LOCAL_WRITE) != 0,
          "a window for writes or atomics needs a region with IBV_ACCESS_LOCAL_WRITE");
  return bytes.subspan(offset, wanted.length);
}

int bind_type_1(ibv_qp* pair, ibv_mw* window, ibv_mw_bind* wanted) noexcept {
  ibv_send_wr work{};
  work.wr_id = wanted->wr_id;
  work.send_flags = wanted->send_flags;
  work.bind_mw = {window, ibv_inc_rkey(window->rkey), wanted->bind_info};
  return or_errno([&] {
    post_bind(ours(pair), work);
    window->rkey = work.bind_mw.rkey;
  });
}

}  // namespace

void post_bind(Pair& pair, const ibv_send_wr& work) {
  const ibv_mw_bind_info& wanted = work.bind_mw.bind_info;
  require(work.bind_mw.mw != nullptr && work.bind_mw.mw->pd == pair.qp_base.pd,
          "the window is not of the queue pair's protection domain");
  auto& window = static_cast<Window&>(*work.bind_mw.mw);
  const bool type_2 = window.type == IBV_MW_TYPE_2;
  require(!type_2 || !window.window.bound(), "a type 2 window must be invalidated before it is bound again");
  if (!type_2 && wanted.length == 0) {
    if (post_placeholder(pair, work, IBV_WC_BIND_MW)) window.window.invalidate();
    return;
  }
  require(wanted.mr != nullptr && wanted.mr->pd == window.pd,
          "the region is not of the window's protection domain");
  const auto& region = static_cast<const Region&>(*wanted.mr);
  const std::span<std::byte> slice = slice_for(wanted, region);
  if (!post_placeholder(pair, work, IBV_WC_BIND_MW)) return;
  window.region = &region;
  window.window.bind(static_cast<std::uint8_t>(work.bind_mw.rkey), slice,
                     (wanted.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : wanted.addr,
                     access_from(wanted.mw_access_flags & ~IBV_ACCESS_LOCAL_WRITE), type_2 ? &pair.pair : nullptr);
}

void post_invalidate(Pair& pair, const ibv_send_wr& work) {
  const auto [first, last] = Runtime::get().windows.equal_range(work.invalidate_rkey >> 8);
  for (auto each = first; each != last; ++each) {
    auto& window = static_cast<Window&>(*each->second);
    if (window.pd != pair.qp_base.pd || window.type != IBV_MW_TYPE_2) continue;
    require(!window.window.bound() || window.window.key() == work.invalidate_rkey,
            "the window has another key now");
    if (post_placeholder(pair, work, IBV_WC_LOCAL_INV)) window.window.invalidate();
    return;
  }
  fail(EINVAL, "the key is not that of a type 2 window of the queue pair's protection domain");
}

void require_no_windows(const Region& region) {
  if ((region.flags & IBV_ACCESS_MW_BIND) == 0) return;
  for (const auto& [stem, object] : Runtime::get().windows) {
    const auto& window = static_cast<const Window&>(*object);
    if (window.region == &region && window.window.bound()) fail(EBUSY, "a window is still bound to the region");
  }
}

void install_window_calls(Context& context) noexcept {
  ibv_context_ops& calls = context.context.ops;
  calls.alloc_mw = [](ibv_pd* domain, ibv_mw_type type) -> ibv_mw* {
    return or_null([&] {
      require(type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2, "no such type of window");
      Domain& parent = ours(domain);
      return &Runtime::get().add(std::make_unique<Window>(parent, type), parent.owner, {&parent});
    });
  };
  calls.dealloc_mw = [](ibv_mw* window) { return destroy(static_cast<Window&>(*window)); };
  calls.bind_mw = bind_type_1;
}

}  // namespace yonder::dropin
