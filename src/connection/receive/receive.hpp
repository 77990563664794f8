#pragma once

#include "connection/loop/operation_state.hpp"
#include "connection/memory/block.hpp"

namespace yonder::detail {

class ConnectionState;

/// A `receive` or `receive_into`. States are reused.
class Receive final : public OperationState {
 public:
  explicit Receive(ContextState& context) noexcept : OperationState(&context) {}
  static Receive& make(ConnectionState& connection);
  static Receive& make(ConnectionState& connection, const Buffer& into);
  /// As `Transfer::make_small`.
  static Receive* make_small(ConnectionState& connection, const Buffer& into) noexcept;
  static void release_passed(Pending* pending) noexcept;

  [[nodiscard]] ConnectionState& connection() const noexcept { return *connection_; }
  void interrupt(Interruption why) noexcept override;

  Message message;
  /// For `receive_into`: the buffer, which this counts, and then the size of the message.
  bool in_place = false;
  Block* block = nullptr;
  std::span<std::byte> room;
  std::size_t size = 0;
  bool landing = false;                 ///< A device is reading a message into the buffer.
  std::optional<Interruption> overdue;  ///< What came meanwhile.

 private:
  [[gnu::cold, gnu::noinline]] void count_error() noexcept;
  void begin() noexcept override;
  void dispose() noexcept override;
  void tell_timed() noexcept override;
  static Receive& reuse(ConnectionState& connection) noexcept;
  void aim(const Buffer& into) noexcept;
  void recycle() noexcept;
  [[nodiscard]] std::string describe() const override;

  ConnectionState* connection_ = nullptr;
};

}  // namespace yonder::detail
