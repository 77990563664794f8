// What the shm wire does with no help from the peer.
#include "soft/shm/wire.hpp"

namespace yonder::soft::shm {
namespace {

using rdma::Opcode;

constexpr Access remote_right(Opcode opcode) noexcept {
  if (opcode == Opcode::write) return Access::write;
  return opcode == Opcode::read ? Access::read : Access::atomic;
}

constexpr Access local_right(Opcode opcode) noexcept {
  return opcode == Opcode::write ? Access::none : Access::local_write;
}

}  // namespace

[[gnu::always_inline]] inline Fault Wire::reach(Opcode opcode, std::uint32_t key, std::uint64_t address,
                                                std::uint32_t length) noexcept {
  if (!peer_.look_up(key)) [[unlikely]]
    return Fault::bad_key;
  const Fault fault = peer_.view().check(peer_number_, address, length, remote_right(opcode));
  if (fault != Fault::none || !is_atomic(opcode) || !peer_.reachable()) return fault;
  return (address | address_of(peer_.at(address))) % 8 == 0 ? Fault::none : Fault::bad_request;
}

[[gnu::always_inline]] inline bool Wire::carry_out(const Direct& direct) noexcept {
  std::byte* remote = peer_.at(direct.address);
  const auto allowed = [&] { return peer_.view().guard.live() && !peer_ended(); };
  if (direct.opcode == Opcode::read) {
    fetch_bytes(direct.local, remote, direct.length);
    order_loads();
    if (allowed()) [[likely]]
      return true;
    // The bytes may be from after the revoke.
    std::memset(direct.local, 0, direct.length);
    return false;
  }

  announce(out_.held_key, direct.key, light_);
  const bool done = allowed();
  if (done && direct.opcode == Opcode::write) {
    place_bytes(remote, direct.local, direct.length);
  } else if (done) {
    const std::uint64_t before =
        apply_atomic(remote, direct.opcode == Opcode::fetch_add, direct.operand, direct.compare);
    std::memcpy(direct.local, &before, 8);
  }
  out_.held_key.store(0, std::memory_order_release);
  return done;
}

bool Wire::try_now(const rdma::SendRequest& request) noexcept {
  wake_up();
  switch (request.opcode) {
    case Opcode::send: return send_now(request);
    case Opcode::write: return copy_now<Opcode::write>(request);
    case Opcode::read: return copy_now<Opcode::read>(request);
    case Opcode::fetch_add: return copy_now<Opcode::fetch_add>(request);
    case Opcode::compare_swap: return copy_now<Opcode::compare_swap>(request);
    default: return false;
  }
}

template <Opcode Which>
bool Wire::copy_now(const rdma::SendRequest& request) noexcept {
  constexpr Opcode opcode = Which;
  if (request.local.size() != 1) return false;
  const rdma::Piece& piece = request.local.front();
  if (is_atomic(opcode) ? piece.length != 8 : piece.length > piece_size) return false;
  std::byte* local =
      request.inlined ? pointer_to(piece.address) : pair_.memory().resolve(piece, local_right(opcode));
  return local != nullptr &&
         reach(opcode, request.remote_key, request.remote_address, piece.length) == Fault::none &&
         peer_.reachable() &&
         carry_out({opcode, request.remote_key, request.remote_address, local, piece.length, request.operand,
                    request.compare});
}

[[gnu::flatten]] bool Wire::send_now(const rdma::SendRequest& request) noexcept {
  std::uint64_t length = 0;
  for (const rdma::Piece& piece : request.local) length += piece.length;
  if (!request.inlined || length > Lane::largest_payload || peer_ended()) return false;
  // It has no number, so it takes that of a request that has completed.
  Record record{
      Kind::send, Place::cell, true, static_cast<std::uint16_t>(issued_ - 1), static_cast<std::uint32_t>(length),
      0};
  std::byte* to = take_room(record, 0);
  if (to == nullptr) return false;
  for (const rdma::Piece& piece : request.local) {
    copy_bytes(to, pointer_to(piece.address), piece.length);
    to += piece.length;
  }
  publish(record);
  return true;
}

bool Wire::advance_directly(const Work& work) noexcept {
  const std::uint64_t address = work.remote_address + issued_bytes_;
  const Fault fault = reach(work.opcode, work.remote_key, address, work.local.length - issued_bytes_);
  if (fault != Fault::none) {
    refuse_own(fault);
    return false;
  }
  if (!peer_.reachable()) return true;  // The mapping has just failed; the next call takes the lane.
  const std::span<std::byte> local = pair_.memory().locate(work.local, issued_bytes_, local_right(work.opcode));
  if (local.empty()) {
    pair_.stop_for_local_memory(issued_);
    return false;
  }
  const auto length = static_cast<std::uint32_t>(std::min<std::size_t>(local.size(), piece_size));
  budget_ -= length;
  // On failure the next call finds out why.
  if (!carry_out({work.opcode, work.remote_key, address, local.data(), length, work.operand, work.compare}))
    return true;
  issued_bytes_ += length;
  if (issued_bytes_ == work.local.length) {
    proved_ = issued_ + 1;
    finish_request();
  }
  return true;
}

}  // namespace yonder::soft::shm
