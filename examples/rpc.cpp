// An RPC server on several threads, and a client with many calls in flight. A request is an 8-byte number and a
// word; its reply has the same number and the word in capitals. Replies come in any order.
#include <cctype>
#include <cstring>
#include <iostream>
#include <map>
#include <thread>
#include <vector>
#include <yonder/channel.hpp>
#include <yonder/event.hpp>
#include <yonder/yonder.hpp>

using namespace std::chrono_literals;
using Number = std::uint64_t;
using SharedConnection = std::shared_ptr<yonder::Connection>;

yonder::Task<> answer(yonder::Context& context, SharedConnection peer, yonder::Message request) {
  // The request's own memory becomes the reply.
  const yonder::Buffer reply = request.take_buffer(context.domain());
  const auto word = reply.bytes().subspan(sizeof(Number));
  co_await context.sleep(word.size() * 1ms);  // Stands for work, which takes longer for longer words.
  for (std::byte& letter : word) letter = static_cast<std::byte>(std::toupper(static_cast<int>(letter)));
  [[maybe_unused]] const auto sent = co_await peer->send(reply).as_result();  // The client may have left.
}

yonder::Task<> serve(yonder::Context& context, yonder::ConnectRequest request) {
  const auto peer = std::make_shared<yonder::Connection>(co_await context.accept(std::move(request)));
  for (;;) {
    auto message = co_await peer->receive().as_result();
    if (!message || message->size() < sizeof(Number)) co_return;
    context.spawn(answer(context, peer, std::move(*message)));
  }
}

class Server {
 public:
  explicit Server(int threads) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  }
  ~Server() { stopping_.set(); }

  /// Hands each new client to the thread that has waited longest.
  yonder::Task<> admit(yonder::Listener& listener) {
    for (;;) {
      yonder::ConnectRequest request = co_await listener.next_request();
      co_await requests_.send(std::move(request));
    }
  }

 private:
  yonder::Task<> take_clients(yonder::Context& context) {
    for (;;) {
      auto [stopped, request] = co_await yonder::when_any(stopping_.wait(), requests_.receive());
      if (stopped) co_return;
      if (request) context.spawn(serve(context, std::move(*request)));
    }
  }
  void work() {
    yonder::Context context;
    context.run(take_clients(context));
  }

  yonder::Event stopping_;
  yonder::Channel<yonder::ConnectRequest> requests_{16};
  std::vector<std::jthread> threads_;
};

class Client {
 public:
  explicit Client(yonder::Connection peer) : peer_(std::move(peer)) {}

  /// Runs beside the calls, and throws when the connection ends.
  yonder::Task<> match_replies() {
    for (;;) {
      const yonder::Message reply = co_await peer_.receive();
      if (reply.size() < sizeof(Number)) continue;
      Number number = 0;
      std::memcpy(&number, reply.bytes().data(), sizeof(number));
      // A call that has timed out is no longer there.
      if (const auto call = calls_.find(number); call != calls_.end())
        std::ignore = call->second.try_send(std::string(reply.text().substr(sizeof(number))));
    }
  }

  yonder::Task<std::string> call(std::string word, std::chrono::milliseconds patience) {
    const Number number = ++last_number_;
    auto& reply = calls_.try_emplace(number, 1).first->second;
    word.insert(0, reinterpret_cast<const char*>(&number), sizeof(number));
    const auto sent = co_await peer_.send(word).within(patience).as_result();
    yonder::Result<std::string> answered;
    if (sent) answered = co_await reply.receive().within(patience).as_result();
    calls_.erase(number);
    co_return sent&& answered ? *answered : "(no answer)";
  }

 private:
  yonder::Connection peer_;
  std::map<Number, yonder::Channel<std::string>> calls_;
  Number last_number_ = 0;
};

yonder::Task<std::string> ask(yonder::Context& context, std::string address, std::string name) {
  Client client(co_await context.connect(address, {.survive_deadlines = true}));
  std::vector<yonder::Task<std::string>> calls;
  calls.push_back(client.call(std::string(60'000, 'z'), 50ms));
  for (const char* word : {"greetings", "from", name.c_str()}) calls.push_back(client.call(word, 30s));
  auto all = yonder::when_all(std::move(calls));
  const auto [never, replies] = co_await yonder::when_any(client.match_replies(), std::move(all));
  std::string line;
  for (const std::string& reply : replies.value()) line += (line.empty() ? "" : " ") + reply;
  co_return line;
}

int main() {
  Server server(2);
  yonder::Context context;
  yonder::Listener listener = context.listen("127.0.0.1:0", {.manual_accept = true});
  auto clients = yonder::when_all(ask(context, listener.address(), "ada"), ask(context, listener.address(), "bo"));
  const auto [never, lines] = context.run(yonder::when_any(server.admit(listener), std::move(clients)));
  if (lines) std::cout << std::get<0>(*lines) << '\n' << std::get<1>(*lines) << '\n';
}
