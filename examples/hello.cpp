#include <cstring>
#include <iostream>
#include <yonder/yonder.hpp>

using namespace std::chrono_literals;
using yonder::Access;

yonder::Task<> owner(yonder::Context& context, yonder::Listener& listener) {
  auto peer = co_await listener.accept();
  auto table = context.allocate(4096);  // Registered memory, from the pool.
  std::memset(table.data(), 0, table.size());
  std::memcpy(table.data(), "hello from yonder", 17);
  auto grant = co_await peer.grant(table, Access::read | Access::atomic);
  co_await peer.send(grant.remote().encode());
  co_await peer.closed();  // Or sleep, or compute: the peer is served anyway.
}

yonder::Task<> visitor(yonder::Context& context, std::string address) {
  auto peer = co_await context.connect(address);  // Takes shm, verbs or iwarp: the best that works.
  auto table = yonder::Remote::decode(co_await peer.receive());
  auto page = context.allocate(64);
  co_await peer.read(page, table.slice(0, 64)).within(1s);
  std::cout << reinterpret_cast<const char*>(page.data()) << ", over " << to_string(peer.transport()) << '\n';

  co_await peer.fetch_add(table.slice(64, 8), 42);
  std::cout << "the counter was " << co_await peer.compare_swap(table.slice(64, 8), 42, 0) << '\n';
  co_await peer.close();
}

int main() {
  yonder::Context context;
  auto listener = context.listen("127.0.0.1:0");
  // The two could as well be two processes, or two hosts.
  context.run(yonder::when_all(owner(context, listener), visitor(context, listener.address())));
}
