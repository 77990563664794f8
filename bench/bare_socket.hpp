#pragma once

#include <openssl/types.h>

#include <cstddef>
#include <memory>
#include <span>

#include "base/descriptor.hpp"
#include "cli/process.hpp"
#include "yonder/address.hpp"

namespace yonder::bench {

enum class Waiting : std::uint8_t { polled, blocking };

/// A TCP connection over IPv4, with Nagle's algorithm off and no other tuning.
class BareSocket {
 public:
  static BareSocket connect(const Address& address, Waiting waiting);
  /// Listens, tells `ready` where, and takes one client.
  static BareSocket accept(const Address& address, Waiting waiting, const cli::ServerProcess::Ready& ready);

  /// All further bytes go through OpenSSL, with the version and cipher that a key gives iwarp.
  void start_tls(bool as_server);

  void send_all(std::span<const std::byte> bytes) const;
  /// At least one byte, or 0 at the end of the stream.
  [[nodiscard]] std::size_t receive_some(std::span<std::byte> room) const;
  /// Throws at the end of the stream.
  void receive_all(std::span<std::byte> room) const;

 private:
  BareSocket(Descriptor socket, Waiting waiting);

  Descriptor socket_;
  int flags_;
  std::shared_ptr<SSL> tls_;
};

}  // namespace yonder::bench
