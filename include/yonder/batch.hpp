#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "yonder/buffer.hpp"
#include "yonder/operation.hpp"
#include "yonder/options.hpp"
#include "yonder/remote.hpp"

namespace yonder {

/// Many operations of one connection, posted in order with one doorbell and one result: the first failure, or
/// success. Each step means what the connection's call of that name means. An invalid step fails the whole batch
/// before any of it starts.
class YONDER_API Batch {
 public:
  Batch& send(const Buffer& message);
  Batch& send(std::span<const std::byte> message);
  Batch& write(const Buffer& from, const Remote& to, TransferOptions options = {});
  Batch& read(const Buffer& into, const Remote& from, TransferOptions options = {});
  /// The word's earlier value lands in `before`, which has 8 bytes.
  Batch& fetch_add(const Buffer& before, const Remote& word, std::uint64_t addend);
  Batch& compare_swap(const Buffer& before, const Remote& word, std::uint64_t expected, std::uint64_t desired);

  /// Uses the batch up.
  Operation<> post() noexcept { return std::move(steps_); }

 private:
  friend detail::Internals;
  explicit Batch(Operation<> steps) noexcept : steps_(std::move(steps)) {}
  Operation<> steps_;
};

}  // namespace yonder
