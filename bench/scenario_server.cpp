#include "scenario_server.hpp"

#include <thread>
#include <vector>

#include "yonder/context.hpp"

namespace yonder::bench {
namespace {

using namespace std::chrono_literals;

Task<> serve_client(Context& context, Connection peer, const Arguments& arguments) {
  std::vector<std::byte> own;
  Grant grant;
  for (;;) {
    const Result<Message> message = co_await peer.receive().as_result();
    if (!message) co_return;
    const std::string_view text = message->text();
    if (text == grant_pool || text == grant_adopted) {
      grant = {};
      if (text == grant_adopted) own.resize(arguments.size);
      const Buffer buffer = text == grant_pool ? context.allocate(arguments.size) : context.adopt(std::span(own));
      grant = co_await peer.grant(buffer, Access::read | Access::write);
      const std::vector<std::byte> remote = grant.remote().encode();
      co_await peer.send(remote);
      continue;
    }
    co_await peer.send(text);
    if (text != go_to_sleep) continue;
    std::this_thread::sleep_for(arguments.duration * 5 / 4 + 100ms);
    co_await peer.send(text);
  }
}

Task<> accept_clients(Context& context, Listener& listener, const Arguments& arguments) {
  for (;;) {
    Connection peer = co_await listener.accept();
    context.spawn(serve_client(context, std::move(peer), arguments));
  }
}

}  // namespace

void serve_scenarios(const Arguments& arguments, const cli::ServerProcess::Ready& ready) {
  Context context;
  Listener listener = context.listen(Address{arguments.transport, "127.0.0.1", 0}.to_string());
  ready(listener.address());
  context.run(accept_clients(context, listener, arguments));
}

}  // namespace yonder::bench
