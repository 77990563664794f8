#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/ninep/transport.hpp"

namespace yonder::ninep {

/// The addresses that share a prefix.
struct YONDER_API Network {
  SocketAddress address;
  std::uint8_t prefix_length = 0;

  /// `192.0.2.0/24`, `2001:db8::/32`, or one address. Throws `invalid_argument`.
  static Network parse(std::string_view text);
  [[nodiscard]] bool contains(const SocketAddress& peer) const noexcept;
};

struct ServerOptions {
  /// A `message_size` of 0 picks 1 MiB, or less if a NIC would pin more than `ulimit -l` allows.
  TransportOptions transport{};
  bool read_only = false;
  /// If there are any, only clients in one of them are accepted.
  std::vector<Network> allowed{};
  /// Accept only clients whose port is below 1024. A shm client has no port, so that transport is left out.
  bool require_reserved_port = false;
  /// Clients get the rights of this process, so root has to ask for that.
  bool allow_root = false;
  std::uint32_t max_clients = 256;
  /// The files that one client may hold, open or not. Never more than a quarter of `ulimit -n`.
  std::uint32_t max_files = 16'384;
  /// Is told of each client that comes, goes or is turned away.
  std::function<void(std::string_view line)> report{};
};

/// Exports a directory over 9P2000.L, with no authentication of users, for as long as its context runs. It belongs
/// to that context's thread, and is destroyed before it. New files get the client's mode less the process's umask.
///
/// Destruction drops the clients, and waits for file operations that are under way.
class YONDER_API Server {
 public:
  /// The port defaults to 5640. Throws if the directory cannot be opened or the address is taken.
  Server(Context& context, const std::string& directory, std::string_view address, ServerOptions options = {});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  /// What a client connects to, with the real port.
  [[nodiscard]] std::string address() const;
  [[nodiscard]] std::uint32_t message_size() const noexcept;

  /// Stops listening, answers the requests in flight and ends each connection. Linux leaves a process asleep if its
  /// request is never answered.
  Task<> close();

 private:
  struct Core;
  std::shared_ptr<Core> core_;
};

}  // namespace yonder::ninep
