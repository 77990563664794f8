#include "loopback.hpp"

#include <algorithm>
#include <cstdlib>

namespace yonder::test {

bool on_siw() { return rdma::Device::verbs().front().attributes().name.starts_with("siw"); }

void shell(const std::string& command) { EXPECT_EQ(std::system(command.c_str()), 0) << command; }

Side::Side(rdma::Engine& engine, const rdma::ProtectionDomain& domain, std::uint64_t side_tag)
    : tag(side_tag), memory(domain, mib, every_right), queue(engine, rdma::Device::verbs().front(), 512) {}

void Side::post(const SendRequest& request) { EXPECT_EQ(pair->post_send({&request, 1}).error, Errc::ok); }

void Side::post_receive(std::uint64_t id, std::size_t offset, std::uint32_t length) {
  const Piece piece = memory.piece(offset, length);
  const rdma::ReceiveRequest request{id, {&piece, 1}};
  EXPECT_EQ(pair->post_receive({&request, 1}).error, Errc::ok);
}

Loopback::Loopback(LoopbackOptions wanted)
    : options(std::move(wanted)),
      engine(options.engine),
      domain(rdma::Device::verbs().front(), options.grants),
      listener(std::in_place, engine, Transport::verbs, options.address, listener_tag, options.listen),
      client(engine, domain, 1),
      server(engine, domain, 2) {
  options.address.port = listener->address().port;
  fill_pattern(client.memory.bytes().first(64 * kib), 1);
}

rdma::Link Loopback::resolve(const SocketAddress& peer) {
  rdma::Link link(engine, Transport::verbs, peer, client.tag, options.route);
  for (const EventType type : {EventType::address_resolved, EventType::route_resolved}) {
    const rdma::Event event = event_of(client.tag);
    if (event.error) throw *event.error;
    EXPECT_EQ(event.type, type);
  }
  return link;
}

rdma::Link Loopback::request() {
  client.pair.emplace(domain, resolve(options.address), client.queue, client.queue, client.tag, options.limits);
  client.pair->connect();
  return std::move(expect_event(listener_tag, EventType::connect_request).request).value();
}

void Loopback::accept(rdma::Link link) {
  server.pair.emplace(domain, std::move(link), server.queue, server.queue, server.tag, options.limits);
  server.pair->accept();
  expect_event(client.tag, EventType::established);
  expect_event(server.tag, EventType::established);
}

bool Loopback::has_events() {
  while (auto event = engine.poll()) events_.push_back(std::move(*event));
  return !events_.empty();
}

rdma::Event Loopback::event_of(std::uint64_t tag) {
  for (;; engine.wait()) {
    if (!has_events()) continue;
    const auto found = std::ranges::find(events_, tag, &rdma::Event::tag);
    if (found == events_.end()) continue;
    rdma::Event event = std::move(*found);
    events_.erase(found);
    return event;
  }
}

rdma::Event Loopback::expect_event(std::uint64_t tag, EventType type, Place place) {
  rdma::Event event = event_of(tag);
  EXPECT_EQ(event.type, type) << "line " << place.line() << ": " << ending_of(event.error).what();
  return event;
}

Completion Loopback::completion_of(Side& side) {
  Completion completion{};
  while (side.queue.poll({&completion, 1}) == 0) {
    std::ignore = has_events();
    engine.wait();
  }
  return completion;
}

Completion Loopback::expect_completion(Side& side, std::uint64_t id, Errc status, Place place) {
  const Completion completion = completion_of(side);
  EXPECT_EQ(completion.id, id) << "line " << place.line();
  EXPECT_EQ(completion.status, status) << "line " << place.line() << ", id " << id << ", verbs status "
                                       << completion.native;
  return completion;
}

Errc Loopback::write_with(std::uint32_t key, std::size_t offset, std::uint32_t length) {
  const Piece piece = client.memory.piece(0, length);
  client.post({.opcode = Opcode::write,
               .remote_key = key,
               .remote_address = server.memory.address() + offset,
               .local = {&piece, 1}});
  return completion_of(client).status;
}

std::uint32_t Loopback::bind(rdma::MemoryWindow& window, std::size_t offset, std::size_t length) {
  const auto slice = server.memory.bytes().subspan(offset, length);
  if (!server.pair->bind(window, server.memory, slice, Access::write, 70)) expect_completion(server, 70);
  return window.remote_key();
}

void connected(FunctionView<void(Loopback&)> body, const LoopbackOptions& options) {
  alone([&] {
    Loopback loop(options);
    loop.connect();
    body(loop);
  });
}

}  // namespace yonder::test
