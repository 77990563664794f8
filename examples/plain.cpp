// In plain mode a message is one RDMA Send and nothing is added, so any RDMA program can be the peer.
#include <iostream>
#include <yonder/yonder.hpp>

// There is no flow control: the two programs agree on the size and number of their receives.
constexpr yonder::ConnectionOptions plain{.mode = yonder::Mode::plain, .receive_depth = 8, .receive_size = 256};

yonder::Task<> server(yonder::Listener& listener) {
  auto peer = co_await listener.accept();
  const yonder::Message request = co_await peer.receive();
  co_await peer.send(request.bytes());
  co_await peer.closed();
}

yonder::Task<> client(yonder::Context& context, std::string address) {
  auto peer = co_await context.connect(address, plain);
  co_await peer.send("one standard iWARP Send");  // On iWARP, the side that connects speaks first.
  const yonder::Message reply = co_await peer.receive();
  std::cout << "echoed: " << reply.text() << '\n';
  co_await peer.close();
}

int main() {
  yonder::Context context;
  auto listener = context.listen("iwarp://127.0.0.1:0", {.connection = plain});
  context.run(yonder::when_all(server(listener), client(context, listener.address())));
}
