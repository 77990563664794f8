// Posted requests that the shm wire carries out with no help from the peer.
#include "soft/shm/direct.hpp"

namespace yonder::soft::shm {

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
  const auto length = static_cast<std::uint32_t>(std::min<std::size_t>({local.size(), piece_size, budget_}));
  moved_ += length;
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
