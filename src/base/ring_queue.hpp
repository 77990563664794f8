#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace yonder {

/// A queue of fixed capacity for one thread. Items are numbered from 0 as they are pushed, and are reused as they
/// are, not destroyed. Storage of trivial items stays untouched, and so not resident, until it is used.
template <class T>
class RingQueue {
 public:
  RingQueue() = default;
  explicit RingQueue(std::size_t capacity)
      : mask_(std::bit_ceil(std::max<std::size_t>(capacity, 1)) - 1),
        capacity_(capacity),
        items_(std::make_unique_for_overwrite<T[]>(mask_ + 1)) {}

  [[nodiscard]] bool empty() const noexcept { return head_ == tail_; }
  [[nodiscard]] bool full() const noexcept { return size() == capacity_; }
  [[nodiscard]] std::size_t size() const noexcept { return tail_ - head_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// The number of the front item, and of the next one to be pushed.
  [[nodiscard]] std::uint64_t head() const noexcept { return head_; }
  [[nodiscard]] std::uint64_t tail() const noexcept { return tail_; }

  /// Where an item lies, below `places()`, for arrays kept beside the queue.
  [[nodiscard]] std::size_t place(std::uint64_t number) const noexcept { return number & mask_; }
  [[nodiscard]] std::size_t places() const noexcept { return mask_ + 1; }

  T& operator[](std::uint64_t number) const noexcept { return items_[number & mask_]; }
  [[nodiscard]] T& front() const noexcept { return (*this)[head_]; }
  T& push() noexcept { return (*this)[tail_++]; }
  T& push_front() noexcept { return (*this)[--head_]; }
  void pop() noexcept { ++head_; }
  T& pop_back() noexcept { return (*this)[--tail_]; }
  /// Empties the queue and numbers from 0 again, so that a large queue keeps to its first few cache lines.
  void rewind() noexcept { head_ = tail_ = 0; }

 private:
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
  std::size_t mask_ = 0;
  std::size_t capacity_ = 0;
  std::unique_ptr<T[]> items_;
};

}  // namespace yonder
