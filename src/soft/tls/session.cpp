#include "soft/tls/session.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "soft/tls/mismatch.hpp"
#include "soft/tls/openssl.hpp"

namespace yonder::soft::tls {
namespace {

/// TLS_AES_128_GCM_SHA256 (RFC 8446, B.4), which ties the key to SHA-256.
constexpr std::array<unsigned char, 2> cipher_suite{0x13, 0x01};

}  // namespace

struct Session::Callbacks {
  static Session& of(BIO* bio) noexcept { return *static_cast<Session*>(BIO_get_data(bio)); }
  static Session& of(SSL* ssl) noexcept { return of(SSL_get_rbio(ssl)); }

  static int read(BIO* bio, char* into, int size) noexcept {
    const std::size_t taken =
        of(bio).take_input(std::as_writable_bytes(std::span(into, static_cast<std::size_t>(size))));
    if (taken == 0) BIO_set_retry_read(bio);
    return taken > 0 ? static_cast<int>(taken) : -1;
  }

  static int write(BIO* bio, const char* from, int size) noexcept {
    std::span<std::byte>& room = of(bio).wire_->room;
    const auto count = static_cast<std::size_t>(size);
    if (count > room.size()) return -1;
    std::memcpy(room.data(), from, count);
    room = room.subspan(count);
    return size;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) noexcept {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  /// The caller holds the lock against fork.
  static BIO* make_bio(Session& session) noexcept {
    static BIO_METHOD* method = nullptr;
    if (method == nullptr) {
      method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "yonder");
      if (method == nullptr) return nullptr;
      BIO_meth_set_read(method, read);
      BIO_meth_set_write(method, write);
      BIO_meth_set_ctrl(method, control);
    }
    BIO* bio = BIO_new(method);
    if (bio != nullptr) BIO_set_data(bio, &session);
    return bio;
  }

  static int give_key(SSL* ssl, SSL_SESSION** result) noexcept {
    const PresharedKeys::Key& key = (*of(ssl).keys_)[of(ssl).key_index_];
    SSL_SESSION* made = SSL_SESSION_new();
    if (made == nullptr ||
        SSL_SESSION_set1_master_key(made, reinterpret_cast<const unsigned char*>(key.data()), key.size()) != 1 ||
        SSL_SESSION_set_cipher(made, SSL_CIPHER_find(ssl, cipher_suite.data())) != 1 ||
        SSL_SESSION_set_protocol_version(made, TLS1_3_VERSION) != 1) {
      SSL_SESSION_free(made);
      return 0;
    }
    *result = made;
    return 1;
  }

  static int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
                       SSL_SESSION** result) noexcept {
    *identity = reinterpret_cast<const unsigned char*>(of(ssl).identity_.data());
    *size = of(ssl).identity_.size();
    return give_key(ssl, result);
  }

  static int find_key(SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** result) noexcept {
    *result = nullptr;
    of(ssl).other_identity_ = std::string_view(reinterpret_cast<const char*>(identity), size) != of(ssl).identity_;
    return of(ssl).other_identity_ ? 1 : give_key(ssl, result);
  }
};

void Session::prepare() {
  const auto lock = lock_against_fork();
  shared_context();
}

Session::Session(Role role, SharedKeys keys, std::string identity, std::uint64_t records_per_key)
    : records_per_key_(records_per_key),
      role_(role),
      identity_(std::move(identity)),
      keys_(std::move(keys)),
      keeps_hello_(role == Role::server && keys_->size() > 1) {
  const auto lock = lock_against_fork();
  start();
}

Session::~Session() {
  const auto lock = lock_against_fork();
  SSL_free(ssl_);
}

void Session::start() {
  SSL* fresh = SSL_new(&shared_context());
  BIO* bio = fresh != nullptr ? Callbacks::make_bio(*this) : nullptr;
  if (bio == nullptr) {
    SSL_free(fresh);
    throw_setup_error();
  }
  SSL_free(std::exchange(ssl_, fresh));
  SSL_set_bio(ssl_, bio, bio);
  if (role_ == Role::server) {
    SSL_set_psk_find_session_callback(ssl_, Callbacks::find_key);
    return SSL_set_accept_state(ssl_);
  }
  SSL_set_psk_use_session_callback(ssl_, Callbacks::offer_key);
  // No certificate is trusted, so a server that answers with one fails.
  SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
  SSL_set_connect_state(ssl_);
}

