// No coroutines: wait() gives a value or throws, and result() gives either as a value.
#include <iostream>
#include <thread>
#include <yonder/yonder.hpp>

using namespace std::chrono_literals;

void client(const std::string& address) {
  yonder::Context context;
  yonder::Connection peer = context.connect(address).wait();
  peer.send("ping").wait();
  std::cout << peer.receive().wait().text() << '\n';

  // A receive that times out harms nothing.
  const yonder::Result<yonder::Message> more = peer.receive().within(10ms).result();
  if (!more && more.error().code() == yonder::Errc::timed_out) std::cout << "nothing more came\n";
  peer.close().wait();
}

int main() {
  yonder::Context context;
  yonder::Listener listener = context.listen("127.0.0.1:0");
  const std::jthread other(client, listener.address());

  yonder::Connection peer = listener.accept().wait();
  if (peer.receive().wait().text() == "ping") peer.send("pong").wait();
  peer.closed().wait();
}
