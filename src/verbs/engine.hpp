#pragma once

#include <list>
#include <mutex>

#include "base/timers.hpp"
#include "verbs/channel.hpp"
#include "verbs/identifier.hpp"

namespace yonder::verbs {

class QueuePair;

struct Report {
  const Client* from = nullptr;
  device::Event event;
};

/// What a device failure has hit: one completion queue, or else one port, or else all.
struct Fault {
  const device::Device* device;
  std::uint8_t port;
  const CompletionQueue* queue;
};

/// A link, listener, queue pair or shared receive queue, as its engine sees it. All of it runs under the engine's
/// lock.
class Client : public Hook<Client> {
 public:
  /// What it throws goes to `fail`.
  virtual void handle(ManagerEvent& /*event*/) {}
  virtual void fail(const Error& /*error*/) noexcept {}
  virtual void expire() noexcept {}
  /// Looks for what other threads have left for it.
  virtual void inspect() noexcept {}
  virtual void on_fault(const Fault& /*fault*/, const Error& /*error*/) noexcept {}

 protected:
  Client(std::shared_ptr<Engine> engine, std::uint64_t tag);
  ~Client() { leave(); }

  [[nodiscard]] Engine& engine() const noexcept { return *engine_; }
  /// The first few reports never allocate; `reserve_report` makes room for one more.
  void report(device::Event event) noexcept;
  void reserve_report();
  void set_deadline(std::chrono::milliseconds timeout) noexcept;
  void cancel_deadline() noexcept { deadline_.cancel(); }
  /// Drops undelivered events. A destructor calls it first, so that no other thread finds the object half gone.
  void leave() noexcept;

 private:
  std::shared_ptr<Engine> engine_;
  std::uint64_t tag_;
  std::list<Report> spare_;
  Timer deadline_ = Timer::calling<&Client::expire>(this);
};

class Engine final : public device::Engine, public std::enable_shared_from_this<Engine> {
 public:
  explicit Engine(const rdma::EngineOptions& options);

  std::shared_ptr<device::Channel> create_channel(const std::shared_ptr<device::Device>& device) override;
  std::shared_ptr<device::CompletionQueue> create_completion_queue(const std::shared_ptr<device::Device>& device,
                                                                   std::uint32_t depth,
                                                                   std::shared_ptr<device::Channel> channel,
                                                                   std::uint64_t tag) override;
  std::shared_ptr<device::QueuePair> create_queue_pair(const device::QueuePairSetup& setup) override;
  std::shared_ptr<device::SharedReceiveQueue> create_shared_receive_queue(
      const std::shared_ptr<device::ProtectionDomain>& domain, std::uint64_t tag,
      const rdma::SharedReceiveLimits& limits) override;
  std::shared_ptr<device::Link> resolve(Transport transport, const SocketAddress& peer, std::uint64_t tag,
                                        const rdma::RouteOptions& options) override;
  std::shared_ptr<device::Listener> listen(Transport transport, const SocketAddress& address, std::uint64_t tag,
                                           const rdma::ListenOptions& options) override;

  std::optional<device::Event> poll() override;
  [[nodiscard]] std::span<const int> descriptors() const noexcept override { return {&descriptor_, 1}; }
  bool arm(bool sleeping) noexcept override;
  void disarm() noexcept override;

  [[nodiscard]] bool shared() const noexcept { return shared_; }
  /// Holds nothing unless the engine is shared. The rest of this class needs it held.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() noexcept {
    if (!shared_) [[likely]] {
      return {};
    }
    return std::unique_lock(mutex_);
  }

  [[nodiscard]] const std::shared_ptr<EventChannel>& manager() const noexcept { return manager_; }
  [[nodiscard]] const std::shared_ptr<const Signal>& wakeup() const noexcept { return wakeup_; }
  /// Where the device's completion queues report that have no channel of the user's.
  const std::shared_ptr<NativeChannel>& own_channel(const std::shared_ptr<Device>& device);

  /// Handles all that the descriptors have to tell.
  void progress() noexcept;
  /// Stopping polls completion queues, so a queue pair that fails during a poll waits for `stop_failed`.
  void stop_later(QueuePair& queue_pair) noexcept;
  void stop_failed() noexcept;
  void wake_sleepers() noexcept;

 private:
  friend Client;

  /// A device that the engine has met. The engine keeps it open.
  struct Watch {
    Watch(std::shared_ptr<Device> watched, const Signal& engine_wakeup);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { device->unsubscribe(wakeup); }

    std::shared_ptr<Device> device;
    const Signal& wakeup;
    std::shared_ptr<NativeChannel> channel;
    std::vector<std::uint32_t> times_down;
    bool failed = false;
  };

  Watch& watch(const std::shared_ptr<Device>& device);
  void read_descriptors() noexcept;
  void read_manager() noexcept;
  void inspect() noexcept;
  void inspect(Watch& watch) noexcept;
  void announce(const Fault& fault, const Error& error) noexcept;

  bool shared_;
  std::recursive_mutex mutex_;
  Epoll epoll_;
  int descriptor_ = epoll_.get();
  /// Raised by other threads that have left something to inspect, and to wake sleepers.
  std::shared_ptr<const Signal> wakeup_ = std::make_shared<Signal>();
  Alarm alarm_;
  Timers timers_;
  std::list<Watch> watches_;
  std::shared_ptr<EventChannel> manager_;
  std::list<Report> reports_;
  List<Client, Client> clients_;
  List<CompletionQueue, Engine> queues_;
  List<QueuePair, Engine> failed_;
  std::uint32_t sleepers_ = 0;
  bool waking_ = false;  ///< The wakeup stays raised until every sleeper has seen it.
};

}  // namespace yonder::verbs
