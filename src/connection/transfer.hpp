#pragma once

#include <optional>
#include <vector>

#include "connection/loop/operation_state.hpp"
#include "connection/memory/block.hpp"

namespace yonder::detail {

class ConnectionState;

/// One send, write, read, atomic or grant.
struct Step {
  explicit Step(rdma::Opcode kind, Block* owner = nullptr, std::byte* start = nullptr,
                std::uint64_t length = 0) noexcept
      : opcode(kind), block(owner), data(start), size(length) {}

  rdma::Opcode opcode;
  bool fenced = false;
  bool unconfirmed = false;
  bool notice = false;
  /// A gathered send has no memory of its own. This many steps follow it, one for each piece.
  std::uint32_t pieces = 0;
  Block* block =
      nullptr;  ///< Counted by the transfer. Null for a send's copied bytes, and for the transfer's word.
  std::byte* data = nullptr;
  std::uint64_t size = 0;
  std::uint64_t address = 0;  ///< The remote address, or where a send's bytes are in the transfer's copy.
  std::uint32_t key = 0;
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
};

struct Writing;  ///< In the outbox's list of parked transfers that change the peer's memory.

/// An operation of the send queue: steps that are posted in order and have one result. States are reused.
class Transfer final : public OperationState, public Hook<Writing> {
 public:
  static Transfer& make(ConnectionState& connection);
  /// Fetches and probes overlap the application's transfers only now and then. States made ahead keep such a moment
  /// from allocating.
  static void make_spares(ConnectionState& connection);

  /// Each of these notes an invalid argument as the transfer's error.
  void add_copy(rdma::Opcode opcode, const Buffer& local, const Remote& remote, TransferOptions options) noexcept;
  /// With no buffer, the earlier value goes to `word`.
  void add_atomic(rdma::Opcode opcode, const Buffer* before, const Remote& remote, std::uint64_t operand,
                  std::uint64_t compare, TransferOptions options) noexcept;
  void add_send(const Buffer& message) noexcept;
  void add_send(std::span<const Buffer> pieces) noexcept;
  void add_send(std::span<const std::byte> message, bool notice = false, TransferOptions options = {}) noexcept;
  void add_grant(const Buffer& buffer, Access access) noexcept;
  /// For the connection's own reads, which go ahead of parked operations and are allowed while it closes.
  void add_internal_read(Block* block, std::byte* data, std::uint64_t size, std::uint64_t address,
                         std::uint32_t key);

  /// For a running internal read: `observer` is called as soon as it ends, outside the outbox, unless the
  /// connection has ended by then. The transfer then disposes of itself.
  using Observer = void (*)(Transfer& ended, std::uint64_t argument) noexcept;
  void observe(Operation<> handle, Observer observer, std::uint64_t argument) noexcept;
  [[nodiscard]] ConnectionState& connection() const noexcept { return *connection_; }

  void interrupt(Interruption why) noexcept override;
  [[nodiscard]] bool all_posted() const noexcept { return next == steps.size(); }
  void notify() noexcept;
  /// Ends it, once nothing is left to post or to wait for.
  void conclude() noexcept {
    if (error != nullptr || observer_ != nullptr) [[unlikely]]
      return conclude_rarely();
    finish();
  }

  std::vector<Step> steps;
  std::vector<std::byte> copied;  ///< Only its first `copied_size` bytes count.
  std::size_t copied_size = 0;
  std::uint64_t word = 0;
  Grant grant;
  rdma::MemoryWindow* window = nullptr;

  std::size_t next = 0;  ///< The step in hand, and how many of its bytes are posted.
  std::uint64_t posted_bytes = 0;
  std::uint32_t outstanding = 0;  ///< Work requests and offers.
  std::uint64_t sequence = 0;     ///< Its place in the order of parking.
  bool started = false;           ///< The device has, or has had, part of it.
  bool internal = false;
  bool sends = false;
  bool writes = false;

 private:
  [[gnu::noinline]] explicit Transfer(ContextState& context);
  void begin() noexcept override;
  void dispose() noexcept override;
  [[nodiscard]] std::string describe() const override;

  template <class Build>
  void checked(Build build) noexcept;
  Step& add(rdma::Opcode opcode, Block* block, std::byte* data, std::uint64_t size);
  Step& add(rdma::Opcode opcode, const Buffer& buffer, bool for_writing);
  [[gnu::cold, gnu::noinline]] void make_room();
  void check_message(std::uint64_t size);
  [[gnu::noinline]] void conclude_rarely() noexcept;
  [[gnu::cold]] void note_invalid_step() noexcept;
  [[gnu::cold, gnu::noinline]] void refuse() noexcept;
  [[gnu::cold, gnu::noinline]] void shrink() noexcept;

  ConnectionState* connection_ = nullptr;
  Observer observer_ = nullptr;
  std::uint64_t observer_argument_ = 0;
};

}  // namespace yonder::detail
