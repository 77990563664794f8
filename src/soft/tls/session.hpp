#pragma once

#include <openssl/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/preshared_keys.hpp"
#include "yonder/error.hpp"

namespace yonder::soft::tls {

enum class Role : std::uint8_t { client, server };

/// What a session reads and writes. Each call takes from the front of both.
struct Ciphertext {
  Bytes incoming{};
  std::span<std::byte> room{};
};

/// One end of a TLS 1.3 connection with an external pre-shared key (RFC 8446, 2.2). It does no I/O.
class Session {
 public:
  /// The plaintext of a record (RFC 8446, 5.1), and the room that `encrypt` needs for one.
  static constexpr std::size_t largest_record = 16 << 10;
  static constexpr std::size_t room_for_record = largest_record + 128;
  /// For all that one call of `handshake` may send.
  static constexpr std::size_t room_for_flight = 4 << 10;
  /// RFC 8446 (5.5) allows AES-GCM 2^24.5 records under one traffic key, and OpenSSL leaves the update to us.
  static constexpr std::uint64_t usual_records_per_key = 1 << 23;

  /// Starts OpenSSL, so that a listener fails at once if that cannot be done.
  static void prepare();

  /// A server accepts only this `identity`.
  Session(Role role, SharedKeys keys, std::string identity, std::uint64_t records_per_key = usual_records_per_key);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Returns true once the peer has proved its key, and else has used up the input. If it throws, what it has
  /// written tells the peer why.
  bool handshake(Ciphertext& wire);
  /// For a server: the client's hello was made with one of the keys. It may still be a replay.
  [[nodiscard]] bool has_matched_key() const noexcept { return matched_; }

  /// Makes one record. Returns false if the session has failed.
  bool encrypt(Bytes plaintext, Ciphertext& wire) noexcept;
  /// Gives bytes of at most one record, and only once all of that has been verified. Returns 0 if the input is used
  /// up, or the session has `ended`.
  std::size_t decrypt(std::span<std::byte> into, Ciphertext& wire) noexcept;
  [[nodiscard]] bool holds_plaintext() const noexcept { return holds_plaintext_; }
  /// Writes the alert close_notify.
  void close(Ciphertext& wire) noexcept;

  /// The peer has closed it, or there is a `failure`.
  [[nodiscard]] bool ended() const noexcept { return ended_; }
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

 private:
  struct Callbacks;

  void start();
  bool try_next_key(unsigned long error);
  [[nodiscard]] Error handshake_error(unsigned long error) const noexcept;
  void fail() noexcept;
  std::size_t take_input(std::span<std::byte> into) noexcept;

  SSL* ssl_ = nullptr;
  Ciphertext* wire_ = nullptr;  ///< During a call.
  bool holds_plaintext_ = false;
  bool ended_ = false;
  std::uint64_t records_ = 0;
  const std::uint64_t records_per_key_;
  std::optional<Error> failure_;

  const Role role_;
  const std::string identity_;
  SharedKeys keys_;  ///< Until the handshake is done.
  std::size_t key_index_ = 0;
  bool other_identity_ = false;
  bool matched_ = false;
  /// Every key has the same identity, so a server with several keeps the client's hello, and starts again with the
  /// next key until the binder verifies.
  std::vector<std::byte> hello_;
  std::size_t hello_read_ = 0;
  bool keeps_hello_;
};

}  // namespace yonder::soft::tls
