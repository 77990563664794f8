#pragma once

#include <cstdint>

#include "connection/memory/block.hpp"
#include "device/traffic.hpp"

namespace yonder::detail {

/// A Read that a connection makes for itself.
struct InternalRead {
  Block* block;  ///< Null for 8 bytes that the observer is given.
  std::byte* data;
  std::uint64_t size;
  std::uint64_t remote_address;
  std::uint32_t remote_key;
};

class ReadObserver {
 public:
  virtual void on_read(std::uint64_t cookie, const Error* error, std::uint64_t word) noexcept = 0;

 protected:
  ~ReadObserver() = default;
};

/// The connection, as its outbox, inbox and keepalive see it.
class Supervisor {
 public:
  /// Stops the queue pair. The connection ends from the loop, once that has given back every buffer.
  virtual void fail(const Error& cause) noexcept = 0;
  /// Ends it within the call. Not while it is handling a completion or posting.
  virtual void stop_now(const Error& cause) noexcept = 0;
  virtual void on_failed_request(const rdma::Completion& completion) noexcept = 0;
  virtual void on_peer_end() noexcept = 0;
  /// While it closes: the outbox has got further.
  virtual void continue_closing() noexcept = 0;
  /// The Read goes ahead of operations that wait, and is allowed while the connection closes. The observer is told
  /// within the call or later, but never after the connection has ended.
  virtual void read(const InternalRead& read, ReadObserver& observer, std::uint64_t cookie) noexcept = 0;
  [[nodiscard]] virtual device::Traffic traffic() const noexcept = 0;
  [[nodiscard]] virtual const std::string& peer_name() const noexcept = 0;
  /// What a receive that starts now gets, once no message is left.
  virtual Error end_of_messages() noexcept = 0;

 protected:
  ~Supervisor() = default;
};

}  // namespace yonder::detail
