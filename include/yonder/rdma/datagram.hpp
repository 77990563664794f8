#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "yonder/rdma/device.hpp"
#include "yonder/rdma/endpoint.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::device {
class Membership;
}

namespace yonder::rdma {

/// A datagram's receive starts with this many bytes of routing header, which count in its completion's length.
inline constexpr std::size_t routing_header_size = 40;

/// The way to one port or multicast group. It must outlive the requests that use it. Thread-safe.
class YONDER_API AddressHandle {
 public:
  /// It takes the peer's LID and GID, and the service level and traffic class of `tuning`.
  AddressHandle(const ProtectionDomain& domain, const Endpoint& peer, const Path& path = {},
                const Tuning& tuning = {});
  AddressHandle(AddressHandle&&) noexcept = default;
  AddressHandle& operator=(AddressHandle&&) noexcept = default;
  ~AddressHandle() = default;

  /// A queue pair at this address. A queue key with its top bit set stands for the sender's own.
  [[nodiscard]] Destination destination(std::uint32_t number, std::uint32_t queue_key) const noexcept {
    return {state_.get(), number, queue_key};
  }

 private:
  friend Internals;
  std::shared_ptr<device::AddressHandle> state_;
};

/// A view of a received datagram.
struct YONDER_API Datagram {
  /// `buffer` is the receive's memory. Throws `invalid_argument` unless the completion is that of a datagram that
  /// lies within it.
  Datagram(const Completion& completion, std::span<const std::byte> buffer);

  /// An InfiniBand global route header, an IPv6 header, or 20 undefined bytes and an IPv4 header. It is empty if
  /// the datagram came without one, as it may inside an InfiniBand subnet.
  std::span<const std::byte> header;
  std::span<const std::byte> payload;
  Endpoint sender;  ///< Its PSN is 0.
};

struct JoinOptions {
  Path path{};
  std::chrono::milliseconds timeout{10'000};
};

/// Keeps a port in the multicast group of an IP address. Queue pairs receive from it once they `attach`.
class YONDER_API Membership {
 public:
  /// On InfiniBand it waits for the subnet manager.
  Membership(const Device& device, const SocketAddress& group, const JoinOptions& options = {});
  Membership(Membership&&) noexcept = default;
  Membership& operator=(Membership&&) noexcept = default;
  ~Membership() = default;

  /// For `QueuePair::attach` and for an address handle. Its number is `multicast_number`.
  [[nodiscard]] Endpoint group() const noexcept;
  /// What the group's queue pairs and their Sends use.
  [[nodiscard]] std::uint32_t queue_key() const noexcept;

 private:
  friend Internals;
  std::shared_ptr<device::Membership> state_;
};

}  // namespace yonder::rdma
