// Both ends of a connection through the lab's device, in one thread.
#pragma once

#include <deque>

#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/play.hpp"
#include "yonder/rdma.hpp"

namespace yonder::test {

using rdma::Completion;
using rdma::EventType;
using rdma::Opcode;
using rdma::Piece;
using rdma::SendRequest;

inline constexpr Access every_right = Access::read | Access::write | Access::atomic;

bool on_siw();
/// Runs a program of the guest's, and checks that it succeeds.
void shell(const std::string& command);

struct Side {
  Side(rdma::Engine& engine, const rdma::ProtectionDomain& domain, std::uint64_t side_tag);

  void post(const SendRequest& request);
  void post_receive(std::uint64_t id, std::size_t offset, std::uint32_t length);

  std::uint64_t tag;
  rdma::MemoryRegion memory;
  rdma::CompletionQueue queue;
  std::optional<rdma::QueuePair> pair;
};

struct LoopbackOptions {
  GrantMethod grants = GrantMethod::automatic;
  rdma::EngineOptions engine{};
  rdma::RouteOptions route{};
  rdma::ListenOptions listen{};
  rdma::QueueLimits limits{};
  SocketAddress address = host_address();
};

class Loopback {
 public:
  static constexpr std::uint64_t listener_tag = 3;

  explicit Loopback(LoopbackOptions wanted = {});

  /// Resolves a route to `peer`, or throws why that failed.
  rdma::Link resolve(const SocketAddress& peer);
  /// Has the client connect, and gives its request.
  rdma::Link request();
  void accept(rdma::Link link);
  void connect() { accept(request()); }

  /// Waits for the next event with this tag.
  rdma::Event event_of(std::uint64_t tag);
  rdma::Event expect_event(std::uint64_t tag, EventType type, Place place = Place::current());
  [[nodiscard]] bool has_events();
  Completion completion_of(Side& side);
  Completion expect_completion(Side& side, std::uint64_t id, Errc status = Errc::ok,
                               Place place = Place::current());
  /// The status of a Write of `length` bytes from the client to the server's memory, under `key`.
  Errc write_with(std::uint32_t key, std::size_t offset, std::uint32_t length);
  /// Binds on the server's side, and waits until that is done.
  std::uint32_t bind(rdma::MemoryWindow& window, std::size_t offset, std::size_t length);

  LoopbackOptions options;
  rdma::Engine engine;
  rdma::ProtectionDomain domain;
  std::optional<rdma::Listener> listener;
  Side client;
  Side server;

 private:
  std::deque<rdma::Event> events_;
};

/// Runs `body` in a process of its own, with a connected loopback.
void connected(FunctionView<void(Loopback&)> body, const LoopbackOptions& options = {});

}  // namespace yonder::test
