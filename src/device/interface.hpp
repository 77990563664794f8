// The one private interface between the queue tier and a device. Unless a comment says more, each call means what
// its namesake in include/yonder/rdma means. Devices never call user code. Objects are made by make_shared and keep
// their parents alive. The queue tier checks what is common (sizes of private data, limits against the device's,
// that the objects of one call belong together), and does not destroy objects that a forked child inherited.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/data_path.hpp"
#include "device/stream.hpp"
#include "device/traffic.hpp"
#include "yonder/access.hpp"
#include "yonder/error.hpp"
#include "yonder/rdma/attributes.hpp"
#include "yonder/rdma/datagram.hpp"
#include "yonder/rdma/queue_pair.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::device {

class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  /// See yonder/rdma/native.hpp.
  [[nodiscard]] virtual void* native_handle() const noexcept { return nullptr; }
  [[nodiscard]] virtual void* native_id() const noexcept { return nullptr; }
};

/// For a call that the queue tier lets through, and that this kind of object has no use for.
[[noreturn]] inline void not_supported() {
  throw Error(Errc::unsupported, "the device does not support this call");
}

class ProtectionDomain;

/// Something made from a protection domain.
class Protected : public Object {
 public:
  const ProtectionDomain* protection = nullptr;  ///< Set by the queue tier, for its checks.
};

class Region : public Protected {
 public:
  virtual void revoke() noexcept = 0;
  [[nodiscard]] virtual bool idle() const noexcept = 0;

  std::span<std::byte> bytes;
  std::uint64_t address = 0;
  std::uint32_t local_key = 0;
  std::uint32_t remote_key = 0;
};

/// Works on every device: one without usable windows makes a registration for each bind.
class Window : public Protected {
 public:
  virtual void revoke() noexcept = 0;
  [[nodiscard]] virtual bool idle() const noexcept = 0;

  std::uint32_t key = 0;
};

class AddressHandle : public Protected {};

class Membership : public Object {
 public:
  /// The connection manager's queue key for IP multicast, RDMA_UDP_QKEY.
  static constexpr std::uint32_t usual_queue_key = 0x0123'4567;

  rdma::Endpoint group;
  std::uint32_t queue_key = usual_queue_key;
};

class Device;

class ProtectionDomain : public Object {
 public:
  /// `memory` may be empty, with a null pointer.
  virtual std::shared_ptr<Region> register_memory(std::span<std::byte> memory, Access access,
                                                  std::uint64_t address) = 0;
  virtual std::shared_ptr<Region> allocate(std::size_t size, Access access) = 0;
  virtual std::shared_ptr<Window> create_window() = 0;
  virtual std::shared_ptr<AddressHandle> create_address_handle(const rdma::Endpoint& peer, const rdma::Path& path,
                                                               const Tuning& tuning) = 0;

  std::shared_ptr<Device> device;
  Capabilities capabilities;
};

/// There is one object for each device in a process, so pointers can be compared.
class Device : public Object {
 public:
  virtual std::shared_ptr<ProtectionDomain> create_protection_domain(GrantMethod grants, PcieOrdering ordering) = 0;
  [[nodiscard]] virtual std::vector<rdma::PortAttributes> ports() const = 0;
  virtual std::shared_ptr<Membership> join(const SocketAddress& group, const rdma::JoinOptions& options) = 0;

  rdma::DeviceAttributes attributes;
};

class Link : public Object {
 public:
  virtual void reject(std::span<const std::byte> private_data) noexcept = 0;
  [[nodiscard]] virtual std::string describe() const = 0;

  Transport transport{};
  bool incoming = false;
  std::shared_ptr<Device> device;  ///< Null until the address is resolved.
  SocketAddress peer;
  std::string peer_name;  ///< Only on shm, where the address may tell nothing.
};

class Listener : public Object {
 public:
  SocketAddress address;
};

struct Event {
  rdma::EventType type{};
  std::uint64_t tag = 0;
  std::vector<std::byte> private_data{};
  std::shared_ptr<Link> request{};
  std::optional<Error> error{};
  bool in_completion = false;
};

class Engine;

class Channel : public Object {
 public:
  [[nodiscard]] virtual int descriptor() const noexcept = 0;
  /// Makes progress, and never blocks.
  virtual std::optional<std::uint64_t> take() noexcept = 0;

  Engine* engine = nullptr;
  Device* device = nullptr;
};

class CompletionQueue : public Object {
 public:
  virtual std::size_t poll(std::span<rdma::Completion> completions) noexcept = 0;
  virtual void arm() noexcept = 0;
  virtual void arm_solicited() noexcept = 0;
  virtual bool grow(std::uint32_t depth) noexcept = 0;

  Engine* engine = nullptr;
  Device* device = nullptr;
};

class SharedReceiveQueue : public Protected {
 public:
  virtual rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept = 0;
  virtual void arm(std::uint32_t level) = 0;

  Engine* engine = nullptr;
  rdma::SharedReceiveLimits limits;
};

