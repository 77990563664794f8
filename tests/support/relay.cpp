#include "support/relay.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "support/environment.hpp"

namespace yonder::test {

Relay::Relay(std::string_view server_address)
    : server_(tcp_connect(port_in(server_address))), thread_([this] { carry_both_ways(); }) {}

Relay::~Relay() {
  cut();
  thread_.join();
}

std::string Relay::address() const { return address_on(Transport::iwarp, port_of(listener_)); }

void Relay::cut() {
  cut_ = true;
  shutdown(listener_.get(), SHUT_RDWR);
  shutdown(server_.get(), SHUT_RDWR);
}

void Relay::carry_both_ways() {
  File client;
  try {
    client = tcp_accept(listener_);
  } catch (const std::system_error&) {
    return;  // It was cut before a client came.
  }
  const std::jthread forth([this, &client] { carry(client, server_, to_server); });
  carry(server_, client, to_client);
  // The other direction may go on after a half-close, but must not outlast a cut.
  while (!cut_) std::this_thread::sleep_for(polling_pause);
  shutdown(client.get(), SHUT_RDWR);
}

void Relay::carry(const File& from, const File& to, Flow& flow) {
  std::vector<std::byte> chunk(64 * kib);
  for (;;) {
    const ssize_t got = recv(from.get(), chunk.data(), chunk.size(), 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0 || !forward(std::span(chunk).first(static_cast<std::size_t>(got)), to, flow)) break;
  }
  shutdown(to.get(), SHUT_WR);
}

bool Relay::forward(std::span<std::byte> bytes, const File& to, Flow& flow) {
  while (!bytes.empty()) {
    const std::size_t position = flow.passed;
    const std::size_t hold_from = flow.hold_from;
    const std::size_t cut_at = flow.cut_at;
    if (position >= cut_at) cut();
    if (cut_) return false;
    flow.holding = position >= hold_from;
    if (position >= hold_from) {
      std::this_thread::sleep_for(polling_pause);
      continue;
    }

    std::size_t size = std::min({bytes.size(), hold_from - position, cut_at - position});
    if (const std::size_t largest = flow.largest_piece; largest != never) {
      size = std::min(size, 1 + (position * 2'654'435'761U >> 8) % largest);
    }
    if (const std::size_t victim = flow.corrupt_at; victim >= position && victim - position < size) {
      bytes[victim - position] ^= std::byte{flow.corruption.load()};
    }
    std::this_thread::sleep_for(flow.delay.load());
    // Counted first, so that a test that has seen the bytes' effect also sees them counted.
    flow.passed += size;
    if (!send_all(to, bytes.first(size))) return false;
    bytes = bytes.subspan(size);
  }
  return true;
}

}  // namespace yonder::test
