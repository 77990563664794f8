#pragma once

#include <optional>

#include "base/bytes.hpp"
#include "soft/memory/protection_domain.hpp"

namespace yonder::soft::shm {

/// Passes the descriptors of adopted files over one connection's socket. A side asks for a file when it first
/// meets a key to it, and until the reply has come the owner does the copying. Callers hold the reactor's lock.
class FileExchange {
 public:
  struct Reply {
    std::uint32_t segment_key;
    FileRange range;
    bool from_own_user;
  };

  explicit FileExchange(const Descriptor& socket) noexcept : socket_(socket) {}
  /// The domain outlives the last call of `on_message`.
  void start(ProtectionDomain& domain, bool peer_is_own_user) noexcept {
    domain_ = &domain;
    peer_is_own_user_ = peer_is_own_user;
  }

  /// It does nothing while an earlier request is outstanding, or its reply has not been taken.
  void request(std::uint32_t segment_key) noexcept;
  /// Anything but a request, or the reply that is awaited, is ignored.
  void on_message(Bytes bytes, Descriptor file) noexcept;
  [[nodiscard]] bool has_reply() const noexcept { return reply_.has_value(); }
  Reply take_reply() noexcept { return *std::exchange(reply_, {}); }

 private:
  void answer(std::uint32_t segment_key) const noexcept;

  const Descriptor& socket_;
  ProtectionDomain* domain_ = nullptr;
  bool peer_is_own_user_ = false;
  std::uint32_t awaited_key_ = 0;
  std::optional<Reply> reply_;
};

}  // namespace yonder::soft::shm
