#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>

#include "support/sockets.hpp"

namespace yonder::test {

/// Carries one TCP connection to a server, on threads of its own, and mistreats it on request.
class Relay {
 public:
  static constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

  /// One direction. The test's thread sets these at any time. Positions count the bytes of the stream.
  struct Flow {
    std::atomic<std::size_t> passed{0};         ///< Set by the relay.
    std::atomic<bool> holding{false};           ///< Set by the relay, while it keeps bytes back.
    std::atomic<std::size_t> hold_from{never};  ///< Bytes from here on wait, and back up to their sender.
    std::atomic<std::size_t> cut_at{never};     ///< The connection ends in place of this byte.
    std::atomic<std::size_t> corrupt_at{never};
    std::atomic<std::uint8_t> corruption{0xff};      ///< The bits that are flipped there.
    std::atomic<std::size_t> largest_piece{never};   ///< Re-cuts the stream into pieces of 1 up to this many bytes.
    std::atomic<std::chrono::microseconds> delay{};  ///< Before each piece.

    /// Holds what comes after `more` further bytes.
    void hold(std::size_t more = 0) { hold_from = passed + more; }
    void release() { hold_from = never; }
  };

  explicit Relay(std::string_view server_address);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  /// What the client connects to.
  [[nodiscard]] std::string address() const;
  /// Ends the connection at both sides, and drops what is held.
  void cut();

  Flow to_server;
  Flow to_client;

 private:
  void carry_both_ways();
  void carry(const File& from, const File& to, Flow& flow);
  bool forward(std::span<std::byte> bytes, const File& to, Flow& flow);

  File listener_ = tcp_listener();
  File server_;
  std::atomic<bool> cut_{false};
  std::thread thread_;
};

}  // namespace yonder::test
