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

  /// Carries out steps from the front that have the opcode and key of the first, under one check of that key, and
  /// gives their number. The key is the one that was looked up last. The destinations of Reads that do not count
  /// may have been zeroed.
  std::size_t execute(std::span<const device::Step> steps) noexcept {
    using rdma::Opcode;
    const Opcode opcode = steps[0].opcode;
    if (opcode == Opcode::read) return copy_run<Opcode::read>(steps);
    if (opcode == Opcode::write) return copy_run<Opcode::write>(steps);
    const bool done = opcode == Opcode::fetch_add ? execute_one<Opcode::fetch_add>(steps[0], 8, light_)
                                                  : execute_one<Opcode::compare_swap>(steps[0], 8, light_);
    return done ? 1 : 0;
  }

  /// The same for one step. `size` is the step's, and at most `longest_copy`. If it is a constant 8, this makes no
  /// call.
  template <rdma::Opcode Which>
  [[gnu::always_inline]] bool execute_one(const device::Step& step, std::uint64_t size, bool light) noexcept {
    std::byte* remote = peer.open(step.remote_key, right_for(Which)).find(step.remote_address, size);
    if (remote == nullptr || (Which > rdma::Opcode::read && (address_of(remote) | step.remote_address) % 8 != 0))
        [[unlikely]]
      return false;
    if constexpr (Which == rdma::Opcode::read) {
      if (!peer.view().guard.live()) return false;
      fetch_bytes(step.data, remote, size);
      order_loads();
      if (still_allowed()) [[likely]]
        return true;
      std::memset(step.data, 0, size);
      return false;
    } else {
      if (!hold(step.remote_key, light)) return false;
      if constexpr (Which == rdma::Opcode::write) {
        place_bytes(remote, step.data, size);
      } else {
        const std::uint64_t before =
            apply_atomic(remote, Which == rdma::Opcode::fetch_add, step.operand, step.compare);
        std::memcpy(step.data, &before, 8);
      }
      release();
      return true;
    }
  }

  [[nodiscard]] bool light() const noexcept { return light_; }

  PeerMemory peer;

 private:
  [[nodiscard]] bool still_allowed() const noexcept { return peer.view().guard.live() && in_.ended.load() == 0; }
  [[gnu::always_inline]] bool hold(std::uint32_t key, bool light) noexcept {
    announce(out_.held_key, key, light);
    return still_allowed() || (release(), false);
  }
  void release() noexcept { out_.held_key.store(0, std::memory_order_release); }

  template <rdma::Opcode Which>
  std::size_t copy_run(std::span<const device::Step> steps) noexcept {
    constexpr bool read = Which == rdma::Opcode::read;
    const std::uint32_t key = steps[0].remote_key;
    PeerMemory::Window window = peer.open(key, right_for(Which));
    // A reader checks before the copy too: touching memory that the peer has freed would give it pages again.
    if (!(read ? peer.view().guard.live() : hold(key, light_))) return 0;
    auto step = steps.begin();
    for (std::uint64_t left = longest_copy; step != steps.end(); left -= step++->size) {
      std::byte* remote = window.find(step->remote_address, step->size);
      if (step->opcode != Which || step->remote_key != key || step->size > left || remote == nullptr) break;
      if (step->size >= least_prefetched && step + 1 != steps.end()) prefetch(window, step[1]);
      read ? fetch_bytes(step->data, remote, step->size) : place_bytes(remote, step->data, step->size);
    }
    if constexpr (read) {
      order_loads();
      if (!still_allowed()) [[unlikely]] {
        for (const device::Step& copied : std::span(steps.begin(), step)) std::memset(copied.data, 0, copied.size);
        return 0;
      }
    } else {
      release();
    }
    return static_cast<std::size_t>(step - steps.begin());
  }

  /// The processor's own prefetching starts anew at each page, and only after the misses of its address translation
  /// and first line. This has those overlap the copy before.
  static constexpr std::size_t least_prefetched = 1 << 10;
  static void prefetch(const PeerMemory::Window& window, const device::Step& next) noexcept {
    const std::byte* remote = window.find(next.remote_address, 1);
    __builtin_prefetch(remote);
    __builtin_prefetch(next.data);
  }

  Lane& out_;
  Lane& in_;
  const bool light_;
  const std::uint64_t queue_pair_;
};

}  // namespace yonder::soft::shm
