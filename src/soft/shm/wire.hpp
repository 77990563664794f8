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

  void on_ready(std::uint32_t events) noexcept override;
  bool poll() noexcept override;
  void flush() noexcept override { duplex_.flush(); }
  bool park() noexcept override;

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  void on_receive_overdue() noexcept override;
  bool close() noexcept override;
  [[nodiscard]] std::weak_ptr<PeerWriter> peer_writer() const noexcept override { return duplex_.session(); }

 private:
  static constexpr unsigned most_per_poll = 64;

  void wake_up() noexcept {
    activate();
    duplex_.wake_up();
  }
  bool execute(const device::Step& step, std::size_t steps_left) noexcept;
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
  bool sent_last_ = false;    ///< Of the Sends that went and came within a call.
  bool over_budget_ = false;  ///< The last `transmit` left requests for the next turn.
  DirectAccess direct_;
  Requester requester_;
  Responder responder_;
};

}  // namespace yonder::soft::shm
