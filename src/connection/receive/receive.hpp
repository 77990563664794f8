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

  /// Makes it a `receive`, or a `receive_into` of a buffer whose block is counted already.
  void aim() noexcept {
    start = start_own<Into::message>;
    value = &message;
    in_place = false;
  }
  [[gnu::always_inline]] void aim(const Buffer& into) noexcept {
    block = Internals::block(into);
    start = block != nullptr && block->adopted() ? start_own<Into::adopted> : start_own<Into::pool>;
    value = &size;
    in_place = true;
    room = into.bytes();
  }

  void interrupt(Interruption why) noexcept override;
  /// With the exception that is being handled.
  void give_up() noexcept;

  enum class Into : std::uint8_t { message, pool, adopted };

  ConnectionState* connection = nullptr;  ///< Counted.
  Message message;
  /// For `receive_into`: the buffer, which this counts, and then the size of the message.
  bool in_place = false;
  Block* block = nullptr;
  std::span<std::byte> room;
  std::size_t size = 0;
  bool landing = false;                 ///< A device is putting a message into the buffer.
  std::optional<Interruption> overdue;  ///< What came meanwhile.

 private:
  template <Into Where>
  static bool start_own(Pending* pending) noexcept;
  static void release_quickly(Pending* pending) noexcept;
  void begin() noexcept override;
  void dispose() noexcept override;
  void tell_timed() noexcept override;
  void recycle() noexcept;
  [[nodiscard]] std::string describe() const override;
};

}  // namespace yonder::detail
