// The objects of libibverbs. Each starts with the structure that the program sees. Functions that make or change
// them throw, and are called under the runtime's lock.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <set>

#include "dropin/runtime.hpp"

namespace yonder::dropin {

inline constexpr std::uint8_t the_port = 1;
inline constexpr std::uint16_t the_partition_key = 0xffff;
inline constexpr std::uint32_t most_inlined = 1024;
inline constexpr std::uint32_t port_capabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
inline constexpr unsigned changed_by_peers = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
/// Programs make a queue of the greatest depth without a thought, so this is less than the device allows.
inline constexpr std::uint32_t most_completions = 1U << 22;

struct Context final : verbs_context, Object {
  struct Event {
    ibv_async_event event;
    Object* source;
  };

  Context();
  [[nodiscard]] int descriptor() const noexcept { return events.descriptor(); }

  EventQueue<Event> events;
};

struct Domain final : ibv_pd, Object {
  explicit Domain(Context& parent) : ibv_pd{&parent.context, 0}, domain(Runtime::get().device) {}

  rdma::ProtectionDomain domain;
};

struct Region final : ibv_mr, Object {
  Region(Domain& parent, rdma::MemoryRegion made, unsigned access) : ibv_mr{}, region(std::move(made)) {
    describe(parent, access);
  }
  void describe(Domain& parent, unsigned access) noexcept;

  rdma::MemoryRegion region;
  unsigned flags = 0;
};

struct AddressHandle final : ibv_ah, Object {
  AddressHandle(Domain& parent, const rdma::Endpoint& peer)
      : ibv_ah{parent.context, &parent, 0}, address(parent.domain, peer) {}

  rdma::AddressHandle address;
};

struct Channel final : ibv_comp_channel, Object {
  explicit Channel(Context& parent);
  [[nodiscard]] int descriptor() const noexcept { return fd; }

  rdma::CompletionChannel channel;
};

/// An ibv_cq_ex starts as an ibv_cq does.
struct Completions final : ibv_cq_ex, Object {
  Completions(Context& parent, const ibv_cq_init_attr_ex& wanted);
  void on_event(rdma::Event& event) override;
  [[nodiscard]] ibv_cq* plain() noexcept { return ibv_cq_ex_to_cq(this); }

  rdma::CompletionQueue queue;
  std::mutex polling;  ///< From ibv_start_poll to ibv_end_poll, for `current`.
  ibv_wc current{};

  /// What the program is to see of requests that the device knows as Writes, by the ids that they were posted with.
  std::unordered_map<std::uint64_t, std::pair<std::uint64_t, ibv_wc_opcode>> renamed;
  /// Relaxed: it is set before such a request is posted, and the device's lock orders that with the poll.
  std::atomic<bool> has_renamed = false;
};

struct SharedReceives final : ibv_srq, Object {
  SharedReceives(Domain& parent, const ibv_srq_init_attr& wanted);
  void on_event(rdma::Event& event) override;

  rdma::SharedReceiveQueue queue;
  std::uint32_t limit = 0;
};

/// What a queue pair tells the connection manager.
class PairWatcher {
 public:
  virtual void on_pair_event(rdma::Event& event) = 0;
  virtual void on_pair_destroyed() noexcept = 0;

 protected:
  ~PairWatcher() = default;
};

/// The requests between ibv_wr_start and ibv_wr_complete. Each has its own room for a list and for inlined bytes.
struct Draft {
  explicit Draft(const ibv_qp_cap& limits);

  std::mutex mutex;
  std::vector<ibv_send_wr> requests;
  std::vector<ibv_sge> pieces;
  std::vector<std::byte> bytes;
  std::size_t count = 0;
  int error = 0;
};

struct Pair final : ibv_qp_ex, Object {
  /// No soft queue pair has this number. As a destination, it says that the connection manager brings the peer.
  static constexpr std::uint32_t managed_peer = 1;

  Pair(Domain& parent, const ibv_qp_init_attr_ex& wanted);
  ~Pair() override;
  void on_event(rdma::Event& event) override;

  void modify(const ibv_qp_attr& wanted, int mask);
  /// Brings `qp_base.state` up to date.
  ibv_qp_state refresh_state();

