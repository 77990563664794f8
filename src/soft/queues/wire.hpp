// What a transport supplies to the soft device. All of it runs under the biased lock, but for a Request that is not
// yet part of a queue pair.
#pragma once

#include <memory>
#include <vector>

#include "base/preshared_keys.hpp"
#include "soft/fault.hpp"
#include "soft/memory/protection_domain.hpp"
#include "soft/progress/reactor.hpp"
#include "soft/setup/unix_socket.hpp"

namespace yonder::soft {

class QueuePair;

/// The most reads and atomics in flight each way. siw allows no more.
inline constexpr std::uint32_t max_reads_in_flight = 128;

/// Carries an established queue pair's requests and bytes. Any call into the queue pair may stop it, which closes
/// the wire but does not destroy it.
class Wire : public device::DataPath, public Source {
 public:
  using Source::Source;

  virtual void on_sends_posted() noexcept = 0;
  /// Also once a message that waits is to be dropped.
  virtual void on_receive_posted() noexcept = 0;
  /// The wait that `QueuePair::await_receive` began has run out.
  virtual void on_receive_overdue() noexcept = 0;
  /// A read of the stream has begun, which bytes on the wire may be waiting for.
  virtual void on_stream_read() noexcept {}
  /// Lets go of the peer and of all posted memory. Returns false if completed Sends are still on their way; the
  /// wire then calls `QueuePair::on_closed` later, unless it is destroyed first.
  virtual bool close() noexcept = 0;

  virtual void assume_soft_peer() noexcept {}
  [[nodiscard]] virtual device::Traffic traffic() const noexcept { return {}; }
  [[nodiscard]] virtual std::weak_ptr<PeerWriter> peer_writer() const noexcept { return {}; }

  /// Datagrams have no data path.
  device::Submitted submit(std::span<const device::Step> /*steps*/, std::uint64_t /*first_id*/) noexcept override {
    return {};
  }
  void expect_receives() noexcept final {
    const BiasedLock::Guard guard(reactor_.lock());
    expects_receives_ = true;
  }

  bool encrypted = false;

 protected:
  /// Whether a Send should be posted even if it could be copied within the call: `steps_left` like it would fill
  /// the wire, which can then read them where they are.
  static bool prefers_zero_copy(const device::Step& send, std::size_t steps_left) noexcept {
    return send.size >= 2 << 10 && send.flags.registered && steps_left * send.size >= 256 << 10;
  }

  bool expects_receives_ = false;
};

/// The connecting side of a handshake. It ends by calling `establish`, `on_rejected` or `on_dial_failed`.
class Dialer : public Source {
 public:
  using Source::Source;
  virtual void close() noexcept = 0;
  /// What did not happen in time.
  [[nodiscard]] virtual std::string_view awaited() const noexcept = 0;
};

class Link : public device::Link {
 public:
  [[nodiscard]] std::string describe() const override { return "the soft device"; }

  Tuning tuning;
  SocketAddress local;
  SharedKeys keys;  ///< Null for none. The peer of a request has proved one of them.
};

/// A peer that has said what it wants, and waits for the answer. Destroying it unanswered rejects it.
class Request : public Link {
 public:
  virtual std::unique_ptr<Wire> accept(QueuePair& pair, const rdma::ConnectOptions& options) = 0;
  /// The peer has stopped waiting, or has been answered.
  [[nodiscard]] virtual bool abandoned() const noexcept = 0;

  std::vector<std::byte> private_data;
};

/// Where a listener accepts.
struct ListeningSocket {
  Descriptor socket;
  Descriptor reservation;  ///< Keeps a port number taken, if the socket does not.
  SocketAddress address;
  std::unique_ptr<SocketFile> file{};
  SharedKeys keys{};
  std::string key_identity{};  ///< On shm.
};

/// The listening side of a handshake, until the peer's request is whole.
class Answerer {
 public:
  virtual ~Answerer() = default;
  [[nodiscard]] virtual const Descriptor& socket() const noexcept = 0;
  /// Returns null until the request is whole, which then takes the socket. It throws to drop the peer.
  virtual std::shared_ptr<Request> read_request() = 0;
  /// The peer has begun well with one of the keys, and has yet to finish its proof and its request.
  [[nodiscard]] virtual bool has_matched_key() const noexcept = 0;
  /// For the log, while it has the socket.
  [[nodiscard]] virtual std::string peer_name() const = 0;
};

struct Protocol {
  ListeningSocket (*listen)(const SocketAddress& address, const rdma::ListenOptions& options, SharedKeys keys);
  /// The last two outlive the result.
  std::unique_ptr<Answerer> (*answer)(Descriptor socket, const ListeningSocket& listening,
                                      const rdma::ListenOptions& options);
  std::unique_ptr<Dialer> (*dial)(QueuePair& pair, const rdma::RouteOptions& route,
                                  const rdma::ConnectOptions& options);
};

const Protocol& protocol_of(Transport transport) noexcept;

/// A resolved destination.
class Route final : public Link {
 public:
  Route(std::shared_ptr<Reactor> reactor, rdma::RouteOptions route_options)
      : options(std::move(route_options)), reactor_(std::move(reactor)) {}
  ~Route() override {
    const BiasedLock::Guard guard(reactor_->lock());
    for (PendingEvent& pending_event : pending_events) pending_event.unlink();
  }
  void reject(std::span<const std::byte> /*private_data*/) noexcept override {}

  const rdma::RouteOptions options;
  std::array<PendingEvent, 2> pending_events;

 private:
  std::shared_ptr<Reactor> reactor_;
};

}  // namespace yonder::soft
