#pragma once

#include "soft/memory/protection_domain.hpp"
#include "soft/shm/file_exchange.hpp"
#include "soft/shm/lane.hpp"

namespace yonder::soft::shm {

/// The connecting side writes the first lane.
using Lanes = std::array<Lane, 2>;

/// The socket and the lanes of one connection. It outlives the wire while the peer is inside a copy. The socket
/// carries wake-ups and adopted files, and its end shows the peer's death.
class Session final : public PeerWriter {
 public:
  Session(Descriptor peer_socket, const Descriptor& lanes, bool connecting);

  [[nodiscard]] std::uint32_t announced_key() const noexcept override { return in.held_key.load(); }
  [[nodiscard]] bool alive() const noexcept override;
  [[nodiscard]] bool gone() const noexcept override;

  void wake_peer() const noexcept;
  /// Takes one packet from the socket, and returns whether the peer is still there.
  [[nodiscard]] bool drain() noexcept;
  /// Publishes `ended`. Afterwards the peer starts no access to our memory.
  void end(std::uint32_t ended) noexcept;

  const Descriptor socket;
  FileExchange files{socket};

 private:
  Mapping mapping_;
  /// Set after the barrier that makes a `held_key` of 0 final.
  std::atomic<bool> ended_ = false;

 public:
  Lane& out;
  Lane& in;
};

}  // namespace yonder::soft::shm
