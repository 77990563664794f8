#include "soft/iwarp/tls_stream.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/errors.hpp"
#include "soft/tls/mismatch.hpp"

namespace yonder::soft::iwarp {
namespace {

using tls::Session;

constexpr std::size_t tls_input_size = 128 << 10;
constexpr std::size_t tls_output_size = TlsStream::records_per_send * Session::room_for_record;
/// The system calls of one read. Records may be empty, so filling the caller's room is no bound.
constexpr int most_fills = 4;

/// Cuts a gather list into the plaintext of records.
class RecordCutter {
 public:
  RecordCutter(std::span<const iovec> parts, std::size_t skipped) noexcept : parts_(parts) {
    do skipped -= take(skipped).size();
    while (skipped > 0 && !empty());
  }

  [[nodiscard]] bool empty() const noexcept { return parts_.empty(); }

  /// A record of its own would cost a short part more than a copy does.
  Bytes next() noexcept {
    Bytes piece = take(Session::largest_record);
    if (piece.size() == Session::largest_record || empty()) return piece;
    std::size_t size = 0;
    for (; !piece.empty(); piece = take(gathered_.size() - size)) {
      copy_bytes(&gathered_[size], piece.data(), piece.size());
      size += piece.size();
    }
    return {gathered_.data(), size};
  }

 private:
  Bytes take(std::size_t most) noexcept {
    if (empty()) return {};
    const Bytes piece(static_cast<const std::byte*>(parts_[0].iov_base) + offset_,
                      std::min(most, parts_[0].iov_len - offset_));
    offset_ += piece.size();
    for (; !empty() && offset_ == parts_[0].iov_len; offset_ = 0) parts_ = parts_.subspan(1);
    return piece;
  }

