#pragma once

#include <array>
#include <span>

#include "verbs/device.hpp"

namespace yonder::verbs {

/// An empty Read's keys are not checked (RFC 5040, 5.2.1), but some NICs refuse 0.
inline constexpr std::uint32_t any_key = 1;
inline constexpr ibv_sge empty_piece{0, 0, any_key};

/// Work requests for one doorbell. The arrays are left uninitialised: only what the device reads is written.
template <class Request>
class BasicChain {
 public:
  [[nodiscard]] bool empty() const noexcept { return next_ == requests_.data(); }
  /// Whether one more request might not fit.
  [[nodiscard]] bool full() const noexcept {
    return next_ + longest_split_list > requests_.end() || free_ + longest_list + 1 > pieces_.end();
  }
  [[nodiscard]] Request& last() const noexcept { return next_[-1]; }

  Request& add(std::uint64_t id) noexcept {
    Request& request = *next_++;
    request.wr_id = id;
    request.next = next_;
    request.sg_list = free_;
    request.num_sge = 0;
    return request;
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
    free_ = next;
    return size;
  }
  /// For a request that has none.
  void add_piece(const ibv_sge& piece) noexcept {
    *free_++ = piece;
    last().num_sge = 1;
  }

  /// Ends the chain, which stays valid until the next `add`.
  Request* take() noexcept {
    last().next = nullptr;
    next_ = requests_.data();
    free_ = pieces_.data();
    return next_;
  }

 private:
  std::array<Request, 64> requests_;
  std::array<ibv_sge, 256> pieces_;
  Request* next_ = requests_.data();
  ibv_sge* free_ = pieces_.data();
};

template <class Request>
std::span<ibv_sge> pieces_of(const Request& request) noexcept {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

/// Checks receives and chains them. `enter` records one and gives it its id, and `submit` posts a chain.
inline rdma::Posted post_receives(std::span<const rdma::ReceiveRequest> requests, std::uint32_t list_length,
                                  const Traits& traits, auto full, auto enter, auto submit) noexcept {
  BasicChain<ibv_recv_wr> chain;
  rdma::Posted posted;
  for (const rdma::ReceiveRequest& request : requests) {
    if (chain.full()) {
      submit(chain.take(), posted);
      if (posted.error != Errc::ok) break;
    }
    if (full() || request.local.size() > list_length) {
      posted.error = full() ? Errc::queue_full : Errc::invalid_argument;
      break;
    }
    ibv_recv_wr& native = chain.add(0);
    if (chain.add_pieces(request.local) == 0 && traits.siw) chain.add_piece(empty_piece);
    enter(request, native);
    ++posted.count;
  }
  if (!chain.empty()) submit(chain.take(), posted);
  return posted;
}

}  // namespace yonder::verbs