/// A device hides its quirks here: a signalled Write that is not `unconfirmed` completes only once it is placed, a
/// Read may scatter, and a Read's destination needs only `local_write`.
class QueuePair : public Protected {
 public:
  virtual void connect(const rdma::ConnectOptions& options) = 0;
  virtual void accept(const rdma::ConnectOptions& options) = 0;
  virtual void disconnect() noexcept = 0;
  virtual rdma::Posted post_send(std::span<const rdma::SendRequest> requests) noexcept = 0;
  virtual rdma::Posted post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept = 0;
  /// Of a reliable queue pair with a link, once that is established.
  virtual DataPath* data_path() noexcept = 0;
  /// Before it connects or accepts. Only the soft device has one.
  virtual StreamReader* open_stream(const StreamSetup& /*setup*/) { return nullptr; }
  /// `slice` lies inside `region`, and may be empty. If it throws, the queue pair is unharmed.
  virtual bool bind(Window& window, Region& region, std::span<std::byte> slice, Access access,
                    std::uint64_t id) = 0;
  virtual bool invalidate(Window& window, std::uint64_t id) = 0;
  virtual void assume_soft_peer() noexcept {}
  [[nodiscard]] virtual Traffic traffic() const noexcept { return {}; }
  [[nodiscard]] virtual SocketAddress local_address() const noexcept = 0;
  [[nodiscard]] virtual SocketAddress peer_address() const noexcept { return peer; }
  [[nodiscard]] virtual Transport current_transport() const noexcept { return transport; }

  /// Only without a link. The move was legal a moment ago, and the options fit the type.
  virtual void change_state(rdma::QueuePairState /*state*/, const rdma::MoveOptions& /*options*/) {
    not_supported();
  }
  [[nodiscard]] virtual rdma::QueuePairStatus status() const = 0;
  virtual void take_link(const std::shared_ptr<Link>& /*link*/) { not_supported(); }
  /// Only for datagrams, and with a multicast GID. Detaching from a group that is not attached is
  /// `invalid_argument`.
  virtual void attach(const rdma::Endpoint& /*group*/) { not_supported(); }
  virtual void detach(const rdma::Endpoint& /*group*/) { not_supported(); }

  rdma::QueueLimits limits;
  Transport transport{};
  SocketAddress peer;
  std::uint32_t queue_pair_number = 0;
  rdma::QueuePairType type{};  ///< This and `linked` are set by the queue tier.
  bool linked = false;
};

struct QueuePairSetup {
  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<Link> link;  ///< Null by hand. A request may come from another engine, of another thread.
  std::shared_ptr<CompletionQueue> sends;
  std::shared_ptr<CompletionQueue> receives;
  std::uint64_t tag = 0;
  rdma::QueueLimits limits;
  std::shared_ptr<SharedReceiveQueue> shared_receives{};
  /// Its `psn` is set. Its `limits` and `shared_receives` are those above.
  rdma::QueuePairOptions options{};
};

/// The part of an `rdma::Engine` that serves one kind of device: the soft device, or all verbs devices.
class Engine : public Object {
 public:
  virtual std::shared_ptr<Channel> create_channel(const std::shared_ptr<Device>& device) = 0;
  virtual std::shared_ptr<CompletionQueue> create_completion_queue(const std::shared_ptr<Device>& device,
                                                                   std::uint32_t depth,
                                                                   std::shared_ptr<Channel> channel,
                                                                   std::uint64_t tag) = 0;
  virtual std::shared_ptr<QueuePair> create_queue_pair(const QueuePairSetup& setup) = 0;
  virtual std::shared_ptr<SharedReceiveQueue> create_shared_receive_queue(
      const std::shared_ptr<ProtectionDomain>& domain, std::uint64_t tag,
      const rdma::SharedReceiveLimits& limits) = 0;
  virtual std::shared_ptr<Link> resolve(Transport transport, const SocketAddress& peer, std::uint64_t tag,
                                        const rdma::RouteOptions& options) = 0;
  /// The IPv6 wildcard covers IPv4 too.
  virtual std::shared_ptr<Listener> listen(Transport transport, const SocketAddress& address, std::uint64_t tag,
                                           const rdma::ListenOptions& options) = 0;

  /// Makes progress, and never blocks. A busy caller comes every few tens of microseconds.
  virtual std::optional<Event> poll() = 0;
  virtual void flush() noexcept {}
  [[nodiscard]] virtual std::uint64_t activity() const noexcept { return 0; }
  [[nodiscard]] virtual bool polls_sockets() const noexcept { return false; }

  /// Fixed for the engine's life. After a successful `arm`, one becomes readable at the next event, time-out, or
  /// completion on a queue without a channel.
  [[nodiscard]] virtual std::span<const int> descriptors() const noexcept = 0;
  /// The caller has polled everything empty. False means that something may have come since: poll, and arm again.
  /// `sleeping` says that the caller is about to sleep on the descriptors inside the library.
  virtual bool arm(bool sleeping) noexcept = 0;
  /// Follows each successful `arm`, and makes the descriptors unreadable again once everything is polled.
  virtual void disarm() noexcept = 0;
  /// For a caller that waits for this engine alone: arms, sleeps, disarms and handles what woke it, in one system
  /// call. A write to the eventfd `interrupt`, which is always the same, also ends the sleep, and is never read.
  /// `interrupted` is set before that write. False means that the engine cannot do this, and has done nothing.
  virtual bool sleep(std::optional<std::chrono::nanoseconds> /*timeout*/, int /*interrupt*/,
                     const std::atomic<bool>& /*interrupted*/) noexcept {
    return false;
  }
};

}  // namespace yonder::device