  std::span<const iovec> parts_;
  std::size_t offset_ = 0;
  std::array<std::byte, Session::largest_record> gathered_;
};

}  // namespace

TlsStream::TlsStream(std::unique_ptr<Stream>& tcp, tls::Role role, SharedKeys keys)
    : role_(role),
      session_(role, std::move(keys), identity),
      input_(tls_input_size),
      output_(tls_output_size),
      wire_{.room = {output_.get(), tls_output_size}},
      tcp_(std::move(tcp)) {}

TlsStream::~TlsStream() {
  if (!open_ || session_.ended() || broken_ != 0 || unsent() > 0 || origin_.inherited()) return;
  session_.close(wire_);
  send_output(Flush::now);
}

bool TlsStream::handshake() {
  for (int fills = 0; !open_; ++fills) {
    try {
      open_ = session_.handshake(wire_);
    } catch (const Error&) {
      send_output(Flush::now);
      throw;
    }
    // A new socket has room for a whole handshake. A client's last flight shares a segment with its MPA request.
    if (!send_output(open_ ? Flush::later : Flush::now)) throw system_error("cannot send the TLS handshake");
    if (open_) break;
    if (fills == most_fills) return false;
    const ssize_t size = fill(Session::room_for_flight);
    if (size < 0 && errno == EAGAIN) return false;
    if (size < 0 && errno != ECONNRESET) throw system_error("cannot read the TLS handshake");
    if (size <= 0) {
      throw Error(Errc::peer_lost,
                  heard_ || role_ == tls::Role::server
                      ? "the peer hung up during the TLS handshake; it may be overloaded"
                      : "the peer hung up on the TLS handshake; it may have no key, be overloaded, "
                        "or not be an RDMA server");
    }
    // "MPA ID Rep Frame"
    if (!std::exchange(heard_, true) && input_[0] == std::byte{'M'})
      throw tls::key_mismatch(tls::only_client_has_key);
  }
  return true;
}

inline ssize_t TlsStream::fill(std::size_t size) noexcept {
  const ssize_t result = tcp_->read({}, {input_.get(), size});
  if (result > 0) wire_.incoming = {input_.get(), static_cast<std::size_t>(result)};
  return result;
}

// A read is short only if nothing is held here, so that epoll tells the truth.
ssize_t TlsStream::read(std::span<std::byte> first, std::span<std::byte> second) noexcept {
  std::size_t total = 0;
  int fills_left = most_fills;
  bool drained = false;
  advanced_ = false;
  for (;;) {
    if (session_.ended() || broken_ != 0) [[unlikely]]
      return end_input(total);
    if (first.empty()) first = std::exchange(second, {});
    if (first.empty()) break;
    if (!holds_input()) {
      if (fills_left-- == 0 || (drained && total > 0)) break;
      const ssize_t size = fill(tls_input_size);
      if (size < 0 && errno == EAGAIN) break;
      // Anyone on the path can forge a FIN, so only close_notify is an orderly end.
      if (size <= 0) broken_ = size == 0 ? ECONNRESET : errno;
      advanced_ = true;
      drained = size < static_cast<ssize_t>(tls_input_size);
      continue;
    }
    const std::size_t size = session_.decrypt(first, wire_);
    first = first.subspan(size);
    total += size;
  }
  if (total > 0) return static_cast<ssize_t>(total);
  errno = EAGAIN;
  return -1;
}

/// Bytes before the end are delivered first. The socket is made readable, so that another read comes for the end.
ssize_t TlsStream::end_input(std::size_t delivered) noexcept {
  if (session_.failure()) send_output(Flush::now);  // Our alert.
  if (delivered > 0) {
    shutdown(descriptor().get(), SHUT_RD);
    return static_cast<ssize_t>(delivered);
  }
  if (broken_ == 0 && !session_.failure()) return 0;
  errno = session_.failure() ? EBADMSG : broken_;
  return -1;
}

ssize_t TlsStream::write(std::span<iovec> parts, Flush flush) noexcept {
  RecordCutter plaintext(parts, uncounted_);
  std::size_t total = 0;
  do {
    while (!plaintext.empty() && made_ < records_.size() && wire_.room.size() >= Session::room_for_record) {
      const Bytes piece = plaintext.next();
      if (!session_.encrypt(piece, wire_)) {
        errno = EBADMSG;
        return -1;
      }
      records_[made_++] = {piece.size(), output_sent_ + unsent()};
      uncounted_ += piece.size();
    }
    const bool all_sent = send_output(flush == Flush::later ? flush : Flush::now);
    for (; counted_ < made_ && (all_sent || records_[counted_].end <= output_sent_); ++counted_) {
      total += records_[counted_].plaintext;
      uncounted_ -= records_[counted_].plaintext;
    }
    if (!all_sent) return total > 0 ? static_cast<ssize_t>(total) : -1;
    made_ = counted_ = 0;
  } while (!plaintext.empty());
  return static_cast<ssize_t>(total);
}

inline std::size_t TlsStream::unsent() const noexcept { return tls_output_size - wire_.room.size() - output_sent_; }

bool TlsStream::send_output(Flush flush) noexcept {
  iovec rest{output_.get() + output_sent_, unsent()};
  const ssize_t size = rest.iov_len > 0 ? tcp_->write({&rest, 1}, flush) : 0;
  if (size < 0) return false;
  output_sent_ += static_cast<std::size_t>(size);
  if (unsent() > 0) {
    errno = EAGAIN;
    return false;
  }
  output_sent_ = 0;
  wire_.room = {output_.get(), tls_output_size};
  return true;
}

void TlsStream::end_output() noexcept {
  if (std::exchange(open_, false)) session_.close(wire_);
  if (send_output(Flush::later)) tcp_->end_output();
}

device::Traffic TlsStream::traffic() const noexcept {
  device::Traffic traffic = tcp_->traffic();
  traffic.sent += unsent();
  return traffic;
}

Error TlsStream::explain(int error) const noexcept { return session_.failure().value_or(tcp_->explain(error)); }

}  // namespace yonder::soft::iwarp