std::size_t Session::take_input(std::span<std::byte> into) noexcept {
  const Bytes from = keeps_hello_ ? Bytes(hello_).subspan(hello_read_) : Bytes();
  if (!from.empty()) [[unlikely]] {
    const std::size_t size = std::min(into.size(), from.size());
    std::memcpy(into.data(), from.data(), size);
    hello_read_ += size;
    return size;
  }
  const Bytes taken = wire_->incoming.first(std::min(into.size(), wire_->incoming.size()));
  copy_bytes(into.data(), taken.data(), taken.size());
  wire_->incoming = wire_->incoming.subspan(taken.size());
  if (keeps_hello_) [[unlikely]] {
    hello_.insert(hello_.end(), taken.begin(), taken.end());  // `handshake` has reserved the room.
    hello_read_ = hello_.size();
  }
  return taken.size();
}

bool Session::handshake(Ciphertext& wire) {
  if (!keys_) return true;
  if (keeps_hello_) {
    if (hello_.size() > largest_record) throw Error(Errc::protocol, "the peer's TLS hello is too long");
    hello_.reserve(hello_.size() + wire.incoming.size());
  }
  const auto lock = lock_against_fork();
  wire_ = &wire;
  const std::span<std::byte> room = wire.room;
  while (SSL_do_handshake(ssl_) != 1) {
    const unsigned long error = take_error();
    if (error == 0 && SSL_want_read(ssl_)) {
      // A server answers only a hello whose binder it has verified.
      matched_ = matched_ || (role_ == Role::server && wire.room.size() < room.size());
      keeps_hello_ = keeps_hello_ && !matched_;
      return false;
    }
    if (!try_next_key(error)) throw handshake_error(error);
    wire.room = room;  // The alert is not sent.
  }
  if (SSL_session_reused(ssl_) != 1) throw Error(Errc::protocol, "the TLS handshake did not use the key");
  keys_.reset();
  keeps_hello_ = false;
  hello_ = {};
  return true;
}

bool Session::try_next_key(unsigned long error) {
  if (!keeps_hello_ || ERR_GET_REASON(error) != SSL_R_BINDER_DOES_NOT_VERIFY || key_index_ + 1 == keys_->size())
    return false;
  ++key_index_;
  hello_read_ = 0;
  start();
  return true;
}

Error Session::handshake_error(unsigned long error) const noexcept {
  const int reason = ERR_GET_REASON(error);
  if (reason == ERR_R_MALLOC_FAILURE) return {Errc::out_of_memory, {}};
  // For a bad binder, RFC 8446 (6.2) has the first alert, and older versions of OpenSSL send the second.
  const bool told_of_bad_binder =
      reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER;
  if (role_ == Role::server ? reason == SSL_R_BINDER_DOES_NOT_VERIFY : told_of_bad_binder)
    return key_mismatch(wrong_key);
  if (other_identity_ || (role_ == Role::client && reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE))
    return make_error(Errc::protocol, "the two ends do not agree on the key's identity, here '{}'", identity_);
  return make_error(Errc::protocol, "the TLS handshake failed ({}); check the port, and that the peer has the key",
                    describe_error(error));
}

bool Session::encrypt(Bytes plaintext, Ciphertext& wire) noexcept {
  if (failure_) return false;
  wire_ = &wire;
  if (++records_ >= records_per_key_ && SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) records_ = 0;
  std::size_t written = 0;
  if (SSL_write_ex(ssl_, plaintext.data(), plaintext.size(), &written) != 1) fail();
  return !failure_;
}

// SSL_get_error is of no use here: it would take an error that the application has left in the queue for ours.
std::size_t Session::decrypt(std::span<std::byte> into, Ciphertext& wire) noexcept {
  if (ended_) return 0;
  wire_ = &wire;
  std::size_t size = 0;
  const bool read = SSL_read_ex(ssl_, into.data(), into.size(), &size) == 1;
  holds_plaintext_ = read && size == into.size() && SSL_pending(ssl_) > 0;
  if (read) return size;
  if (SSL_want_read(ssl_)) return 0;
  // A fatal alert from the peer also counts as a shutdown, but leaves the session in its handshake state.
  ended_ = true;
  if ((SSL_get_shutdown(ssl_) & SSL_RECEIVED_SHUTDOWN) == 0 || SSL_in_init(ssl_) != 0) fail();
  return 0;
}

void Session::close(Ciphertext& wire) noexcept {
  wire_ = &wire;
  if (!failure_ && SSL_shutdown(ssl_) < 0) fail();
}

void Session::fail() noexcept {
  const unsigned long error = ERR_peek_last_error();
  ERR_clear_error();
  ended_ = true;
  holds_plaintext_ = false;
  failure_ = make_error(Errc::protocol, "a TLS record was changed, lost or repeated on the way ({})",
                        describe_error(error));
}

}  // namespace yonder::soft::tls
