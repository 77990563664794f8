#pragma once

#include "connection/loop/operation_state.hpp"
#include "connection/send/step_list.hpp"
#include "connection/statistics/sampler.hpp"
#include "connection/supervisor.hpp"

namespace yonder::detail {

class ConnectionState;

struct Writing;  ///< In the list of waiting transfers that change the peer's memory.

/// An operation of the send queue: steps that are posted in order and have one result. States are reused.
class Transfer final : public OperationState, public Hook<Writing> {
 public:
  explicit Transfer(ContextState& context);
  static Transfer& make(ConnectionState& connection);
  /// Internal reads overlap the application's transfers only now and then. States made ahead keep such a moment
  /// from allocating.
  static void make_spares(ConnectionState& connection);

  /// Each of these notes an invalid argument as the transfer's error.
  void add_copy(rdma::Opcode opcode, const Buffer& local, const Remote& remote, TransferOptions options) noexcept;
  void add_ranges(rdma::Opcode opcode, std::span<const Range> ranges, TransferOptions options) noexcept;
  void add_pages(rdma::Opcode opcode, const Buffer& local, const Remote& remote, const Pages& pages,
                 TransferOptions options) noexcept;
  /// With no buffer, the earlier value goes to `word`.
  void add_atomic(rdma::Opcode opcode, const Buffer* before, const Remote& remote, std::uint64_t operand,
                  std::uint64_t compare, TransferOptions options) noexcept;
  void add_send(const Buffer& message) noexcept;
  void add_send(std::span<const Buffer> pieces) noexcept;
  void add_send(Bytes message, bool notice = false, TransferOptions options = {}) noexcept;
  void add_grant(const Buffer& buffer, Access access) noexcept;
  void add_invalidate(rdma::MemoryWindow& bound) noexcept;
  [[nodiscard]] bool invalidates() const noexcept {
    return window != nullptr && steps.size() == 1 && steps[0].opcode == rdma::Opcode::invalidate;
  }

  std::byte* word_bytes() noexcept { return reinterpret_cast<std::byte*>(&word); }
  static bool is_word(const Remote& remote) noexcept { return remote.size() >= 8 && remote.address() % 8 == 0; }
  static Step::Flags flags_of(rdma::Opcode opcode, TransferOptions options) noexcept {
    return {.unconfirmed = options.unconfirmed && opcode == rdma::Opcode::write, .fenced = options.fenced};
  }

  /// The `start` of a transfer of one valid step that the device can take whole.
  template <rdma::Opcode Which, bool Adopted>
  static bool start_single(Pending* pending) noexcept;
  /// Chooses that start, if the transfer is such.
  template <rdma::Opcode Which>
  void choose_start() noexcept;

  /// Starts an internal read, which has no handle, and returns whether it has ended. The connection calls
  /// `tell_observer` once it has, and that disposes of it.
  bool start_internal(const InternalRead& read, ReadObserver& observer, std::uint64_t cookie) noexcept;
  void tell_observer() noexcept;
  [[nodiscard]] bool internal() const noexcept { return observer_ != nullptr; }
  [[nodiscard]] bool reads_for(const ReadObserver& observer, std::uint64_t cookie) const noexcept {
    return observer_ == &observer && cookie_ == cookie;
  }

  void interrupt(Interruption why) noexcept override;

  [[nodiscard]] bool all_posted() const noexcept { return next == steps.size(); }
  /// Nothing more of it will be posted. The first error stands.
  void give_up(const Error& why) noexcept {
    set_error(why);
    next = steps.size();
  }
  /// With the exception that is being handled.
  void give_up() noexcept;
  /// One of the things that it waits for has ended.
  void settle() noexcept {
    if (--outstanding == 0 && all_posted()) conclude();
  }
  /// Ends it, once nothing is left to post or to wait for.
  void conclude() noexcept {
    if (error != nullptr || internal() || sample_.weight != 0) [[unlikely]]
      return conclude_rarely();
    finish();
  }

  ConnectionState* connection = nullptr;  ///< Counted.
  StepList steps;
  std::size_t next = 0;           ///< The step in hand.
  std::uint32_t outstanding = 0;  ///< Send queue entries and rendezvous.
  bool started = false;           ///< The device has, or has had, part of it.
  std::uint64_t offset = 0;       ///< How much of the step in hand is posted, or gathered.
  std::uint64_t sequence = 0;     ///< Its place among those that wait.
  std::size_t listed = 0;         ///< While a list is added: its items so far, with the one in hand.
  std::uint64_t word = 0;
  Buffer gathered;
  Grant grant;
  rdma::MemoryWindow* window = nullptr;

 private:
  void begin() noexcept override;
  void dispose() noexcept override;
  void tell_timed() noexcept override;
  [[nodiscard]] std::string describe() const override;

  static void release_single(Pending* pending) noexcept;
  void recycle() noexcept;
  /// For `start_single`, when a sample of its latency is due: calls that again, and times it.
  [[gnu::cold, gnu::noinline]] bool start_timed() noexcept;
  void end_sample() noexcept;
  [[gnu::noinline]] void conclude_rarely() noexcept;

  template <class Build>
  void checked(Build build) noexcept;
  /// The buffer is not empty.
  Step& add(rdma::Opcode opcode, Step::Flags flags, const Buffer& buffer, bool for_writing);
  void check_message(std::uint64_t size) const;

  LatencySample sample_;
  ReadObserver* observer_ = nullptr;
  std::uint64_t cookie_ = 0;
  bool launched_ = false;  ///< An internal read has outlasted its start.
};

}  // namespace yonder::detail
