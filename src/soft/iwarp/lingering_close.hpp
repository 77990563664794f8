#pragma once

#include <vector>

#include "soft/iwarp/stream.hpp"
#include "soft/queues/queue_pair.hpp"

namespace yonder::soft::iwarp {

/// Sees a closed connection's last bytes to the peer's kernel. Closing a socket that has unread input resets it,
/// which would throw away completed Sends and the Terminate. The reactor owns it until it ends.
class LingeringClose final : public Source {
 public:
  /// It gives up after `patience` without progress, and tells the queue pair of its end if that still exists.
  LingeringClose(const std::shared_ptr<QueuePair>& pair, std::unique_ptr<Stream> stream,
                 std::vector<std::byte> unsent, Clock::duration patience) noexcept
      : Source(pair->reactor()),
        pair_(pair),
        stream_(std::move(stream)),
        unsent_(std::move(unsent)),
        patience_(patience),
        may_reset_(pair->insists_on_disconnects) {}
  ~LingeringClose() override { unwatch(); }

  /// Returns true if it has ended already, with nothing to report.
  static bool begin(std::unique_ptr<LingeringClose> close);

 private:
  void on_ready(std::uint32_t events) noexcept override;
  bool advance() noexcept;
  void on_tick() noexcept;
  void finish(std::optional<Error> error) noexcept;

  std::weak_ptr<QueuePair> pair_;
  std::unique_ptr<Stream> stream_;
  std::vector<std::byte> unsent_;
  std::size_t sent_ = 0;
  std::optional<std::uint64_t> owed_;  ///< What the stream had taken when only its end was left.
  std::optional<Error> loss_;          ///< The stream broke before that was acknowledged.
  Clock::duration patience_;
  bool may_reset_;  ///< When it gives up. Otherwise the kernel goes on trying.
  std::uint64_t acknowledged_ = 0;
  Clock::time_point deadline_ = Clock::now() + patience_;
  Timer timer_ = Timer::calling<&LingeringClose::on_tick>(this);
};

}  // namespace yonder::soft::iwarp
