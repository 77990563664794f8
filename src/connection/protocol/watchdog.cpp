#include "connection/protocol/watchdog.hpp"

#include "base/errors.hpp"

namespace yonder::detail {

void Watchdog::start(std::chrono::milliseconds limit) noexcept {
  keepalive_ = Keepalive(limit_ = limit, Clock::now());
  // Even with no limit: on iWARP, the accepting side may not send until this side has.
  probe();
  if (limit.count() > 0 && !stopped_) context_.set_timer(timer_, keepalive_.next(Clock::now()));
}

void Watchdog::confirm_end() noexcept {
  if (!std::exchange(end_probed_, true)) probe();
}

void Watchdog::probe() noexcept {
  keepalive_.on_probe();
  supervisor_.read(heartbeat_, *this, end_probed_ ? 1 : 0);
}

void Watchdog::on_read(std::uint64_t after_end, const Error* error, std::uint64_t word) noexcept {
  if (error != nullptr) return;
  keepalive_.on_heartbeat(Clock::now(), big_endian(word));
  if (after_end == 0) return;
  end_confirmed_ = true;
  supervisor_.continue_closing();
}

void Watchdog::on_timer() noexcept {
  const Clock::time_point now = Clock::now();
  const bool busy = std::exchange(progress_at_check_, outbox_.progress()) != outbox_.progress();
  const Keepalive::Verdict verdict = keepalive_.check(now, busy, supervisor_.traffic());
  if (verdict == Keepalive::Verdict::dead) {
    return supervisor_.fail(
        make_error(Errc::peer_silent,
                   "no sign of life for {} ms: the peer is stopped, or its host or the link is down; if it only "
                   "pauses that long, raise keepalive",
                   limit_.count()));
  }
  if (verdict == Keepalive::Verdict::probe) probe();
  if (!stopped_) context_.set_timer(timer_, keepalive_.next(now));
}

}  // namespace yonder::detail
