#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "yonder/access.hpp"
#include "yonder/address.hpp"
#include "yonder/batch.hpp"
#include "yonder/capabilities.hpp"
#include "yonder/detail/function.hpp"
#include "yonder/grant.hpp"
#include "yonder/message.hpp"
#include "yonder/state.hpp"
#include "yonder/statistics.hpp"

namespace yonder {

namespace detail {
class ConnectionState;
}

/// A local buffer and the peer's range that it is written to or read from.
struct Range {
  Buffer local;
  Remote remote;
};

/// Pages of one size: the one at `local_offsets[i]` in a local buffer goes with the one at `remote_offsets[i]` in
/// the peer's range. Offsets are in bytes. The call that takes them copies them.
struct Pages {
  std::size_t size = 0;
  std::span<const std::uint64_t> local_offsets{};
  std::span<const std::uint64_t> remote_offsets{};
};

/// A reliable connection to one peer. It belongs to the thread of its context.
///
/// An operation has its buffers from its start until it ends, however it ends. Writes, atomics and sends take
/// effect in the order started, and a read sees earlier writes. `Operation` says what deadlines and cancellation
/// do.
///
/// Destroying an idle connection closes it in the background. Otherwise it is stopped at once, and the loop later
/// fails its operations with `cancelled`.
class YONDER_API Connection {
 public:
  Connection() noexcept = default;
  Connection(Connection&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Connection& operator=(Connection other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Connection();

  /// False if default-constructed or moved from. Every other call then throws `invalid_state`.
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// Success means that the buffer is free, and that `close` delivers the message. It waits while the peer has
  /// too many messages unread (between half and all of its `receive_depth`), and a large message may wait until the
  /// peer's context has fetched it. On shm, one of 2 KiB or more may wait for the peer's context or its standby
  /// thread.
  Operation<> send(const Buffer& message);
  /// One message, gathered from several buffers.
  Operation<> send(std::span<const Buffer> pieces);
  /// These copy the bytes before they return.
  Operation<> send(std::span<const std::byte> message);
  Operation<> send(std::string_view message) { return send(std::as_bytes(std::span(message))); }

  /// The next message. Cancelling loses nothing. Messages that came before the connection ended are still given;
  /// after them it fails with `closed`, or with the connection's error.
  Operation<Message> receive();
  /// As `receive`, but it gives the size, and a large message lands in `into` with no copy. A message that does not
  /// fit fails with `message_too_large` and stays for the next receive.
  Operation<std::size_t> receive_into(const Buffer& into);

  /// Writes all of `from` to the start of `to`. Success means that the bytes are in the peer's memory.
  Operation<> write(const Buffer& from, const Remote& to, TransferOptions options = {});
  Operation<> write(std::span<const Range> ranges, TransferOptions options = {});
  /// The peer also receives `notice`, which is copied, as a message once the data is in place.
  Operation<> write(const Buffer& from, const Remote& to, std::span<const std::byte> notice,
                    TransferOptions options = {});
  Operation<> write(std::span<const Range> ranges, std::span<const std::byte> notice, TransferOptions options = {});

  /// Fills all of `into` from the start of `from`. After a failure its contents are unspecified.
  Operation<> read(const Buffer& into, const Remote& from, TransferOptions options = {});
  Operation<> read(std::span<const Range> ranges, TransferOptions options = {});

  /// As a list of ranges, but cheaper to make.
  Operation<> read_pages(const Buffer& into, const Remote& from, const Pages& pages, TransferOptions options = {});
  Operation<> write_pages(const Buffer& from, const Remote& to, const Pages& pages, TransferOptions options = {});
  Operation<> write_pages(const Buffer& from, const Remote& to, const Pages& pages,
                          std::span<const std::byte> notice, TransferOptions options = {});

  /// Both act on the first 8 bytes of `word`, which must be aligned to 8, and give their earlier value.
  Operation<std::uint64_t> fetch_add(const Remote& word, std::uint64_t addend, TransferOptions options = {});
  Operation<std::uint64_t> compare_swap(const Remote& word, std::uint64_t expected, std::uint64_t desired,
                                        TransferOptions options = {});

  [[nodiscard]] Batch batch();

  /// Opens `buffer` to this peer until the grant or the connection ends.
  Operation<Grant> grant(const Buffer& buffer, Access access);

  /// Lets started operations finish, delivers every message that was sent, and ends the connection. Later
  /// operations fail with `closed`. Its deadline stops the connection; cancelling only ends the wait.
  Operation<> close();
  /// Ends when the connection does: with success if either side closed it, else with its error.
  Operation<> closed();

  [[nodiscard]] State state() const;
  /// Why the connection is in the error state.
  [[nodiscard]] std::optional<Error> error() const;
  /// The context's loop calls these, for every later change and for the end. They may destroy the connection.
  void on_state_change(detail::Function<State> callback);
  void on_disconnect(detail::Function<const Result<>&> callback);

  [[nodiscard]] Transport transport() const;
  /// Why this transport was chosen, and why each better one was passed over.
  [[nodiscard]] const std::string& transport_reason() const;
  [[nodiscard]] Capabilities capabilities() const;
  /// The peer has proved that it has the key of `ConnectionOptions::key_file`.
  [[nodiscard]] bool authenticated() const;
  /// It runs inside TLS, as iwarp does with a key. shm never does.
  [[nodiscard]] bool encrypted() const;
  /// The largest message that the peer accepts. In plain mode, the largest that the device can send.
  [[nodiscard]] std::uint64_t max_message_size() const;
  [[nodiscard]] SocketAddress local_address() const;
  [[nodiscard]] SocketAddress peer_address() const;
  /// How errors, the log and statistics name the peer: by its address, or a shm client by its process, like
  /// "process 4242 (python3)". It is safe for a terminal.
  [[nodiscard]] std::string peer_name() const;
  /// From the peer's connect or accept. In plain mode, InfiniBand and RoCE pad it with zeros.
  [[nodiscard]] std::span<const std::byte> private_data() const;
  [[nodiscard]] std::any& user_data() const;

  /// Any thread may call this, while the handle is neither moved nor destroyed.
  [[nodiscard]] Statistics statistics() const;

 private:
  friend detail::Internals;
  [[nodiscard]] detail::ConnectionState& live() const;

  detail::ConnectionState* state_ = nullptr;
};

}  // namespace yonder
