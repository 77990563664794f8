#include "connection/send/step_list.hpp"

#include <algorithm>
#include <bit>

namespace yonder::detail {

StepList::StepList(Leases& leases) : leases_(leases), copied_(64) {
  reserve(4);
  held_earlier_.reserve(4);
}

void StepList::reserve(std::size_t count) {
  if (count <= static_cast<std::size_t>(limit_ - begin())) return;
  auto larger = std::make_unique_for_overwrite<Step[]>(count);
  end_ = std::copy(begin(), end_, larger.get());
  limit_ = larger.get() + count;
  steps_ = std::move(larger);
}

Step& StepList::add(rdma::Opcode opcode, Step::Flags flags, Block& block, std::span<std::byte> bytes,
                    std::size_t device) {
  if (end_ == limit_) reserve(2 * size());
  if (&block != held_) {
    if (held_ != nullptr) held_earlier_.push_back(held_);
    held_ = &block;
    leases_.retain(block);
  }
  return put_on_held(opcode, flags, bytes, device);
}

Step& StepList::add_copy(Step::Flags flags, Bytes bytes) {
  if (copied_.size() < copied_size_ + bytes.size()) [[unlikely]] {
    std::vector<std::byte> larger(std::bit_ceil(copied_size_ + bytes.size()));
    std::copy_n(copied_.begin(), copied_size_, larger.begin());
    for (Step& step : *this) {
      if (step.opcode == rdma::Opcode::send && step.owner == nullptr && step.pieces == 0)
        step.data = larger.data() + (step.data - copied_.data());
    }
    copied_ = std::move(larger);
  }
  Step& step = add(rdma::Opcode::send, flags, copied_.data() + copied_size_, bytes.size());
  copy_bytes(step.data, bytes.data(), bytes.size());
  copied_size_ += bytes.size();
  return step;
}

void StepList::clear() noexcept {
  for (Block* block : held_earlier_) leases_.release(*block);
  held_earlier_.clear();
  if (held_ != nullptr) leases_.release(*std::exchange(held_, nullptr));
  try_clear();
}

}  // namespace yonder::detail
