#pragma once

#include <algorithm>
#include <memory>

#include "connection/memory/block.hpp"

namespace yonder::detail {

/// One send, write, read, atomic or grant.
struct Step {
  [[nodiscard]] bool on_adopted_memory() const noexcept { return block != nullptr && block->adopted(); }
  /// Makes the request that of a write, read or atomic, from `offset` on.
  [[gnu::always_inline]] void aim(rdma::SendRequest& request, std::uint64_t offset) const noexcept {
    request.opcode = opcode;
    request.fenced = options.fenced && offset == 0;
    request.unconfirmed = options.unconfirmed && opcode == rdma::Opcode::write;
    request.remote_key = key;
    request.remote_address = address + offset;
    if (opcode != rdma::Opcode::fetch_add && opcode != rdma::Opcode::compare_swap) return;
    request.operand = operand;
    request.compare = compare;
  }

  rdma::Opcode opcode;
  TransferOptions options;
  bool notice;
  /// A gathered send has no memory of its own. This many steps follow it, one for each piece.
  std::uint32_t pieces;
  Block* block;  ///< Held by the transfer. Null for a send's copied bytes, and for the transfer's word.
  std::byte* data;
  std::uint64_t size;
  // The rest is set only by the kinds of step that use it.
  std::uint64_t address;  ///< The remote address, or where a send's bytes are in the transfer's copy.
  std::uint32_t key;
  std::uint64_t operand;
  std::uint64_t compare;
};

/// Unlike a vector, it leaves unused fields alone, and keeps its growth out of the caller's way.
class Steps {
 public:
  Steps() { grow(); }

  [[nodiscard]] bool full() const noexcept { return end_ == limit_; }
  Step& add(rdma::Opcode opcode, Block* block, std::byte* data, std::uint64_t size) {
    if (full()) [[unlikely]]
      grow();
    return put(opcode, block, data, size);
  }
  /// It is not full.
  Step& put(rdma::Opcode opcode, Block* block, std::byte* data, std::uint64_t size) noexcept {
    Step& step = *end_++;
    step.opcode = opcode;
    step.options = {};
    step.notice = false;
    step.pieces = 0;
    step.block = block;
    step.data = data;
    step.size = size;
    return step;
  }
  void clear() noexcept { end_ = begin(); }

  [[nodiscard]] Step* begin() const noexcept { return steps_.get(); }
  [[nodiscard]] Step* end() const noexcept { return end_; }
  [[nodiscard]] Step& operator[](std::size_t index) const noexcept { return begin()[index]; }
  [[nodiscard]] Step& back() const noexcept { return end_[-1]; }
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end_ - begin()); }
  [[nodiscard]] std::size_t capacity() const noexcept { return static_cast<std::size_t>(limit_ - begin()); }

 private:
  [[gnu::cold, gnu::noinline]] void grow() {
    const std::size_t room = std::max<std::size_t>(2 * size(), 4);
    auto larger = std::make_unique_for_overwrite<Step[]>(room);
    end_ = std::copy(begin(), end_, larger.get());
    limit_ = larger.get() + room;
    steps_ = std::move(larger);
  }

  std::unique_ptr<Step[]> steps_;
  Step* end_ = nullptr;
  Step* limit_ = nullptr;
};

}  // namespace yonder::detail
