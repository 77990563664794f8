// What the shm wire does with no help from the peer.
#pragma once

#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {

constexpr Access remote_right(rdma::Opcode opcode) noexcept {
  if (opcode == rdma::Opcode::write) return Access::write;
  return opcode == rdma::Opcode::read ? Access::read : Access::atomic;
}

constexpr Access local_right(rdma::Opcode opcode) noexcept {
  return opcode == rdma::Opcode::write ? Access::none : Access::local_write;
}

[[gnu::always_inline]] inline Fault Wire::reach(rdma::Opcode opcode, std::uint32_t key, std::uint64_t address,
                                                std::uint32_t length) noexcept {
  if (!peer_.look_up(key)) [[unlikely]]
    return Fault::bad_key;
  const Fault fault = peer_.view().check(peer_number_, address, length, remote_right(opcode));
  if (fault != Fault::none || !is_atomic(opcode) || !peer_.reachable()) return fault;
  return (address | address_of(peer_.at(address))) % 8 == 0 ? Fault::none : Fault::bad_request;
}

[[gnu::always_inline]] inline bool Wire::still_allowed() const noexcept {
  return peer_.view().guard.live() && in_.ended.load() == 0;
}

[[gnu::always_inline]] inline void Wire::unhold() noexcept { out_.held_key.store(0, std::memory_order_release); }

[[gnu::always_inline]] inline bool Wire::hold(std::uint32_t key, bool light) noexcept {
  announce(out_.held_key, key, light);
  if (still_allowed()) [[likely]]
    return true;
  unhold();
  return false;
}

[[gnu::always_inline]] inline bool Wire::keep_read(std::byte* into, std::size_t size) noexcept {
  order_loads();
  if (still_allowed()) [[likely]]
    return true;
  std::memset(into, 0, size);
  return false;
}

[[gnu::always_inline]] inline bool Wire::carry_out(const Direct& direct) noexcept {
  if (hung_up_) return false;
  std::byte* remote = peer_.at(direct.address);
  if (direct.opcode == rdma::Opcode::read) {
    fetch_bytes(direct.local, remote, direct.length);
    return keep_read(direct.local, direct.length);
  }
  if (!hold(direct.key, light_)) return false;
  if (direct.opcode == rdma::Opcode::write) {
    place_bytes(remote, direct.local, direct.length);
  } else {
    const std::uint64_t before =
        apply_atomic(remote, direct.opcode == rdma::Opcode::fetch_add, direct.operand, direct.compare);
    std::memcpy(direct.local, &before, 8);
  }
  unhold();
  return true;
}

}  // namespace yonder::soft::shm
