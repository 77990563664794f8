#pragma once

#include <array>
#include <cstddef>

#include "yonder/rdma/work.hpp"

namespace yonder::detail {

/// Work requests that are gathered for one doorbell. It is empty between calls, so a context's connections share
/// one.
struct Chain {
  static constexpr std::size_t capacity = 256;
  static constexpr std::size_t longest_list = 32;
  /// Inlined requests are built here.
  static constexpr std::size_t inline_room = 64;

  std::size_t count = 0;
  std::size_t piece_count = 0;
  std::array<rdma::SendRequest, capacity> requests;
  std::array<rdma::Piece, capacity + longest_list> pieces;
  std::array<std::array<std::byte, inline_room>, capacity> inlined{};

  [[nodiscard]] bool full() const noexcept { return piece_count >= capacity; }
  rdma::SendRequest& last() noexcept { return requests[count - 1]; }
};

}  // namespace yonder::detail
