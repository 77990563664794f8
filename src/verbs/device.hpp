#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "device/interface.hpp"
#include "verbs/handles.hpp"

namespace yonder::verbs {

/// The longest list of one request, and of one whose Read has to be split.
inline constexpr std::uint32_t longest_list = 32;
inline constexpr std::uint32_t longest_split_list = 4;

/// The ways in which devices differ.
struct Traits {
  /// A Write completes before it is placed, and the driver moves the queue pair to ready by itself.
  bool iwarp = false;
  /// The kernel's software iWARP. It wants a piece in every Read and receive, connects within the call, and ignores
  /// a region's chosen address.
  bool siw = false;
  /// A bad local key shows as a flush (rxe), or as a broken socket does (siw). rxe has no status of its
  /// own for a message that is too long.
  bool vague_failures = false;
  /// The kernel's software RoCE. It takes a retry count of 7 for no limit.
  bool rxe = false;
  bool split_reads = false;     ///< A Read takes only one piece.
  bool writable_sinks = false;  ///< A Read's destination needs remote write (RFC 5040, 5.2.2).
  bool windows = false;
  bool windows_check_bounds = false;
  std::uint32_t expansion = 1;  ///< The most work requests, and so completions, that one request turns into.
  std::uint8_t reads_out = 0;
  std::uint8_t reads_in = 0;
};

/// The context of a native queue pair, shared receive queue or completion queue. Any thread may read a device's
/// asynchronous events, so it leaves them here, for the owner's engine.
struct Trouble {
  static constexpr int none = -1;
  std::shared_ptr<const Signal> bell;
  std::atomic<int> event = none;  ///< Stored before the bell is raised, and read after it is cleared.
  /// A queue pair in error takes no more from its shared receive queue. It rings no bell.
  std::atomic<bool> drained = false;
};

/// Has a context of its own, not librdmacm's: that one is opened once, so a forked child could never replace it.
class Device final : public device::Device, public std::enable_shared_from_this<Device> {
 public:
  /// The process's one object for `native`.
  static std::shared_ptr<Device> open(ibv_device* native);
  explicit Device(ibv_device* native);

  std::shared_ptr<device::ProtectionDomain> create_protection_domain(GrantMethod grants) override;
  [[nodiscard]] std::vector<rdma::PortAttributes> ports() const override;
  [[nodiscard]] rdma::PortAttributes port(std::uint8_t number) const;
  /// Whether the port wants a routing header even inside its subnet, as a virtual function may.
  [[nodiscard]] bool needs_header(std::uint8_t port) const;
  std::shared_ptr<device::Membership> join(const SocketAddress& group, const rdma::JoinOptions& options) override;
  [[nodiscard]] void* native_handle() const noexcept override { return context(); }

  [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
  [[nodiscard]] const std::string& name() const noexcept { return attributes.name; }
  [[nodiscard]] std::uint8_t port_count() const noexcept { return port_count_; }

  /// `bell` is raised when a port goes down or the device fails.
  void subscribe(const Signal& bell);
  void unsubscribe(const Signal& bell) noexcept;
  /// Hands out the waiting asynchronous events. Any thread may call it.
  void read_events() noexcept;
  void mark_failed() noexcept;
  [[nodiscard]] bool failed() const noexcept { return failed_; }
  [[nodiscard]] std::uint32_t times_down(std::uint8_t port) const noexcept { return times_down_[port]; }

  Traits traits;

 private:
  void ring_all() noexcept;

  Handle<ibv_context, ibv_close_device> context_;
  Borrowed commands_;
  Borrowed events_;
  std::uint8_t port_count_ = 0;
  std::mutex mutex_;
  std::vector<const Signal*> bells_;
  // As Trouble::event.
  std::atomic<bool> failed_ = false;
  std::array<std::atomic<std::uint32_t>, 256> times_down_{};
};

}  // namespace yonder::verbs
