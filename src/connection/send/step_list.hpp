#pragma once

#include <memory>
#include <vector>

#include "connection/memory/leases.hpp"
#include "device/data_path.hpp"

namespace yonder::detail {

/// Above the device, a step may also be a grant (`bind`), be longer than a device takes at once, or be a gathered
/// send. That has no memory of its own: `pieces` steps follow it, one for each piece.
using Step = device::Step;

/// Null if the step's memory is the transfer's own.
inline Block* block_of(const Step& step) noexcept { return static_cast<Block*>(step.owner); }
inline std::size_t pieces_of(const Step& step) noexcept {
  return step.opcode == rdma::Opcode::send ? step.pieces : 0;
}
inline bool on_adopted_memory(const Step& step) noexcept {
  return step.owner != nullptr && block_of(step)->adopted();
}

/// If its block is registered with that device. A send from adopted memory gets no key, so that it is copied where
/// it can be: the end of the adoption then cannot break the connection.
[[gnu::always_inline]] inline void add_key(Step& step, rdma::Opcode opcode, const Block& block,
                                           std::size_t device) noexcept {
  if (opcode == rdma::Opcode::send && block.adopted()) return;
  const std::uint64_t key = block.extent->known_key(device);
  step.local_key = static_cast<std::uint32_t>(key);
  step.flags.registered = key != 0;
}

/// A transfer's steps, and the references that keep their memory alive. It keeps its storage when it is cleared.
class StepList {
 public:
  explicit StepList(Leases& leases);

  [[nodiscard]] Step* begin() const noexcept { return steps_.get(); }
  [[nodiscard]] Step* end() const noexcept { return end_; }
  [[nodiscard]] Step& operator[](std::size_t index) const noexcept { return begin()[index]; }
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(end_ - begin()); }

  [[gnu::cold]] void reserve(std::size_t count);
  /// A step on memory that the transfer owns.
  Step& add(rdma::Opcode opcode, Step::Flags flags, std::byte* data, std::uint64_t size) {
    if (end_ == limit_) [[unlikely]]
      reserve(2 * this->size());
    return put(opcode, flags, data, size);
  }
  /// A step on a block of the context's domain. `device` is the number of the connection's.
  Step& add(rdma::Opcode opcode, Step::Flags flags, Block& block, std::span<std::byte> bytes, std::size_t device);
  /// A send of a copy of the bytes.
  Step& add_copy(Step::Flags flags, Bytes bytes);

  /// As `add`, but with no call, so the compiler need save no register. They fail instead if the list is not ready
  /// for it: the first step needs a leased block, and a further one the block of the step before. The first also
  /// leaves `add_key` for later, since shm needs none.
  [[gnu::always_inline]] bool try_add_first(rdma::Opcode opcode, Step::Flags flags, const Buffer& buffer) noexcept {
    Block* const block = Internals::block(buffer);
    if (buffer.empty() || !suits(opcode, *block) || !leases_.retain_if_leased(*block)) return false;
    held_ = block;
    put(opcode, flags, buffer.data(), buffer.size(), block);
    return true;
  }
  [[gnu::always_inline]] Step* try_add(rdma::Opcode opcode, Step::Flags flags, const Buffer& buffer,
                                       std::size_t device) noexcept {
    if (buffer.empty() || Internals::block(buffer) != held_ || end_ == limit_ || !suits(opcode, *held_))
      return nullptr;
    return &put_on_held(opcode, flags, buffer, device);
  }

  /// There is room, as in any empty list.
  [[gnu::always_inline]] Step& put(rdma::Opcode opcode, Step::Flags flags, std::byte* data, std::uint64_t size,
                                   Block* block = nullptr) noexcept {
    Step& step = *end_++;
    step.opcode = opcode;
    step.flags = flags;
    step.data = data;
    step.size = size;
    if (opcode == rdma::Opcode::send) step.pieces = step.prefix = 0;
    step.owner = block;
    return step;
  }

  void clear() noexcept;
  /// For a list of one step. False, and no change, if that would take a call.
  [[gnu::always_inline]] bool try_clear() noexcept {
    if (held_ != nullptr && !leases_.release_if_kept(*held_)) return false;
    held_ = nullptr;
    end_ = begin();
    copied_size_ = 0;
    return true;
  }
  /// Whether it has grown too large to be kept for reuse.
  [[nodiscard]] bool oversized() const noexcept { return limit_ - begin() > 4096 || copied_.size() > 1 << 20; }

 private:
  static bool suits(rdma::Opcode opcode, const Block& block) noexcept {
    return opcode != rdma::Opcode::read || block.extent->writable();
  }

  template <class Memory>
  [[gnu::always_inline]] Step& put_on_held(rdma::Opcode opcode, Step::Flags flags, const Memory& bytes,
                                           std::size_t device) noexcept {
    Step& step = put(opcode, flags, bytes.data(), bytes.size(), held_);
    add_key(step, opcode, *held_, device);
    return step;
  }

  Leases& leases_;
  std::unique_ptr<Step[]> steps_;
  Step* end_ = nullptr;
  Step* limit_ = nullptr;
  /// The blocks that it counts. Steps that follow each other mostly share one.
  Block* held_ = nullptr;
  std::vector<Block*> held_earlier_;
  std::size_t copied_size_ = 0;
  std::vector<std::byte> copied_;
};

}  // namespace yonder::detail
