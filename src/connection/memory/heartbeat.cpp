#include "connection/memory/heartbeat.hpp"

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/thread.hpp"
#include "device/access_counts.hpp"

namespace yonder::detail {
namespace {

/// A tenth of the shortest keepalive that a peer may have. All processes beat on the same grid, so that the kernel
/// wakes them with one interrupt.
using Beat = std::chrono::duration<std::int64_t, std::ratio<1, 20>>;

}  // namespace

Heartbeat::Heartbeat(const DeviceUse& soft) : word_(soft.protection, 8, Access::read | device::internal_key) {
  beat();
  thread_ = start_thread("yonder-beat", [this] {
    std::unique_lock lock(mutex_);
    while (!ended_.wait_until(lock, std::chrono::floor<Beat>(Clock::now()) + Beat(1), [&] { return ending_; }))
      beat();
  });
}

Heartbeat::~Heartbeat() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  ended_.notify_one();
  thread_.join();
}

void Heartbeat::beat() const noexcept {
  const auto now = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now().time_since_epoch());
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(word_.bytes().data()))
      .store(big_endian(static_cast<std::uint64_t>(now.count())), std::memory_order_relaxed);
}

Remote Heartbeat::open_on(const DeviceUse& use) {
  if (use.number == 0) return {word_.address(), 8, word_.remote_key()};
  auto& region = on_nics_[use.number];
  if (!region) region.emplace(use.protection, word_.bytes(), Access::read);
  return {region->address(), 8, region->remote_key()};
}

}  // namespace yonder::detail
