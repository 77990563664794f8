// One process's part in a test of queue pairs that have no link.
#pragma once

#include <deque>

#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/play.hpp"
#include "support/steps.hpp"
#include "support/variants.hpp"
#include "yonder/rdma.hpp"

namespace yonder::test {

using rdma::Completion;
using rdma::Endpoint;
using rdma::EventType;
using rdma::MemoryRegion;
using rdma::Opcode;
using rdma::Piece;
using rdma::QueuePair;
using Move = rdma::QueuePairState;
using Type = rdma::QueuePairType;

inline constexpr std::uint32_t test_queue_key = 0x1122'3344;
inline constexpr std::uint32_t header_size = rdma::routing_header_size;
inline constexpr std::uint64_t first_pair_tag = 100;

/// The soft device once, for what does not depend on its wire, and the verbs device.
std::vector<Variant> on_each_device();
/// The same, without verbs.
std::vector<Variant> on_udp();

class Node {
 public:
  /// Its queue pairs have the GID of `host`, or without one GID 0 and the device's choice of wire.
  explicit Node(Transport transport, std::optional<SocketAddress> host = host_address(),
                const rdma::EngineOptions& options = {});

  /// For a queue pair of this node, on its transport.
  [[nodiscard]] rdma::QueuePairOptions options(Type type = Type::reliable) const;
  QueuePair& pair(const rdma::QueuePairOptions& options);
  QueuePair& pair(Type type = Type::reliable) { return pair(options(type)); }
  /// A datagram queue pair that is ready to send.
  QueuePair& datagram_pair(std::uint32_t queue_key = test_queue_key);
  /// Two queue pairs of this node, connected to each other.
  std::pair<QueuePair&, QueuePair&> couple(const rdma::QueuePairOptions& options,
                                           const rdma::MoveOptions& moves = {});
  std::pair<QueuePair&, QueuePair&> couple(Type type = Type::reliable) { return couple(options(type)); }
  void destroy(QueuePair& pair);

  /// Zeroed memory with every right.
  MemoryRegion& region(std::size_t size);
  MemoryRegion& pattern(std::size_t size, std::size_t seed);
  const rdma::Destination* destination(const Endpoint& peer, std::uint32_t queue_key = test_queue_key);

  Completion next(rdma::CompletionQueue& queue);
  Completion expect(rdma::CompletionQueue& queue, std::uint64_t id, Errc status = Errc::ok,
                    Place place = Place::current());
  void expect_empty(rdma::CompletionQueue& queue, Place place = Place::current());
  rdma::Event next_event(EventType type);
  /// Posts a request and checks how it completes.
  void perform(QueuePair& pair, const rdma::SendRequest& request, const Piece& piece, Errc status = Errc::ok,
               Place place = Place::current());
  void serve_until(Condition condition);
  std::string serve_until(std::string_view step);

  const Transport transport;
  const bool soft;
  const rdma::Device device;
  const rdma::Path path;
  rdma::Engine engine;
  rdma::ProtectionDomain domain;
  rdma::CompletionQueue sends;
  rdma::CompletionQueue receives;
  std::deque<rdma::Event> events;  ///< Polled, and not yet asked for.

 private:
  void collect_events();

  std::deque<MemoryRegion> regions_;
  std::deque<rdma::AddressHandle> addresses_;
  std::deque<rdma::Destination> destinations_;
  std::deque<std::optional<QueuePair>> pairs_;
};

Errc try_send(QueuePair& pair, rdma::SendRequest request, const Piece& piece);
void post_send(QueuePair& pair, const rdma::SendRequest& request, const Piece& piece);

/// To a queue pair or a shared receive queue.
template <class Queue>
Errc try_receive(Queue& queue, std::uint64_t id, const Piece& piece) {
  const rdma::ReceiveRequest request{.id = id, .local = {&piece, 1}};
  return queue.post_receive({&request, 1}).error;
}

template <class Queue>
void post_receive(Queue& queue, std::uint64_t id, const Piece& piece) {
  EXPECT_EQ(try_receive(queue, id, piece), Errc::ok);
}

/// A read, write or atomic on the start of a region of this process.
rdma::SendRequest aimed_at(const MemoryRegion& target, Opcode opcode, std::uint64_t id = 0);

/// Runs a test with one node, in a process of its own.
class OneNode : public testing::TestWithParam<Variant> {
 protected:
  static void run(FunctionView<void(Node&)> body);
};

}  // namespace yonder::test
