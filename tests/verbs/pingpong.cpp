// The stock programs swap endpoints over TCP, the client first. Each sends from the buffer that it receives into,
// so it echoes our last message, and that shows that the bytes are right in both directions.
#include "pingpong.hpp"

#include <sys/socket.h>

#include <iostream>

#include "support/sockets.hpp"
#include "yonder/rdma.hpp"

namespace yonder::test {
namespace {

constexpr std::uint32_t stock_queue_key = 0x1111'1111;
constexpr std::uint16_t stock_mtu = 1024;

void insist(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

/// With its NUL.
void send_text(const File& socket, const std::string& text) {
  insist(send_all(socket, std::as_bytes(std::span(text.c_str(), text.size() + 1))), "the peer hung up");
}

std::string receive_text(const File& socket) {
  std::string text;
  for (char letter = 0; recv(socket.get(), &letter, 1, 0) == 1 && letter != 0;) text += letter;
  return text;
}

class Player {
 public:
  Player(rdma::QueuePairType type, std::uint32_t size)
      : datagrams_(type == rdma::QueuePairType::datagram),
        size_(size),
        out_(domain_, size, Access::local_write),
        in_(domain_, size + rdma::routing_header_size, Access::local_write),
        pair_(domain_, sends_, receives_, 0, {.type = type, .queue_key = stock_queue_key}) {
    pair_.move_to(rdma::QueuePairState::init);
    post_receive();
  }

  [[nodiscard]] std::string endpoint() const { return pair_.endpoint().to_string(); }

  void connect(const std::string& text) {
    peer_ = rdma::Endpoint::parse(text);
    if (!datagrams_) return pair_.connect_to(peer_, {.tuning = {.path_mtu = stock_mtu}});
    pair_.start();
    destination_ = address_.emplace(domain_, peer_).destination(peer_.number, stock_queue_key);
  }

  void send(std::uint32_t round) {
    fill_pattern(out_.bytes(), round);
    const rdma::Piece piece = out_.piece(0, size_);
    const rdma::SendRequest request{.local = {&piece, 1}, .destination = &destination_};
    const Errc error = pair_.post_send({&request, 1}).error;
    if (error != Errc::ok) throw pair_.explain(request, error);
    next_on(sends_);
  }

  void receive(std::optional<std::uint32_t> echo_of) {
    const rdma::Completion completion = next_on(receives_);
    Bytes message = in_.bytes().first(completion.length);
    if (datagrams_) {
      const rdma::Datagram datagram(completion, message);
      insist(datagram.sender.gid == peer_.gid && datagram.sender.number == peer_.number,
             "a datagram came from " + datagram.sender.to_string());
      message = datagram.payload;
    }
    insist(message.size() == size_ && (!echo_of || has_pattern(message, *echo_of)), "an echo is wrong");
    post_receive();
  }

 private:
  void post_receive() {
    const rdma::Piece piece = in_.piece(0, static_cast<std::uint32_t>(in_.bytes().size()));
    const rdma::ReceiveRequest request{0, {&piece, 1}};
    insist(pair_.post_receive({&request, 1}).count == 1, "cannot post a receive");
  }

  rdma::Completion next_on(rdma::CompletionQueue& queue) {
    rdma::Completion completion{};
    while (queue.poll({&completion, 1}) == 0) {
      if (const auto event = engine_.poll(); event && event->error) throw *event->error;
      engine_.wait();
    }
    insist(completion.status == Errc::ok, make_error_code(completion.status).message());
    return completion;
  }

  bool datagrams_;
  std::uint32_t size_;
  rdma::Device device_ = rdma::Device::verbs().front();
  rdma::Engine engine_;
  rdma::ProtectionDomain domain_{device_};
  rdma::MemoryRegion out_;
  rdma::MemoryRegion in_;
  rdma::CompletionQueue sends_{engine_, device_, 4};
  rdma::CompletionQueue receives_{engine_, device_, 4};
  std::optional<rdma::AddressHandle> address_;
  rdma::QueuePair pair_;
  rdma::Endpoint peer_;
  rdma::Destination destination_;
};

}  // namespace

void play_pingpong(const std::string& type, std::uint16_t port, std::uint32_t size, std::uint32_t rounds) {
  using enum rdma::QueuePairType;
  Player player(type == "rc" ? reliable : (type == "uc" ? unreliable : datagram), size);
  if (port != 0) {
    const File socket = tcp_connect(port);
    send_text(socket, player.endpoint());
    player.connect(receive_text(socket));
    send_text(socket, "done");
    for (std::uint32_t round = 0; round < rounds; ++round) {
      player.send(round);
      player.receive(round);
    }
    return;
  }
  const File listener = tcp_listener();
  std::cout << port_of(listener) << std::endl;
  const File socket = tcp_accept(listener);
  player.connect(receive_text(socket));
  send_text(socket, player.endpoint());
  insist(receive_text(socket) == "done", "the client did not take our endpoint");
  for (std::uint32_t round = 0; round < rounds; ++round) {
    player.receive(round == 0 ? std::nullopt : std::optional(round - 1));
    player.send(round);
  }
}

}  // namespace yonder::test
