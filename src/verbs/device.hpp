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
#include "verbs/provider_faults.hpp"

namespace yonder::verbs {

/// The longest list of one request, and of one whose Read has to be split.
inline constexpr std::uint32_t longest_list = 32;
inline constexpr std::uint32_t longest_split_list = 4;
/// No device inlines more bytes.
inline constexpr std::uint32_t longest_inline = 1024;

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
  /// ConnectX-4 and later. It hands a freed key out again at once, unchanged.
  bool mlx5 = false;
  bool split_reads = false;     ///< A Read takes only one piece.
  bool writable_sinks = false;  ///< A Read's destination needs remote write (RFC 5040, 5.2.2).
  bool windows = false;
  bool windows_check_bounds = false;
  std::uint32_t expansion = 1;  ///< The most work requests, and so completions, that one request turns into.
  std::uint8_t reads_out = 0;
  std::uint8_t reads_in = 0;
  ProviderFaults faults{};
};

/// The context of a native queue pair, shared receive queue or completion queue. Any thread may read a device's
/// asynchronous events, so it leaves them here, for the owner's engine.
struct EventContext {
  static constexpr int none = -1;
  std::shared_ptr<const Signal> wakeup;
  std::atomic<int> event = none;  ///< Stored before the wakeup is raised, and read after it is cleared.
  /// A queue pair in error takes no more from its shared receive queue. It raises no wakeup.
  std::atomic<bool> drained = false;
};

/// Has a context of its own, not librdmacm's: that one is opened once, so a forked child could never replace it.
class Device final : public device::Device, public std::enable_shared_from_this<Device> {
 public:
  /// Only for `open_device`.
  explicit Device(ibv_device* native);

  std::shared_ptr<device::ProtectionDomain> create_protection_domain(GrantMethod grants,
                                                                     PcieOrdering ordering) override;
  [[nodiscard]] std::vector<rdma::PortAttributes> ports() const override;
  [[nodiscard]] rdma::PortAttributes port(std::uint8_t number) const;
  std::shared_ptr<device::Membership> join(const SocketAddress& group, const rdma::JoinOptions& options) override;
  [[nodiscard]] void* native_handle() const noexcept override { return context(); }

  [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
  [[nodiscard]] const std::string& name() const noexcept { return attributes.name; }
  [[nodiscard]] std::uint8_t port_count() const noexcept { return port_count_; }

  /// `wakeup` is raised when a port goes down or the device fails.
  void subscribe(const Signal& wakeup);
  void unsubscribe(const Signal& wakeup) noexcept;
  /// Hands out the waiting asynchronous events. Any thread may call it.
  void read_events() noexcept;
  void mark_failed() noexcept;
  [[nodiscard]] bool failed() const noexcept { return failed_; }
  [[nodiscard]] std::uint32_t times_down(std::uint8_t port) const noexcept { return times_down_[port]; }

  Traits traits;

 private:
  void wake_all() noexcept;

  Handle<ibv_context, ibv_close_device> context_;
  Borrowed commands_;
  Borrowed events_;
  std::uint8_t port_count_ = 0;
  std::mutex mutex_;
  std::vector<const Signal*> wakeups_;
  // As EventContext::event.
  std::atomic<bool> failed_ = false;
  std::array<std::atomic<std::uint32_t>, 256> times_down_{};
};

/// The process's one object for `native`.
std::shared_ptr<Device> open_device(ibv_device* native);
rdma::PortAttributes describe_port(const Device& device, std::uint8_t number);
/// Whether the port wants a routing header even inside its subnet, as a virtual function may.
bool needs_header(const Device& device, std::uint8_t port);
std::shared_ptr<device::Membership> join_group(const std::shared_ptr<Device>& device, const SocketAddress& group,
                                               const rdma::JoinOptions& options);

}  // namespace yonder::verbs