  rdma::QueuePair pair;
  const ibv_qp_cap limits;
  const bool signals_all;
  std::optional<Draft> draft;  ///< If it was made for the ibv_wr calls.
  ibv_qp_attr attributes{};
  std::set<std::array<std::uint8_t, 16>> groups;
  bool managed = false;  ///< Its moves past init are the connection manager's, and ibv_modify_qp only notes them.
  bool spent = false;    ///< It was reset while it was managed.
  /// The peer may be any iWARP device, so a Write completes when it has left, as on those: siw cannot take the
  /// empty Read that would confirm it. Relaxed: it is set before the program learns of the connection.
  std::atomic<bool> acts_as_iwarp = false;
  PairWatcher* watcher = nullptr;
  const bool counts_bytes;  ///< For the log, if that is on.
  std::atomic<std::uint64_t> bytes_posted = 0;
};

inline Context& ours(ibv_context* context) noexcept { return static_cast<Context&>(*verbs_get_ctx(context)); }
inline Domain& ours(ibv_pd* domain) noexcept { return static_cast<Domain&>(*domain); }
inline AddressHandle& ours(ibv_ah* address) noexcept { return static_cast<AddressHandle&>(*address); }
inline Channel& ours(ibv_comp_channel* channel) noexcept { return static_cast<Channel&>(*channel); }
inline Completions& ours(ibv_cq_ex* queue) noexcept { return static_cast<Completions&>(*queue); }
inline Completions& ours(ibv_cq* queue) noexcept { return ours(reinterpret_cast<ibv_cq_ex*>(queue)); }
inline SharedReceives& ours(ibv_srq* queue) noexcept { return static_cast<SharedReceives&>(*queue); }
inline Pair& ours(ibv_qp_ex* pair) noexcept { return static_cast<Pair&>(*pair); }
inline Pair& ours(ibv_qp* pair) noexcept { return ours(reinterpret_cast<ibv_qp_ex*>(pair)); }

template <class Theirs>
auto* ours_or_null(Theirs* object) noexcept {
  return object == nullptr ? nullptr : &ours(object);
}

/// The body of each ibv_destroy call.
inline int destroy(Object& object) noexcept {
  return or_errno([&] { Runtime::get().destroy(object); });
}

inline rdma::Gid gid_from(const ibv_gid& gid) noexcept { return std::bit_cast<rdma::Gid>(gid); }
inline ibv_gid to_verbs(const rdma::Gid& gid) noexcept { return std::bit_cast<ibv_gid>(gid); }

ibv_device* the_device() noexcept;
ibv_device_attr describe_device();
Context& open_context();
Domain& create_domain(Context& context);
Access access_from(unsigned flags) noexcept;
Channel& create_channel(Context& context);
Completions& create_completions(Context& context, const ibv_cq_init_attr_ex& wanted);
/// These two write the limits that were granted into `wanted`.
SharedReceives& create_shared_receives(ibv_pd* domain, ibv_srq_init_attr& wanted);
Pair& create_pair(ibv_qp_init_attr_ex& wanted);
/// The mask of the step forward to INIT, RTR or RTS.
int required_attributes(ibv_qp_type type, ibv_qp_state to);
ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& wanted, ibv_pd* domain) noexcept;

/// Posts `request` in place of `work`, whose completion gets this opcode. No poll sees that before the lock is
/// free.
void post_as(Pair& pair, const ibv_send_wr& work, ibv_wc_opcode opcode, rdma::SendRequest request);
void post_bind(Pair& pair, const ibv_send_wr& work);
void post_invalidate(Pair& pair, const ibv_send_wr& work);
void require_no_windows(const Region& region);

/// The peer's GID. Without a global route it is zeros, which means this host.
rdma::Gid destination_of(const ibv_ah_attr& route);
ibv_ah_attr route_to(const rdma::Gid& gid) noexcept;
void attach(Pair& pair, const rdma::Gid& group);
void detach(Pair& pair, const rdma::Gid& group);

/// The calls that the header makes through pointers.
void install_completion_calls(Context& context) noexcept;
void install_pair_calls(Context& context) noexcept;
void install_posting_calls(Context& context) noexcept;
void install_window_calls(Context& context) noexcept;
void install_refusals(Context& context) noexcept;
void install_drafting_calls(Pair& pair) noexcept;

}  // namespace yonder::dropin
