#pragma once

#include <deque>

#include "manager/waiting_room.hpp"

namespace yonder::detail {

/// A manager's listeners, and the connections and calls that wait for each other. It belongs to the first loop, and
/// deals requests out to all.
class Acceptor {
 public:
  explicit Acceptor(ManagerLoop& loop);

  std::string listen(std::string_view address, ListenOptions options);
  void stop_listening(std::string_view address);
  void accept(StartedJob job);

 private:
  void await_request(const std::shared_ptr<Listener>& listener, std::uint32_t backlog);
  void deal(ConnectRequest request, std::uint32_t backlog);
  /// `none` if the handshake failed.
  void on_opened(ConnectionId id);
  void match();

  ManagerLoop& loop_;
  std::map<std::string, std::shared_ptr<Listener>, std::less<>> listeners_;
  std::size_t opening_ = 0;
  std::deque<ConnectionId> unclaimed_;
  WaitingRoom accepts_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace yonder::detail
