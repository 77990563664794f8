#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "device/interface.hpp"

namespace yonder::rdma {

/// Joins the soft device's engine and that of the verbs devices, each made on first use.
class EngineState {
 public:
  explicit EngineState(const EngineOptions& options) : options_(options) {}

  device::Engine& part(bool soft);
  std::optional<device::Event> poll();
  void flush() noexcept;
  [[nodiscard]] std::uint64_t activity() const noexcept;
  [[nodiscard]] bool polls_sockets() const noexcept;

  /// Also wakes for `other`, unless that is -1.
  void wait(std::optional<std::chrono::nanoseconds> timeout, int other) noexcept;
  void wake() noexcept;
  int descriptor();
  bool arm() noexcept;
  void disarm() noexcept;

 private:
  using Parts = std::array<device::Engine*, 2>;
  [[nodiscard]] Parts parts() const noexcept { return {parts_[0].load(), parts_[1].load()}; }
  void sleep(std::optional<std::chrono::nanoseconds> timeout, int other) noexcept;
  static bool arm(const Parts& parts, bool sleeping) noexcept;
  static void disarm(std::span<device::Engine* const> parts) noexcept;
  static void watch(const Epoll& epoll, const device::Engine& part);

  const EngineOptions options_;
  /// `wake` stores `woken_` and loads `watchers_`, and a wait does the reverse, all with seq_cst. So either the
  /// wait does not sleep, or `wake` raises the signal. Another event loop counts as a watcher for good.
  std::atomic<bool> woken_ = false;
  std::atomic<int> watchers_ = 0;
  Signal signal_;
  std::mutex mutex_;  ///< For making parts and the descriptor.
  std::array<std::shared_ptr<device::Engine>, 2> owned_;
  std::array<std::atomic<device::Engine*>, 2> parts_{};  ///< Published once made, for threads that take no lock.
  std::optional<Epoll> epoll_;
  Parts armed_{};
};

}  // namespace yonder::rdma
