// One process's end of a test of the queue tier, and the fixture that runs two of them.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/play.hpp"
#include "support/steps.hpp"
#include "support/variants.hpp"
#include "yonder/rdma.hpp"

namespace yonder::test {

inline constexpr Access every_access = Access::read | Access::write | Access::atomic | Access::local_write;
inline constexpr std::uint64_t listener_tag = 11;
inline constexpr std::uint64_t link_tag = 12;
inline constexpr std::uint64_t pair_tag = 13;
inline constexpr std::uint64_t receives_tag = 14;

struct QueueSettings {
  rdma::EngineOptions engine{};
  rdma::QueueLimits limits{.send_depth = 64, .receive_depth = 64, .receive_list_length = 3};
  std::uint32_t completion_depth = 256;
  bool channel = false;  ///< For the receives' completion queue.
  Tuning tuning{};
  rdma::ListenOptions listen{};
};

/// Where in the peer's memory a request goes.
struct Target {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

class QueueEnd {
  // First, so that it outlives its regions.
  std::deque<Mapping> own_memory_;
  std::deque<rdma::MemoryRegion> regions_;

 public:
  QueueEnd(const QueueSettings& settings, Transport transport, Memory memory);

  /// Listens on a free port, and announces it.
  void listen();
  /// A request at the end that listens, and a route to that end at the other.
  rdma::Link next_link();
  rdma::Link route(Transport by, const rdma::RouteOptions& options);
  /// Makes a queue pair, and whatever else is still missing on the link's device.
  void prepare(rdma::Link&& link);
  /// Makes the next queue pair and connects it.
  void meet();

  rdma::Event expect_event(rdma::EventType type, Place place = Place::current());
  rdma::Completion next_completion(rdma::CompletionQueue& queue);
  rdma::Completion expect_completion(rdma::CompletionQueue& queue, std::uint64_t id, Errc status = Errc::ok,
                                     Place place = Place::current());

  /// Zeroed memory: the device's, or the caller's at an end with adopted memory.
  rdma::MemoryRegion& region(std::size_t size, Access access = every_access);
  rdma::MemoryRegion& pattern(std::size_t size, std::size_t seed, Access access = every_access);

  void post(rdma::SendRequest request, const rdma::Piece& piece);
  void post_receive(std::uint64_t id, const rdma::Piece& piece);
  /// Posts a read, write or atomic, and gives the status of its completion.
  Errc perform(rdma::Opcode opcode, const rdma::Piece& piece, Target target, std::uint64_t operand = 0);

  /// As for an End.
  void tell(std::string_view step, Target target = {});
  void tell(std::string_view step, const rdma::MemoryRegion& region);
  Target serve_until(std::string_view step);
  void serve_until(Condition condition);

  QueueSettings settings;
  Transport transport;
  Memory memory;
  rdma::Engine engine;
  std::optional<rdma::Listener> listener;
  std::optional<rdma::Device> device;
  std::unique_ptr<rdma::ProtectionDomain> domain;
  std::unique_ptr<rdma::CompletionChannel> channel;
  std::unique_ptr<rdma::CompletionQueue> sends;
  std::unique_ptr<rdma::CompletionQueue> receives;
  std::unique_ptr<rdma::QueuePair> pair;
  std::deque<rdma::Event> events;  ///< Polled, and not yet asked for.

 private:
  void collect_events();
};

class QueuePairs : public testing::TestWithParam<Variant> {
 protected:
  using Part = FunctionView<void(QueueEnd&)>;

  /// As for a Pair.
  void run(Part server, Part client);
  void run_unconnected(Part server, Part client);
  static void just_serve(QueueEnd& /*end*/) {}

  QueueSettings settings;
};

}  // namespace yonder::test
