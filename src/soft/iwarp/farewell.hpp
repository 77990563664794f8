#pragma once

#include <vector>

#include "soft/queues/queue_pair.hpp"

namespace yonder::soft::iwarp {

/// Sees a closed connection's last bytes to the peer's kernel. Closing a socket that has unread input resets it,
/// which would throw away completed Sends and the Terminate. The reactor owns it until it ends.
class Farewell final : public Source {
 public:
  /// Returns true if all is delivered already, or lost. Otherwise a Farewell takes the socket, tells `pair`
  /// when it ends, and keeps `handle` pointing to itself until then. It gives up after `patience` without progress.
  static bool begin(Reactor& reactor, Descriptor socket, std::vector<std::byte> unsent, Clock::duration patience,
                    QueuePair& pair, Farewell*& handle);

  Farewell(Reactor& reactor, Descriptor socket, std::vector<std::byte> unsent, Clock::duration patience) noexcept;
  ~Farewell() override;

  /// The queue pair is being destroyed.
  void forget_pair() noexcept {
    pair_ = nullptr;
    handle_ = nullptr;
  }

  void on_ready(std::uint32_t events) noexcept override;

 private:
  bool advance() noexcept;
  void on_tick() noexcept;
  void finish(std::optional<Error> error) noexcept;

  Descriptor socket_;
  std::vector<std::byte> unsent_;
  std::size_t sent_ = 0;
  std::size_t undelivered_ = 0;
  std::size_t undelivered_at_progress_ = 0;
  Clock::duration patience_;
  Clock::time_point last_progress_ = Clock::now();
  QueuePair* pair_ = nullptr;
  Farewell** handle_ = nullptr;
  Timer timer_ = Timer::calling<&Farewell::on_tick>(this);
};

}  // namespace yonder::soft::iwarp
