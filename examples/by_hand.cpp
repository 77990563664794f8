// Queue pairs without a connection manager: a reliable couple that swaps lines of text, and a datagram.
#include <array>
#include <cstring>
#include <iostream>
#include <string>
#include <yonder/rdma.hpp>

namespace rdma = yonder::rdma;

namespace {

void send(rdma::QueuePair& pair, const rdma::SendRequest& request) {
  const rdma::Posted posted = pair.post_send({&request, 1});
  if (posted.error != yonder::Errc::ok) throw pair.explain(request, posted.error);
}

void receive_into(rdma::QueuePair& pair, const rdma::Piece& piece) {
  const rdma::ReceiveRequest request{.local = {&piece, 1}};
  const yonder::Errc error = pair.post_receive({&request, 1}).error;
  if (error != yonder::Errc::ok) throw std::system_error(error);
}

rdma::Completion next(rdma::Engine& engine, rdma::CompletionQueue& queue) {
  for (rdma::Completion done{};; engine.wait()) {
    const bool found = queue.poll({&done, 1}) == 1;
    if (found && done.status == yonder::Errc::ok) return done;
    if (const auto event = engine.poll(); event && event->error) throw *event->error;
  }
}

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

int main() {
  rdma::Engine engine;
  const rdma::Device device = rdma::Device::soft();
  const rdma::ProtectionDomain domain(device);
  rdma::CompletionQueue queue(engine, device, 1024);
  const rdma::MemoryRegion outbox(domain, 4096, yonder::Access::none);
  const rdma::MemoryRegion inbox(domain, 4096, yonder::Access::local_write);
  std::memcpy(outbox.bytes().data(), "hello", 5);
  const std::array hello{outbox.piece(0, 5)};

  rdma::QueuePair left(domain, queue, queue, 1);
  rdma::QueuePair right(domain, queue, queue, 2);
  const std::string line = right.endpoint().to_string();  // Pass it on in any way.
  left.connect_to(rdma::Endpoint::parse(line));
  right.connect_to(left.endpoint());
  receive_into(right, inbox.piece(0, 4096));
  send(left, {.signalled = false, .local = hello, .immediate = 42});
  const rdma::Completion message = next(engine, queue);
  std::cout << text_of(inbox.bytes().first(message.length)) << " with " << message.immediate << '\n';

  constexpr std::uint32_t queue_key = 0x1234;
  rdma::QueuePair pair(domain, queue, queue, 3, {.type = rdma::QueuePairType::datagram, .queue_key = queue_key});
  pair.start();
  receive_into(pair, inbox.piece(0, 4096));
  const rdma::Endpoint peer = pair.endpoint();
  const rdma::AddressHandle address(domain, peer);
  const rdma::Destination destination = address.destination(peer.number, queue_key);
  send(pair, {.signalled = false, .local = hello, .destination = &destination});
  const rdma::Datagram datagram(next(engine, queue), inbox.bytes());
  std::cout << text_of(datagram.payload) << " from "
            << (datagram.sender.number == pair.number() ? "itself" : "a stranger") << '\n';
}
