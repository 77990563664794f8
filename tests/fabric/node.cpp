#include "fabric/node.hpp"

namespace yonder::test {
namespace {

constexpr std::uint32_t node_completion_depth = 4096;

std::optional<rdma::Path> path_from(const rdma::Device& device, const SocketAddress& host) {
  for (const rdma::PortAttributes& port : device.ports()) {
    for (const rdma::GidEntry& gid : port.gids) {
      if (gid.address == host && gid.type != "RoCE v1")
        return rdma::Path{.port = port.number, .gid_index = gid.index};
    }
  }
  return {};
}

rdma::Device device_for(Transport transport) {
  if (transport != Transport::verbs) return rdma::Device::soft();
  for (const rdma::Device& device : rdma::Device::verbs()) {
    if (device.attributes().features.by_hand && path_from(device, host_address())) return device;
  }
  cannot_run("no InfiniBand or RoCE device has the address of YONDER_TEST_HOST");
}

}  // namespace

std::vector<Variant> on_udp() {
  if (on_soft_device().empty()) return {};
  return {{.transport = Transport::iwarp, .name = "udp"}};
}

std::vector<Variant> on_each_device() {
  std::vector<Variant> variants = on({Transport::verbs});
  for (const Variant& variant : on_udp()) variants.push_back(variant);
  return variants;
}

Node::Node(Transport transport, std::optional<SocketAddress> host, const rdma::EngineOptions& options)
    : transport(transport),
      soft(transport != Transport::verbs),
      device(device_for(transport)),
      path(host ? path_from(device, *host).value() : rdma::Path()),
      engine(options),
      domain(device),
      sends(engine, device, node_completion_depth),
      receives(engine, device, node_completion_depth) {}

rdma::QueuePairOptions Node::options(Type type) const {
  return {.type = type,
          .limits = {.send_depth = 128, .receive_depth = 128, .receive_list_length = 2},
          .path = path,
          .queue_key = test_queue_key,
          .transport = path.gid_index ? std::optional(transport) : std::nullopt};
}

QueuePair& Node::pair(const rdma::QueuePairOptions& options) {
  const std::uint64_t tag = first_pair_tag + pairs_.size();
  return *pairs_.emplace_back(QueuePair(domain, sends, receives, tag, options));
}

QueuePair& Node::datagram_pair(std::uint32_t queue_key) {
  QueuePair& made = pair(Type::datagram);
  made.start({.queue_key = queue_key});
  return made;
}

std::pair<QueuePair&, QueuePair&> Node::couple(const rdma::QueuePairOptions& options,
                                               const rdma::MoveOptions& moves) {
  QueuePair& first = pair(options);
  QueuePair& second = pair(options);
  first.connect_to(second.endpoint(), moves);
  second.connect_to(first.endpoint(), moves);
  return {first, second};
}

void Node::destroy(QueuePair& pair) {
  for (std::optional<QueuePair>& own : pairs_) {
    if (own && &*own == &pair) own.reset();
  }
}

MemoryRegion& Node::region(std::size_t size) {
  return regions_.emplace_back(domain, size, Access::read | Access::write | Access::atomic);
}

MemoryRegion& Node::pattern(std::size_t size, std::size_t seed) {
  MemoryRegion& made = region(size);
  fill_pattern(made.bytes(), seed);
  return made;
}

const rdma::Destination* Node::destination(const Endpoint& peer, std::uint32_t queue_key) {
  return &destinations_.emplace_back(
      addresses_.emplace_back(domain, peer, path).destination(peer.number, queue_key));
}

void Node::collect_events() {
  while (std::optional<rdma::Event> event = engine.poll()) events.push_back(std::move(*event));
}

Completion Node::next(rdma::CompletionQueue& queue) {
  // With no time-out, so that a lost wake-up shows.
  for (Completion completion{};; engine.wait()) {
    collect_events();
    if (queue.poll({&completion, 1}) == 1) return completion;
  }
}

Completion Node::expect(rdma::CompletionQueue& queue, std::uint64_t id, Errc status, Place place) {
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "expected here");
  const Completion completion = next(queue);
  EXPECT_EQ(completion.id, id);
  EXPECT_EQ(completion.status, status);
  return completion;
}

void Node::expect_empty(rdma::CompletionQueue& queue, Place place) {
  Completion completion{};
  EXPECT_EQ(queue.poll({&completion, 1}), 0U) << "line " << place.line() << " found " << completion.id;
}

rdma::Event Node::next_event(EventType type) {
  const auto find = [&] { return std::ranges::find(events, type, &rdma::Event::type); };
  for (collect_events(); find() == events.end(); collect_events()) engine.wait();
  const auto found = find();
  rdma::Event event = std::move(*found);
  events.erase(found);
  return event;
}

void Node::perform(QueuePair& pair, const rdma::SendRequest& request, const Piece& piece, Errc status,
                   Place place) {
  post_send(pair, request, piece);
  EXPECT_EQ(expect(sends, request.id, status, place).queue_pair, pair.number());
}

void Node::serve_until(Condition condition) {
  for (collect_events(); !condition(); collect_events()) engine.wait(polling_pause);
}

std::string Node::serve_until(std::string_view step) {
  serve_until([step] { return announced(step).has_value(); });
  return sleep_until(step);
}

Errc try_send(QueuePair& pair, rdma::SendRequest request, const Piece& piece) {
  request.local = {&piece, 1};
  return pair.post_send({&request, 1}).error;
}

void post_send(QueuePair& pair, const rdma::SendRequest& request, const Piece& piece) {
  const Errc error = try_send(pair, request, piece);
  if (error != Errc::ok) throw pair.explain(request, error);
}

rdma::SendRequest aimed_at(const MemoryRegion& target, Opcode opcode, std::uint64_t id) {
  return {.id = id, .opcode = opcode, .remote_key = target.remote_key(), .remote_address = target.address()};
}

void OneNode::run(FunctionView<void(Node&)> body) {
  alone([&] {
    Node node(GetParam().transport);
    body(node);
  });
}

}  // namespace yonder::test
