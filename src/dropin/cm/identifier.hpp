// The objects of librdmacm. As in objects.hpp, functions throw and are called under the runtime's lock.
#pragma once

#include <rdma/rdma_cma.h>

#include <map>

#include "dropin/objects.hpp"

namespace yonder::dropin {

struct Identifier;

struct ManagerEvent : rdma_cm_event {
  /// The identifier that is kept until this is acknowledged: for a request, the listener.
  [[nodiscard]] Identifier& holder() const noexcept;

  /// Programs count on InfiniBand's padding with zeros.
  alignas(std::max_align_t) std::array<std::byte, 256> data{};
};

using ManagerEvents = EventQueue<std::unique_ptr<ManagerEvent>>;

struct EventChannel final : rdma_event_channel, Object {
  EventChannel() : rdma_event_channel{} { fd = events->descriptor(); }
  [[nodiscard]] int descriptor() const noexcept { return fd; }

  /// Shared with its identifiers, which some programs destroy after it.
  const std::shared_ptr<ManagerEvents> events = std::make_shared<ManagerEvents>();
};

/// librdmacm keeps fields of its own behind the public ones. A call that is newer than this library finds zeros
/// there, and then fails to write its command to the channel.
struct PaddedIdentifier : rdma_cm_id {
  std::array<std::byte, 512> zeros{};
};

struct Identifier final : PaddedIdentifier, Object, PairWatcher {
  enum class State : std::uint8_t {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    requested,
    connecting,
    connected,
    ended
  };

  /// How a datagram identifier asks for its peer's queue pair: see inquiry.cpp.
  struct Inquiry {
    rdma::CompletionQueue completions;
    rdma::QueuePair pair;
  };

  Identifier(void* user, rdma_port_space space);
  ~Identifier() override;
  /// From its listeners and its inquiry.
  void on_event(rdma::Event& news) override;
  /// Reports the end of the connection, unless that is to wait.
  bool try_again() override;
  void withdraw_events() override;
  void on_pair_event(rdma::Event& news) override;
  void on_pair_destroyed() noexcept override;

  /// Null makes it synchronous, with a channel of its own.
  void move_to_channel(rdma_event_channel* wanted);
  static std::unique_ptr<ManagerEvent> make_event(Identifier& about, rdma_cm_event_type type, int status = 0,
                                                  Bytes data = {});
  void report(rdma_cm_event_type type, int status = 0, Bytes data = {}) {
    events->push(make_event(*this, type, status, data));
  }
  void set_addresses(const SocketAddress& local, const std::optional<SocketAddress>& remote = {});
  void bind_to_device();
  void watch(Pair& pair) noexcept;
  void offer(rdma::Event& news);
  [[nodiscard]] bool carries_datagrams() const noexcept { return qp_type == IBV_QPT_UD; }

  State state = State::idle;
  bool synchronous = false;
  bool incoming = false;
  std::shared_ptr<ManagerEvents> events;
  /// Once the connection has ended: until when its event waits for the program to poll what came before.
  std::optional<Clock::time_point> end_waits_until;

  bool ipv6_only = false;  ///< This and the next two are from rdma_set_option.
  std::uint8_t ack_timeout = 0;
  std::uint8_t type_of_service = 0;

  std::optional<SocketAddress> source;  ///< If the program chose one.
  std::vector<rdma::Listener> listeners;
  std::vector<rdma::Event> early_requests;  ///< Those between rdma_bind_addr and rdma_listen.
  std::size_t waiting_requests = 0;
  std::optional<ibv_qp_init_attr> pair_for_requests;  ///< From rdma_create_ep.

  std::optional<rdma::Link> request;
  Pair* watched = nullptr;   ///< Its own queue pair, or the one that the program named by number.
  Pair* stand_in = nullptr;  ///< Ours, with its completion queue, if the one that was named cannot be connected.
  std::optional<Inquiry> inquiry;
  std::map<std::array<std::uint8_t, 16>, bool> groups;  ///< By GID: whether it receives from them.
  ibv_sa_path_rec path{};
  std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)> address_info{nullptr, rdma_freeaddrinfo};
};

inline Identifier& ours(rdma_cm_id* id) noexcept { return static_cast<Identifier&>(*id); }
inline EventChannel& ours(rdma_event_channel* channel) noexcept { return static_cast<EventChannel&>(*channel); }
inline Identifier& ManagerEvent::holder() const noexcept { return ours(listen_id != nullptr ? listen_id : id); }

/// The protection domain, and with it the context, that identifiers start with.
Domain& default_domain();
SocketAddress address_from(const sockaddr* address);
/// Between the ports that the program sees and those that the wires use, which differ by the port offset.
SocketAddress to_wire(SocketAddress address);
SocketAddress from_wire(SocketAddress address);
void set_ipv6_only(Identifier& id, bool only);
/// What a move of its queue pair to `state` takes, and the mask for that.
ibv_qp_attr attributes_for(const Identifier& id, ibv_qp_state state, int& mask);
/// To the identifier's peer. The link's own events are of no interest.
rdma::Link link_to_peer(const Identifier& id);

/// For a synchronous identifier, waits for the event that ends a call and gives that call's result. It is called
/// without the lock.
int await_outcome(Identifier& id);

/// A datagram identifier's halves of connect, accept and reject.
void inquire(Identifier& id, Bytes data);
/// The program's part of a request's private data, if it is an inquiry.
std::optional<Bytes> read_inquiry(Bytes data) noexcept;
/// With the number of a queue pair, or nothing to reject.
void answer_inquiry(Identifier& id, std::optional<std::uint32_t> number, Bytes data);
void take_answer(Identifier& id, const rdma::Event& news);

}  // namespace yonder::dropin
