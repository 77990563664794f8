#include "soft/iwarp/farewell.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>

namespace yonder::soft::iwarp {
namespace {

/// No event says that TCP's queue has drained.
constexpr std::chrono::milliseconds tick{10};

}  // namespace

Farewell::Farewell(Reactor& reactor, Descriptor socket, std::vector<std::byte> unsent,
                   Clock::duration patience) noexcept
    : Source(reactor), socket_(std::move(socket)), unsent_(std::move(unsent)), patience_(patience) {}

Farewell::~Farewell() {
  unwatch();
  if (handle_ != nullptr) *handle_ = nullptr;
}

bool Farewell::begin(Reactor& reactor, Descriptor socket, std::vector<std::byte> unsent, Clock::duration patience,
                     QueuePair& pair, Farewell*& handle) {
  auto owned = std::make_unique<Farewell>(reactor, std::move(socket), std::move(unsent), patience);
  Farewell& farewell = *owned;
  if (farewell.advance()) return true;
  farewell.watch(farewell.socket_, EPOLLIN | EPOLLOUT | EPOLLET);
  reactor.set_timer(farewell.timer_, tick);
  reactor.keep(std::move(owned));
  farewell.pair_ = &pair;
  farewell.handle_ = &handle;
  handle = &farewell;
  return false;
}

/// Returns whether there is nothing more to wait for.
bool Farewell::advance() noexcept {
  if (sent_ < unsent_.size()) {
    const ssize_t sent = send(socket_.get(), &unsent_[sent_], unsent_.size() - sent_, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN) return true;
    if (sent > 0) sent_ += static_cast<std::size_t>(sent);
  }
  if (sent_ == unsent_.size() && shutdown(socket_.get(), SHUT_WR) != 0) return true;
  // For TCP, MSG_TRUNC discards. A peer that has closed its side has stopped reading, too.
  std::array<std::byte, 16 << 10> unused;
  ssize_t discarded = std::ssize(unused);
  for (int i = 0; i < 1024 && discarded == std::ssize(unused); ++i) {
    discarded = recv(socket_.get(), unused.data(), unused.size(), MSG_TRUNC | MSG_DONTWAIT);
  }
  if (discarded == 0 || (discarded < 0 && errno != EAGAIN)) return true;
  int unacknowledged = 0;
  ioctl(socket_.get(), SIOCOUTQ, &unacknowledged);
  undelivered_ = unsent_.size() - sent_ + static_cast<std::size_t>(unacknowledged);
  return sent_ == unsent_.size() && unacknowledged <= 1;  // The FIN counts as one.
}

void Farewell::on_ready(std::uint32_t /*events*/) noexcept {
  if (advance()) finish({});
}

void Farewell::on_tick() noexcept {
  if (advance()) return finish({});
  const Clock::time_point now = Clock::now();
  if (std::exchange(undelivered_at_progress_, undelivered_) != undelivered_) last_progress_ = now;
  if (now - last_progress_ < patience_) return reactor_.set_timer(timer_, tick);
  finish(Error(Errc::peer_silent, "the peer stopped reading, so the last messages may not have reached it",
               Scope::connection));
}

void Farewell::finish(std::optional<Error> error) noexcept {
  if (pair_ != nullptr) pair_->on_parted(std::move(error));
  reactor_.discard(*this);
}

}  // namespace yonder::soft::iwarp
