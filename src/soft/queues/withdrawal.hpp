// How a wire stops using the memory of a posted request. See `DataPath::withdraw`.
#pragma once

#include "device/data_path.hpp"
#include "soft/queues/work.hpp"

namespace yonder::soft {

/// Stands for the memory of a Read or an atomic whose response is to be dropped. Its key is never live, so a
/// requester need look for it only once a look-up has failed.
inline constexpr rdma::Piece no_destination{0, max_request_size, 0};

/// The requester has handed on all requests before number `issued`, and `issued_bytes` of that one.
inline void withdraw_request(const RingQueue<Work>& sends, MemoryView& memory, std::uint64_t id,
                             const device::MakeCopy& make_copy, std::uint64_t issued, std::uint32_t issued_bytes) {
  if (sends.empty()) return;
  const std::uint64_t number = sends.head() + (id - sends.front().id) % (1U << device::DataPath::counted_bits);
  if (number >= sends.tail()) return;  // It has completed.
  Work& work = sends[number];
  PieceList& local = work.local;
  const bool carries_bytes = work.opcode <= rdma::Opcode::write;
  const std::uint32_t done = number == issued ? issued_bytes : 0;
  if (number < issued) {
    if (!carries_bytes) local.pieces = &no_destination;
  } else if (!make_copy || work.opcode == rdma::Opcode::read) {
    local.length = done;
    if (!carries_bytes) work.opcode = rdma::Opcode::read;  // With no bytes, it has no effect.
  } else if (!local.raw && local.length > 0) {
    const std::span<std::byte> rest(make_copy(local.length - done), local.length - done);
    if (carries_bytes && !memory.gather(local, done, rest)) throw bad_local_memory();
    auto* const piece = const_cast<rdma::Piece*>(local.pieces);  // It lies in the queue pair's own storage.
    *piece = {address_of(rest.data()) - done, local.length, 0};
    local = {piece, 1, local.length, true};
  }
}

}  // namespace yonder::soft
