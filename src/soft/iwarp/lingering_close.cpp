#include "soft/iwarp/lingering_close.hpp"

#include <cerrno>

namespace yonder::soft::iwarp {
namespace {

/// No event says that TCP's queue has drained.
constexpr std::chrono::milliseconds tick{10};

}  // namespace

bool LingeringClose::begin(std::unique_ptr<LingeringClose> close) {
  if (close->advance()) return true;
  Reactor& reactor = close->reactor_;
  close->watch(close->stream_->descriptor(), EPOLLIN | EPOLLOUT | EPOLLET);
  reactor.set_timer(close->timer_, tick);
  reactor.keep(std::move(close));
  return false;
}

/// Returns whether there is nothing more to wait for.
bool LingeringClose::advance() noexcept {
  if (sent_ < unsent_.size()) {
    iovec rest{&unsent_[sent_], unsent_.size() - sent_};
    const ssize_t sent = stream_->write({&rest, 1}, Stream::Flush::now);
    if (sent < 0 && errno != EAGAIN) return true;
    if (sent > 0) sent_ += static_cast<std::size_t>(sent);
  }
  if (sent_ == unsent_.size() && !stream_->end_output()) return true;
  std::array<std::byte, 16 << 10> discarded;
  ssize_t size = std::ssize(discarded);
  for (int i = 0; i < 256 && size == std::ssize(discarded); ++i) size = stream_->read({}, discarded);
  // A peer that has closed its side has stopped reading, too.
  if (size == 0 || (size < 0 && errno != EAGAIN)) return true;
  const device::Traffic traffic = stream_->traffic();
  if (std::exchange(acknowledged_, traffic.acknowledged) != traffic.acknowledged)
    deadline_ = Clock::now() + patience_ + traffic.longest_stall();
  return sent_ == unsent_.size() && traffic.sent - traffic.acknowledged <= 1;  // The FIN counts as one.
}

void LingeringClose::on_ready(std::uint32_t /*events*/) noexcept {
  if (advance()) finish({});
}

void LingeringClose::on_tick() noexcept {
  if (advance()) return finish({});
  if (Clock::now() < deadline_) return reactor_.set_timer(timer_, tick);
  finish(Error(Errc::peer_silent, "the peer stopped reading, so the last messages may not have reached it",
               Scope::connection));
}

void LingeringClose::finish(std::optional<Error> error) noexcept {
  if (const auto pair = pair_.lock()) pair->on_closed(std::move(error));
  reactor_.discard(*this);
}

}  // namespace yonder::soft::iwarp
