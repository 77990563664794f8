// then() starts an operation, and the context's loop later hands its result to a callback.
#include <iostream>
#include <yonder/yonder.hpp>

using yonder::Result;

int main() {
  yonder::Context context;
  context.on_exception([](const std::exception_ptr&) { std::terminate(); });
  yonder::Listener listener = context.listen("127.0.0.1:0");
  yonder::Connection server;
  yonder::Connection client;

  listener.accept().then([&](Result<yonder::Connection> accepted) {
    server = std::move(accepted).value();
    server.receive().then([&](const Result<yonder::Message>& message) {
      std::cout << "received: " << (message ? message->text() : message.error().what()) << '\n';
      server.close().then([&](const Result<>&) { context.stop(); });
    });
  });
  context.connect(listener.address()).then([&](Result<yonder::Connection> connected) {
    client = std::move(connected).value();
    client.send("a message").then([](const Result<>& sent) {
      if (!sent) std::cerr << sent.error().what() << '\n';
    });
  });
  context.run();
}
