// The queue tier: two queue pairs on one engine, and an RDMA Write from one to the other.
#include <array>
#include <cstring>
#include <iostream>
#include <optional>
#include <utility>
#include <yonder/rdma.hpp>

namespace rdma = yonder::rdma;
using yonder::Access;

int main() {
  constexpr auto transport = yonder::Transport::iwarp;
  enum Tag : std::uint64_t { listening, client_side, server_side };
  rdma::Engine engine;
  const rdma::Device device = rdma::Device::soft();
  const rdma::ProtectionDomain domain(device);
  rdma::CompletionQueue completions(engine, device, 1024);
  const rdma::MemoryRegion source(domain, 4096, Access::local_write);
  const rdma::MemoryRegion target(domain, 4096, Access::write);

  const rdma::Listener listener(engine, transport, yonder::Address::parse("127.0.0.1:0").resolve()[0], listening);
  std::optional route = rdma::Link(engine, transport, listener.address(), client_side);
  std::optional<rdma::QueuePair> client;
  std::optional<rdma::QueuePair> server;
  for (int established = 0; established < 2;) {
    std::optional<rdma::Event> event = engine.poll();
    if (!event) {
      engine.wait();
    } else if (event->error) {
      throw *event->error;
    } else if (event->type == rdma::EventType::route_resolved) {
      client.emplace(domain, std::exchange(route, {}).value(), completions, completions, client_side);
      client->connect();
    } else if (event->type == rdma::EventType::connect_request) {
      server.emplace(domain, std::move(*event->request), completions, completions, server_side);
      server->accept();
    } else if (event->type == rdma::EventType::established) {
      ++established;
    }
  }

  std::memcpy(source.bytes().data(), "by hand", 8);
  const std::array pieces{source.piece(0, 8)};
  const std::array requests{rdma::SendRequest{.opcode = rdma::Opcode::write,
                                              .remote_key = target.remote_key(),
                                              .remote_address = target.address(),
                                              .local = pieces}};
  if (client->post_send(requests).error != yonder::Errc::ok) return 1;
  std::array<rdma::Completion, 1> done{};
  while (completions.poll(done) == 0) {
  }
  if (done[0].status != yonder::Errc::ok) return 1;
  std::cout << "written: " << reinterpret_cast<const char*>(target.bytes().data()) << '\n';
}
