// The forms of co_await that GCC 12 compiles rightly: see the guide.
#include <iostream>
#include <yonder/yonder.hpp>

using yonder::Access;

yonder::Task<> greet(yonder::Connection& peer, std::string_view text) {
  const auto sent = co_await peer.send(text).as_result();
  if (sent) std::cout << "sent " << text << '\n';
}

yonder::Task<> copy(yonder::Connection& peer, yonder::Buffer page, yonder::Remote remote, bool reading) {
  auto transfer = reading ? peer.read(page, remote) : peer.write(page, remote);
  co_await transfer;
}

yonder::Task<> both_ends(yonder::Context& context) {
  auto listener = context.listen("127.0.0.1:0");
  auto [owner, peer] = co_await yonder::when_all(listener.accept(), context.connect(listener.address()));
  co_await greet(peer, "hello");

  auto table = context.allocate(1);
  auto page = context.allocate(1);
  auto grant = co_await owner.grant(table, Access::read | Access::write);
  for (const bool reading : {true, false}) {
    *table.data() = std::byte{1};
    *page.data() = std::byte{2};
    co_await copy(peer, page, grant.remote(), reading);
    std::cout << (reading ? "read: " : "write: ") << static_cast<int>(*table.data()) << ' '
              << static_cast<int>(*page.data()) << '\n';
  }
}

int main() {
  yonder::Context context;
  context.run(both_ends(context));
}
