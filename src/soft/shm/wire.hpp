#pragma once

#include "soft/shm/responder.hpp"

namespace yonder::soft::shm {

/// The shm wire. It does within the call what needs no waiting, and otherwise gives its requester and its responder
/// their turns.
class Wire final : public soft::Wire {
 public:
  /// `light` says that both sides have heavy barriers.
  Wire(QueuePair& pair, std::shared_ptr<Session> session, PeerMemory peer, std::uint64_t peer_number, bool light);
  ~Wire() override;

  device::Submitted submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept override;
  device::Received receive(device::Prefix mask, std::byte* into, std::size_t room, bool patient) noexcept override;
  void expect_withdrawals() noexcept override {
    const BiasedLock::Guard guard(lock_);
    requester_.expect_withdrawals();
  }
  void withdraw(std::uint64_t id, const device::MakeCopy& copy) override {
    const BiasedLock::Guard guard(lock_);
    requester_.withdraw(id, copy);
  }
  std::shared_ptr<const std::byte> map_for_reading(std::uint32_t key, std::uint64_t address,
                                                   std::uint64_t size) noexcept override {
    const BiasedLock::Guard guard(lock_);
    return direct_.check(rdma::Opcode::read, key, address, size) == Fault::none ? direct_.peer.keep(address)
                                                                                : nullptr;
  }

  void on_ready(std::uint32_t events) noexcept override;
  bool poll() noexcept override;
  void flush() noexcept override { duplex_.flush(); }
  bool park() noexcept override;

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  void on_receive_overdue() noexcept override;
  void on_stream_read() noexcept override;
  bool close() noexcept override;
  [[nodiscard]] std::weak_ptr<PeerWriter> peer_writer() const noexcept override { return duplex_.session(); }

 private:
  static constexpr unsigned most_per_poll = 64;

  void wake_up() noexcept {
    activate();
    duplex_.wake_up();
  }
  /// `BiasedLock::leave` follows, even if it fails.
  bool enter_fast_path() noexcept;
  template <class Answer>
  Answer leave_fast_path(Answer answer, std::uint32_t wish = 0) noexcept;
  template <class Answer>
  Answer flush_and_leave(Answer answer) noexcept;
  void count_use() noexcept;
  void open_fast_path() noexcept;
  void close_fast_path() noexcept { fast_path_.store(false, std::memory_order_relaxed); }
  /// `Word` says that the step has 8 bytes.
  template <rdma::Opcode Which, bool Word>
  [[gnu::noinline]] device::Submitted submit_one(const device::Step& step, std::uint64_t first_id) noexcept;
  [[gnu::noinline]] device::Submitted submit_run(std::span<const device::Step> steps,
                                                 std::uint64_t first_id) noexcept;
  [[gnu::noinline]] device::Received match_receive(device::Prefix mask, std::byte* into, std::size_t room,
                                                   bool patient) noexcept;
  [[gnu::noinline]] std::size_t write_sends(std::span<const device::Step> steps) noexcept;
  void prefetch_next_cell() noexcept;
  [[gnu::noinline]] bool look_up(const device::Step& step) noexcept;
  [[nodiscard]] std::size_t turn_budget() const noexcept;
  void note_moved(std::size_t bytes) noexcept;
  [[gnu::noinline]] bool transmit() noexcept;
  [[gnu::cold]] void follow_peer_end() noexcept;

  QueuePair& pair_;
  BiasedLock& lock_;
  Duplex duplex_;
  /// The records that a poll may handle. It is 0 after a matched receive, since the next is cheaper than a
  /// completion, and then doubles.
  unsigned records_per_poll_ = most_per_poll;
  /// The wire is active and awake, has no posted request, and needs no fence. Atomic only because a lock that has
  /// no fast path does not guard it.
  std::atomic<bool> fast_path_ = false;
  unsigned uses_since_sleep_ = 0;
  bool sent_last_ = false;            ///< Of the Sends that went and came within a call.
  std::size_t moved_since_poll_ = 0;  ///< The bytes of `transmit`.
  DirectAccess direct_;
  Requester requester_;
  Responder responder_;
};

}  // namespace yonder::soft::shm
