// What each end says when the two do not have the same key.
#pragma once

#include <cerrno>
#include <string_view>

#include "base/bytes.hpp"
#include "yonder/error.hpp"

namespace yonder::soft::tls {

// A listener sends these two in the clear, as its reason for a reject. Clients recognise them, and older ones show
// them.
inline constexpr std::string_view only_listener_has_key =
    "the listener has a key, and the client has none; give both the same key file (YONDER_KEY_FILE)";
inline constexpr std::string_view only_client_has_key =
    "the client has a key, and the listener has none; give both the same key file (YONDER_KEY_FILE)";
inline constexpr std::string_view wrong_key =
    "wrong key: the client's is not one of the listener's; give both the same key file (YONDER_KEY_FILE)";

inline Error key_mismatch(std::string_view text) noexcept {
  return {Errc::rejected, text, Scope::operation, EKEYREJECTED};
}

inline bool is_key_mismatch(const Error& error) noexcept {
  return error.code() == Errc::rejected && error.native() == EKEYREJECTED;
}

/// For a client that has been rejected.
inline void throw_if_about_key(Bytes reason) {
  if (as_text(reason) == only_listener_has_key || as_text(reason) == only_client_has_key)
    throw key_mismatch(as_text(reason));
}

/// Whether these first bytes of a peer start a handshake record (RFC 8446, 5.1).
inline bool starts_handshake(Bytes bytes) noexcept { return !bytes.empty() && bytes[0] == std::byte{22}; }

}  // namespace yonder::soft::tls
