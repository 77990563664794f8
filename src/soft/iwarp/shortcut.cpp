// The iwarp wire's small messages, which need no request, receive or completion.
#include <sys/socket.h>

#include "soft/iwarp/wire.hpp"

namespace yonder::soft::iwarp {
namespace {

/// In rough nanoseconds. A patient caller waits until this long after the reactor's last turn.
constexpr std::uint64_t longest_without_turn = 60'000;

}  // namespace

inline bool Wire::stage(Bytes head, Bytes rest) noexcept {
  const std::size_t length = head.size() + rest.size();
  const auto fits = [&] { return length < encoder_.room(Verb::send) && !congested_ && !send_failed_; };
  if (!fits()) transmit();
  if (!pair_.ready() || !fits() || sending_ != Sending::nothing) return false;

  const Segment segment = untagged(Verb::send, length);
  std::byte* to = encoder_.stage(segment);
  copy_bytes(to, head.data(), head.size());
  copy_bytes(to + head.size(), rest.data(), rest.size());
  encoder_.seal(segment);
  holds_completed_ = dirty_ = true;
  return true;
}

bool Wire::stage_send(Bytes head, Bytes rest, bool may_wait) noexcept {
  const BiasedLock::Guard guard(reactor_.lock());
  if (!stage(head, rest)) return false;
  may_wait ? activate() : on_sends_posted();
  return true;
}

std::size_t Wire::send_each(Head head, std::span<const Bytes> messages) noexcept {
  const BiasedLock::Guard guard(reactor_.lock());
  std::size_t count = 0;
  while (count < messages.size() && stage(std::as_bytes(std::span(&head, 1)), messages[count])) ++count;
  if (count > 0 && pair_.ready()) on_sends_posted();
  return count;
}

/// Returns whether there is anything to see, for the caller or for a poll.
bool Wire::await_frame(bool patient) noexcept {
  if (!decoder_.awaits_small_frame()) return true;
  const auto may_wait = [&] { return patient && rough_nanoseconds() - reactor_.now() < longest_without_turn; };
  patient = patient && muted() && reactor_.is_only_active(*this);
  if (patient) {
    flush();
    release_proof();
  }
  while (!dirty_ && !congested_ && pair_.ready() && (readable_ || may_wait())) {
    const std::span<std::byte> space = decoder_.space()[1];
    const ssize_t size = recv(socket_.get(), space.data(), space.size(), MSG_DONTWAIT);
    readable_ = std::cmp_equal(size, space.size());
    if (size > 0) {
      decoder_.received(static_cast<std::size_t>(size));
      bytes_read_ += static_cast<std::size_t>(size);
      return resumed_ = true;
    }
    if (size == 0 || errno != EAGAIN) on_hang_up(size == 0 ? 0 : errno);
  }
  return false;
}

Wire::Taken Wire::take(Head unwanted, std::byte* into, std::size_t room, unsigned tries) noexcept {
  using Found = Taken::Found;
  const BiasedLock::Guard guard(reactor_.lock());
  polls_to_skip_ = 0;
  if (!pair_.ready() || !pair_.receives_polled() || pair_.has_marks() || waiting_send_ || send_bytes_ != 0 ||
      !may_send_ || hung_up_ || send_failed_) {
    return {};
  }
  activate();
  if (!await_frame(tries > 1)) return {Found::nothing_yet};
  const auto frame = decoder_.peek();
  if (!frame) return {};
  const auto& [segment, payload] = *frame;
  if (segment.verb != Verb::send || !segment.last || segment.offset != 0 || segment.sequence != received_[0] + 1 ||
      payload.size() < sizeof(Head)) {
    return {};
  }
  Head head = 0;
  std::memcpy(&head, payload.data(), sizeof(head));
  const Bytes rest = payload.subspan(sizeof(head));
  if ((head & unwanted) != 0) return {};
  if (rest.size() > room) return {Found::no_room, head, rest.size()};
  copy_bytes(into, rest.data(), rest.size());
  decoder_.skip(*frame);
  ++received_[0];
  resumed_ = !decoder_.between_frames();
  polls_to_skip_ = resumed_ ? 2 : 0;
  return {Found::send, head, rest.size()};
}

}  // namespace yonder::soft::iwarp
