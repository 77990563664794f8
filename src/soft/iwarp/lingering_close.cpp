#include "soft/iwarp/lingering_close.hpp"

#include <cerrno>

#include "soft/setup/socket.hpp"

namespace yonder::soft::iwarp {
namespace {

/// No event says that TCP's queue has drained.
constexpr std::chrono::milliseconds tick{10};

}  // namespace

bool LingeringClose::begin(std::unique_ptr<LingeringClose> close) {
  if (close->advance() && !close->loss_) return true;
  Reactor& reactor = close->reactor_;
  close->watch(close->stream_->descriptor(), EPOLLIN | EPOLLOUT | EPOLLET);
  reactor.set_timer(close->timer_, tick);
  reactor.keep(std::move(close));
  return false;
}

/// Returns whether there is nothing more to wait for. If a write fails, the read tells how the stream has ended.
bool LingeringClose::advance() noexcept {
  if (loss_) return true;
  if (sent_ < unsent_.size()) {
    iovec rest{&unsent_[sent_], unsent_.size() - sent_};
    const ssize_t sent = stream_->write({&rest, 1}, Stream::Flush::now);
    if (sent > 0) sent_ += static_cast<std::size_t>(sent);
  }
  if (sent_ == unsent_.size()) {
    if (!owed_) owed_ = stream_->traffic().sent;
    stream_->end_output();
  }
  std::array<std::byte, 16 << 10> discarded;
  ssize_t size = std::ssize(discarded);
  for (int i = 0; i < 256 && size == std::ssize(discarded); ++i) size = stream_->read({}, discarded);
  // A peer that has closed its side has stopped reading, too.
  if (size == 0) return true;
  const int error = size < 0 ? errno : EAGAIN;
  const device::Traffic traffic = stream_->traffic();
  if (error != EAGAIN) {
    if (!owed_ || traffic.acknowledged + 1 < *owed_) loss_ = stream_->explain(error).with(Scope::connection);
    return true;
  }
  if (std::exchange(acknowledged_, traffic.acknowledged) != traffic.acknowledged)
    deadline_ = Clock::now() + patience_ + traffic.longest_stall();
  return sent_ == unsent_.size() && traffic.sent - traffic.acknowledged <= 1;  // The FIN counts as one.
}

void LingeringClose::on_ready(std::uint32_t /*events*/) noexcept {
  if (advance()) finish(loss_);
}

void LingeringClose::on_tick() noexcept {
  if (advance()) return finish(loss_);
  if (Clock::now() < deadline_) return reactor_.set_timer(timer_, tick);
  if (may_reset_) reset_if_backed_up(stream_->descriptor());
  finish(Error(Errc::peer_silent, "the peer stopped reading, so the last messages may not have reached it",
               Scope::connection));
}

void LingeringClose::finish(std::optional<Error> error) noexcept {
  if (const auto pair = pair_.lock()) pair->on_closed(std::move(error));
  reactor_.discard(*this);
}

}  // namespace yonder::soft::iwarp
