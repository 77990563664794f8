#pragma once

#include "connection/loop/context_state.hpp"
#include "connection/protocol/keepalive.hpp"
#include "connection/send/outbox.hpp"
#include "connection/supervisor.hpp"

namespace yonder::detail {

/// Reads a managed peer's heartbeat when `Keepalive` says so, and fails the connection if the peer is dead. The
/// response to such a probe also proves that every earlier Send has arrived.
class Watchdog final : private ReadObserver {
 public:
  Watchdog(Supervisor& supervisor, ContextState& context, const Outbox& outbox) noexcept
      : supervisor_(supervisor), context_(context), outbox_(outbox) {}

  void meet(const managed::Greeting& peer) noexcept {
    heartbeat_ = {nullptr, nullptr, 8, peer.heartbeat_address, peer.heartbeat_key};
  }
  /// A limit of 0 means never.
  void start(std::chrono::milliseconds limit) noexcept;
  void stop() noexcept {
    stopped_ = true;
    timer_.cancel();
  }

  /// Our last message has been posted. The first call probes, and `continue_closing` follows the response.
  void confirm_end() noexcept;
  [[nodiscard]] bool end_confirmed() const noexcept { return end_confirmed_; }

 private:
  void probe() noexcept;
  void on_read(std::uint64_t after_end, const Error* error, std::uint64_t word) noexcept override;
  void on_timer() noexcept;

  Supervisor& supervisor_;
  ContextState& context_;
  const Outbox& outbox_;
  InternalRead heartbeat_{};
  std::chrono::milliseconds limit_{};
  Keepalive keepalive_;
  std::uint64_t progress_at_check_ = 0;
  bool stopped_ = false;
  bool end_probed_ = false;
  bool end_confirmed_ = false;
  Timer timer_ = Timer::calling<&Watchdog::on_timer>(this);
};

}  // namespace yonder::detail
