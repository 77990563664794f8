// The two ends of the lab's checks between hosts.
//
//   lab_peer serve ADDRESS CONNECTIONS [crc]    prints its address, and serves that many connections at once
//   lab_peer visit ADDRESS CONNECTIONS LARGEST [crc]
//   lab_peer cut-off serve|visit ADDRESS        see be_cut_off
//   lab_peer pingpong TYPE PORT SIZE ROUNDS     see pingpong.hpp
//
// On each connection, the visitor has messages of up to LARGEST bytes echoed, and writes and reads the server's
// memory. It ends the last connection with a write under a wrong key.
#include <filesystem>
#include <iostream>

#include "pingpong.hpp"
#include "support/checks.hpp"
#include "support/memory.hpp"
#include "yonder/yonder.hpp"

namespace yonder::test {
namespace {

constexpr std::size_t largest_message = std::size_t{16} << 20;

void require(const testing::AssertionResult& result, const std::string& what) {
  if (!result) throw std::runtime_error(what + ": " + result.message());
}

ConnectionOptions options_with(bool crc) {
  return {.max_message_size = largest_message, .keepalive = std::chrono::minutes(2), .tuning = {.crc = crc}};
}

Task<> serve(Context& context, Connection peer, std::size_t& ended, std::size_t& broken) {
  try {
    const Message wish = co_await peer.receive();
    const Buffer memory = context.allocate(std::stoul(std::string(wish.text())));
    const Grant grant = co_await peer.grant(memory, Access::read | Access::write);
    const std::vector<std::byte> remote = grant.remote().encode();
    co_await peer.send(remote);
    for (;;) {
      const Message message = co_await peer.receive();
      co_await peer.send(message.bytes());
    }
  } catch (const Error& error) {
    if (error.code() != Errc::closed) {
      std::cerr << "a connection broke: " << error.what() << '\n';
      ++broken;
    }
  }
  ++ended;
  context.stop();
}

void run_server(const std::string& address, std::size_t count, bool crc) {
  Context context;
  Listener listener = context.listen(address, {.connection = options_with(crc)});
  std::cout << listener.address() << std::endl;
  std::size_t ended = 0;
  std::size_t broken = 0;
  for (std::size_t i = 0; i < count; ++i) context.spawn(serve(context, listener.accept().wait(), ended, broken));
  while (ended < count) context.run();
  if (broken != 1) throw std::runtime_error(std::to_string(broken) + " connections broke, and the last one should");
}

Remote exercise(Context& context, Connection& peer, std::size_t largest) {
  peer.send(std::to_string(largest)).wait();
  const Remote remote = Remote::decode(peer.receive().wait());
  for (const std::size_t size : {0, 1, 3, 64, 1999, 2048, 8193, 65'537, 1'048'579, 16 << 20}) {
    if (size > largest) break;
    const Buffer out = context.allocate(size);
    fill_pattern(out.bytes(), size);
    peer.send(out).wait();
    const Message echo = peer.receive().wait();
    require(testing::AssertionResult(echo.size() == size), "the size of an echo");
    require(has_pattern(echo, size), "an echo of " + std::to_string(size));

    const Buffer in = context.allocate(size);
    fill_with(in.bytes(), 0);
    peer.write(out, remote.slice(largest - size, size)).wait();
    peer.read(in, remote.slice(largest - size, size)).wait();
    require(has_pattern(in.bytes(), size), "a write and a read of " + std::to_string(size));
  }
  return remote;
}

void run_visitor(const std::string& address, std::size_t count, std::size_t largest, bool crc) {
  Context context;
  std::vector<Connection> peers;
  while (peers.size() < count) peers.push_back(context.connect(address, options_with(crc)).wait());
  Remote last;
  for (Connection& peer : peers) last = exercise(context, peer, largest);
  for (Connection& peer : std::span(peers).first(count - 1)) peer.close().wait();
  const Remote forged(last.address(), last.size(), last.key() ^ 0x10000);
  require(testing::AssertionResult(!peers.back().write(context.allocate(8), forged).result()),
          "a wrong key was accepted");
}

/// Three connections with only a receive pending, which must fail in time once the file `dropping` exists. The
/// server prints its address, and then its peers' ports.
void be_cut_off(bool server, const std::string& address) {
  const ConnectionOptions options{.keepalive = 2s};
  Context context;
  const auto pause = [&] { context.sleep(10ms).wait(); };
  std::optional<Listener> listener;
  if (server)
    std::cout << listener.emplace(context.listen(address, {.connection = options})).address() << std::endl;
  std::vector<Connection> peers;
  Results receives;
  std::string ports = "ports";
  while (peers.size() < 3) {
    Connection& peer = peers.emplace_back((server ? listener->accept() : context.connect(address, options)).wait());
    peer.send("hello").wait();
    peer.receive().wait();
    receives.start(peer.receive_into(context.allocate(64 * kib)));
    ports += ' ' + std::to_string(peer.peer_address().port);
  }
  require(testing::AssertionResult(receives.ended() == 0), "a connection ended before its link was cut");
  std::cout << ports << std::endl;
  while (!std::filesystem::exists("dropping")) pause();
  const auto deadline = Clock::now() + options.keepalive + limit(300ms);
  for (; !receives.all_ended(); pause()) {
    require(testing::AssertionResult(Clock::now() < deadline), "a dead link was not noticed in time");
  }
  for (const Error& error : receives.failures()) std::cerr << error.what() << '\n';
  require(testing::AssertionResult(errc_of(receives[0]) == Errc::peer_silent && receives.failures().size() == 3),
          "the receives ended wrongly");
  peers.clear();
  listener.reset();
  for (const auto freed_by = Clock::now() + limit(5s); context.domain().pool_statistics().bytes_in_use > 0;
       pause()) {
    require(testing::AssertionResult(Clock::now() < freed_by), "the pool did not get its memory back");
  }
}

}  // namespace
}  // namespace yonder::test

int main(int count, char** arguments) try {
  std::vector<std::string> words(arguments + 1, arguments + count);
  const bool crc = std::erase(words, "crc") > 0;
  if (words.at(0) == "serve") {
    yonder::test::run_server(words.at(1), std::stoul(words.at(2)), crc);
  } else if (words.at(0) == "cut-off") {
    yonder::test::be_cut_off(words.at(1) == "serve", words.at(2));
  } else if (words.at(0) == "pingpong") {
    const auto number = [&](std::size_t index) { return static_cast<std::uint16_t>(std::stoul(words.at(index))); };
    yonder::test::play_pingpong(words.at(1), number(2), number(3), number(4));
  } else {
    yonder::test::run_visitor(words.at(1), std::stoul(words.at(2)), std::stoul(words.at(3)), crc);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "lab_peer: " << error.what() << '\n';
  return 1;
}
