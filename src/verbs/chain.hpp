#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>

#include "verbs/memory.hpp"

namespace yonder::verbs {

/// An empty Read's keys are not checked (RFC 5040, 5.2.1), but some NICs refuse 0.
inline constexpr std::uint32_t any_key = 1;
/// What the list of a request with no pieces points to. irdma, erdma and cxgb4 read its first piece all the same.
inline constexpr ibv_sge empty_piece{0, 0, any_key};

/// Makes an inlined request's list one piece, in `room`. Of several pieces, older providers of bnxt_re pad each to
/// 16 bytes (bnxt_re_build_sge, before rdma-core 47), and those of irdma send only the first (before 44).
inline void join_pieces(ibv_send_wr& request, std::byte* room) noexcept {
  std::uint32_t size = 0;
  for (const ibv_sge& piece : std::span(request.sg_list, static_cast<std::size_t>(request.num_sge)))
    std::memcpy(room + std::exchange(size, size + piece.length), pointer_to(piece.addr), piece.length);
  request.sg_list[0] = {address_of(room), size, 0};
  request.num_sge = 1;
}

/// Work requests for one doorbell. The arrays are left uninitialised: only what the device reads is written.
class Chain {
 public:
  [[nodiscard]] bool empty() const noexcept { return next_ == requests_.data(); }
  /// Whether one more request might not fit.
  [[nodiscard]] bool full() const noexcept {
    return next_ + longest_split_list > requests_.end() || free_ + longest_list + 1 > pieces_.end() ||
           bytes_used_ + longest_inline > bytes_.size();
  }
  [[nodiscard]] ibv_send_wr& last() const noexcept { return next_[-1]; }

  ibv_send_wr& add(std::uint64_t id) noexcept {
    ibv_send_wr& request = *next_++;
    request.wr_id = id;
    request.next = next_;
    request.sg_list = free_;
    request.num_sge = 0;
    return request;
  }
  /// The caller fills in all of the request but its links.
  ibv_send_wr& add_with_piece() noexcept {
    ibv_send_wr& request = *next_++;
    request.next = next_;
    request.sg_list = free_++;
    return request;
  }
  /// For a request that is inlined.
  std::byte* take_bytes(std::size_t size) noexcept {
    return &bytes_[std::exchange(bytes_used_, bytes_used_ + size)];
  }
  void drop_last() noexcept { free_ = (--next_)->sg_list; }

  /// Gives the last request its list, and returns the bytes in it. mlx5 would read a length of 0 as 2 GiB.
  std::uint64_t add_pieces(std::span<const rdma::Piece> pieces) noexcept {
    std::uint64_t size = 0;
    ibv_sge* next = free_;
    for (const rdma::Piece& piece : pieces) {
      if (piece.length == 0) continue;
      *next++ = {piece.address, piece.length, piece.key};
      size += piece.length;
    }
    last().num_sge = static_cast<int>(next - free_);
    if (next == free_) *next++ = empty_piece;
    free_ = next;
    return size;
  }

  /// Makes the last request, a Read, into one for each piece.
  void split_read() noexcept {
    while (last().num_sge > 1) {
      ibv_send_wr& first = last();
      ibv_send_wr& rest = add(first.wr_id);
      rest.sg_list = first.sg_list + 1;
      rest.num_sge = std::exchange(first.num_sge, 1) - 1;
      rest.opcode = IBV_WR_RDMA_READ;
      rest.send_flags = first.send_flags & IBV_SEND_SIGNALED;
      rest.wr.rdma = {first.wr.rdma.remote_addr + first.sg_list->length, first.wr.rdma.rkey};
      first.send_flags &= ~static_cast<unsigned>(IBV_SEND_SIGNALED);
    }
  }

  /// The peer answers a Read only after it has placed earlier Writes (RFC 5040, 5.5).
  void add_proof() noexcept {
    last().send_flags &= ~static_cast<unsigned>(IBV_SEND_SIGNALED);
    ibv_send_wr& proof = add(last().wr_id);
    add_pieces({});
    proof.opcode = IBV_WR_RDMA_READ;
    proof.send_flags = 0;
    proof.wr.rdma = {0, any_key};
  }

  /// Ends the chain, which stays valid until the next `add`.
  ibv_send_wr* take() noexcept {
    last().next = nullptr;
    next_ = requests_.data();
    free_ = pieces_.data();
    bytes_used_ = 0;
    return next_;
  }

 private:
  std::array<ibv_send_wr, 64> requests_;
  std::array<ibv_sge, 256> pieces_;
  std::array<std::byte, 5 * longest_inline> bytes_;
  std::size_t bytes_used_ = 0;
  ibv_send_wr* next_ = requests_.data();
  ibv_sge* free_ = pieces_.data();
};

template <class Request>
std::span<ibv_sge> pieces_of(const Request& request) noexcept {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

/// Copies a receive's list to `room`, without its empty pieces.
inline void set_list(ibv_recv_wr& native, std::span<const rdma::Piece> pieces, ibv_sge* room, bool siw) noexcept {
  native.num_sge = 0;
  native.sg_list = room;
  room[0] = empty_piece;
  for (const rdma::Piece& piece : pieces) {
    if (piece.length != 0) room[native.num_sge++] = {piece.address, piece.length, piece.key};
  }
  if (siw && native.num_sge == 0) native.num_sge = 1;
}

/// Checks receives and chains them, up to `room` of them. `enter` records one and gives its work request's id, and
/// `submit` posts a chain.
inline rdma::Posted post_receives(std::span<const rdma::ReceiveRequest> requests, std::size_t room,
                                  std::uint32_t list_length, ProtectionDomain& domain, auto enter,
                                  auto submit) noexcept {
  // The device takes a single piece from where it is.
  static_assert(sizeof(ibv_sge) == sizeof(rdma::Piece) && offsetof(ibv_sge, lkey) == offsetof(rdma::Piece, key) &&
                offsetof(ibv_sge, length) == offsetof(rdma::Piece, length));
  constexpr std::size_t batch = 32;
  std::array<ibv_recv_wr, batch> natives;
  std::array<ibv_sge, batch * longest_list> lists;
  const std::size_t count = std::min(requests.size(), room);
  rdma::Posted posted;
  while (posted.count < count && posted.error == Errc::ok) {
    ibv_recv_wr* native = natives.data();
    for (const auto& request : requests.subspan(posted.count, std::min(batch, count - posted.count))) {
      if (request.local.size() == 1 && request.local.front().length != 0) [[likely]] {
        const rdma::Piece& only = request.local.front();
        native->sg_list = reinterpret_cast<ibv_sge*>(const_cast<rdma::Piece*>(&only));
        native->num_sge = 1;
        native->wr_id = enter(request.id, std::bit_cast<ibv_sge>(only));
      } else if (request.local.size() <= list_length) {
        const Traits& traits = domain.nic().traits;
        set_list(*native, request.local, &lists[static_cast<std::size_t>(native - natives.data()) * longest_list],
                 traits.siw);
        native->wr_id =
            enter(request.id, traits.vague_failures ? domain.suspect_among(pieces_of(*native)) : ibv_sge{});
      } else {
        posted.error = Errc::invalid_argument;
        break;
      }
      native->next = native + 1;
      ++native;
    }
    if (native == natives.data()) break;
    native[-1].next = nullptr;
    posted.count += static_cast<std::size_t>(native - natives.data());
    submit(natives.data(), posted);
  }
  if (posted.error == Errc::ok && count < requests.size()) posted.error = Errc::queue_full;
  return posted;
}

}  // namespace yonder::verbs
