#pragma once

#include "device/data_path.hpp"
#include "soft/memory/copy.hpp"
#include "soft/progress/barrier.hpp"
#include "soft/shm/duplex.hpp"
#include "soft/shm/peer_memory.hpp"

namespace yonder::soft::shm {

/// Writes, Reads and atomics on the peer's arena, with no help from the peer.
///
/// A writer announces its key and then checks that it is live, so a revoke can wait for it. A reader checks after
/// its copy, and wipes the bytes if they may be from after a revoke.
class DirectAccess {
 public:
  /// The most bytes under one check of the key, so that a revoke can finish.
  static constexpr std::uint32_t longest_copy = 256 << 10;

  /// `queue_pair` is what the peer's windows name. `light` says that both sides have heavy barriers.
  DirectAccess(PeerMemory memory, Duplex& duplex, std::uint64_t queue_pair, bool light) noexcept
      : peer(std::move(memory)), out_(duplex.out), in_(duplex.in), light_(light), queue_pair_(queue_pair) {
    peer.set_user(queue_pair);
  }

  static constexpr Access right_for(rdma::Opcode opcode) noexcept {
    if (opcode == rdma::Opcode::write) return Access::write;
    return opcode == rdma::Opcode::read ? Access::read : Access::atomic;
  }

  /// Looks the key up, and makes the checks that the peer would make. The memory may still be out of reach.
  [[gnu::noinline]] Fault check(rdma::Opcode opcode, std::uint32_t key, std::uint64_t address,
                                std::uint64_t size) noexcept {
    if (!peer.look_up(key)) return Fault::bad_key;
    const Fault fault = peer.view().check(queue_pair_, address, size, right_for(opcode));
    if (fault != Fault::none || right_for(opcode) != Access::atomic || !peer.reachable()) return fault;
    return (address | address_of(peer.at(address))) % 8 == 0 ? Fault::none : Fault::bad_request;
  }

  /// Carries the step out if its key is the one that was looked up last, is live and allows it. After false, a
  /// Read's destination may have been zeroed.
  [[gnu::always_inline]] bool execute(const device::Step& step) noexcept {
    using rdma::Opcode;
    if (step.opcode == Opcode::read) {
      std::byte* from = peer.open(step.remote_key, step.remote_address, step.size, Access::read);
      // Also before the copy: touching memory that the peer has freed would give it pages again.
      if (from == nullptr || !peer.view().guard.live()) [[unlikely]]
        return false;
      fetch_bytes(step.data, from, step.size);
      order_loads();
      if (still_allowed()) [[likely]]
        return true;
      std::memset(step.data, 0, step.size);
      return false;
    }
    const bool write = step.opcode == Opcode::write;
    std::byte* to = write ? peer.open(step.remote_key, step.remote_address, step.size, Access::write)
                          : peer.open(step.remote_key, step.remote_address, 8, Access::atomic);
    if (to == nullptr || (!write && (step.remote_address | address_of(to)) % 8 != 0)) [[unlikely]]
      return false;
    announce(out_.held_key, step.remote_key, light_);
    const bool allowed = still_allowed();
    if (allowed && write) [[likely]] {
      place_bytes(to, step.data, step.size);
    } else if (allowed) {
      const std::uint64_t before = apply_atomic(to, step.opcode == Opcode::fetch_add, step.operand, step.compare);
      std::memcpy(step.data, &before, 8);
    }
    out_.held_key.store(0, std::memory_order_release);
    return allowed;
  }

  PeerMemory peer;

 private:
  [[nodiscard]] bool still_allowed() const noexcept { return peer.view().guard.live() && in_.ended.load() == 0; }

  Lane& out_;
  Lane& in_;
  const bool light_;
  const std::uint64_t queue_pair_;
};

}  // namespace yonder::soft::shm
