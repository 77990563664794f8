#pragma once

#include <condition_variable>
#include <thread>

#include "connection/memory/block.hpp"

namespace yonder::detail {

/// A word that peers read to learn that this process is running: see Keepalive. Its thread does nothing else, so it
/// goes on whatever the application does.
class Heartbeat {
 public:
  explicit Heartbeat(const DeviceUse& soft);
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  ~Heartbeat();

  /// Not thread-safe.
  Remote open_on(const DeviceUse& use);

 private:
  void beat() const noexcept;

  rdma::MemoryRegion word_;
  std::array<std::optional<rdma::MemoryRegion>, Internals::max_devices> on_nics_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace yonder::detail
