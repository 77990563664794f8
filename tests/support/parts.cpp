#include "support/parts.hpp"

namespace yonder::test {
namespace {

Task<> accept_for_ever(End& server) {
  for (;;) server.context.spawn(echo(co_await server.listener->accept()));
}

}  // namespace

Task<> echo(Connection peer) {
  for (;;) {
    const Result<Message> message = co_await peer.receive().as_result();
    if (!message) co_return;
    const Result<> sent = co_await peer.send(*message).as_result();
    if (!sent) co_return;
  }
}

void expect_echoes(End& client, Connection& peer, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t size = i % 10 == 9 ? large_message : 20;
    peer.send(client.pattern(size, i)).wait();
    const Message answer = peer.receive().wait();
    ASSERT_EQ(answer.size(), size);
    ASSERT_TRUE(has_pattern(answer, i));
  }
}

void echo_for_everyone(End& server) { server.context.spawn(accept_for_ever(server)); }

void offer_adopted(End& server) {
  const Buffer memory = server.zeros(mib, Memory::adopted);
  fill_pattern(memory.bytes(), 1);
  server.offer(memory);
}

}  // namespace yonder::test
