#pragma once

#include <optional>
#include <vector>

#include "connection/loop/operation_state.hpp"
#include "connection/send/step.hpp"
#include "connection/statistics/sampler.hpp"

namespace yonder::detail {

class ConnectionState;

struct Writing;  ///< In the outbox's list of parked transfers that change the peer's memory.

/// An operation of the send queue: steps that are posted in order and have one result. States are reused.
/// The steps are added in transfer_steps.cpp.
class Transfer final : public OperationState, public Hook<Writing> {
 public:
  explicit Transfer(ContextState& context);
  static Transfer& make(ConnectionState& connection);
  /// A transfer of one step on `buffer`, if that needs no check that can fail and no call. Otherwise null.
  template <rdma::Opcode Which>
  static Transfer* make_small(ConnectionState& connection, const Buffer& buffer) noexcept;
  /// As that, for one more step of a batch.
  Step* add_small(rdma::Opcode opcode, const Buffer& buffer) noexcept;
  /// It is complete. If it is one step of that kind, its start will try the shortcut.
  template <rdma::Opcode Which>
  void hasten() noexcept;
  void aim(Step& step, const Remote& remote, TransferOptions options) const noexcept;
  static void release_passed(Pending* pending) noexcept;
  /// Fetches and probes overlap the application's transfers only now and then. States made ahead keep such a moment
  /// from allocating.
  static void make_spares(ConnectionState& connection);

  /// Each of these notes an invalid argument as the transfer's error.
  void add_copy(rdma::Opcode opcode, const Buffer& local, const Remote& remote, TransferOptions options) noexcept;
  void add_ranges(rdma::Opcode opcode, std::span<const Range> ranges, TransferOptions options) noexcept;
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
  /// For a `start` with a shortcut, when a sample is due: calls that again, and times it.
  [[gnu::cold, gnu::noinline]] bool start_timed() noexcept;
  /// Ends it, once nothing is left to post or to wait for.
  void conclude() noexcept {
    if (error != nullptr || observer_ != nullptr || sample_.weight != 0) [[unlikely]]
      return conclude_rarely();
    finish();
  }

  Steps steps;
  std::vector<std::byte> copied;  ///< The bytes of sends that were given no buffer.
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
  void begin() noexcept override;
  void dispose() noexcept override;
  void tell_timed() noexcept override;
  void end_sample() noexcept;
  static Transfer& reuse(ConnectionState& connection) noexcept;
  void recycle() noexcept;
  [[nodiscard]] std::string describe() const override;

  template <class Build>
  void checked(Build build) noexcept;
  void hold(Block& block);
  [[gnu::noinline]] void set_held_aside();
  /// The buffer is not empty.
  Step& add(rdma::Opcode opcode, const Buffer& buffer, bool for_writing);
  [[gnu::noinline]] void add_pool_copy(std::span<const std::byte> message);
  std::byte* word_bytes() noexcept { return reinterpret_cast<std::byte*>(&word); }
  void check_message(std::uint64_t size);
  [[gnu::noinline]] void conclude_rarely() noexcept;
  [[gnu::cold]] void note_invalid_step() noexcept;
  [[gnu::cold, gnu::noinline]] void refuse() noexcept;

  ConnectionState* connection_ = nullptr;
  /// The blocks that this counts. Steps that follow each other mostly share one.
  Block* held_ = nullptr;
  std::vector<Block*> held_earlier_;
  std::size_t copied_size_ = 0;
  LatencySample sample_;
  Observer observer_ = nullptr;
  std::uint64_t observer_argument_ = 0;
};

}  // namespace yonder::detail
