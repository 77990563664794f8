#include "cli/check/session.hpp"

#include <algorithm>

#include "cli/bench/pattern.hpp"

namespace yonder::cli::check {

Task<> Session::connect() {
  const ConnectionOptions options{.connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options_.timeout),
                                  .private_data = as_bytes(hello),
                                  .device = options_.device};
  peer = co_await context.connect(address_, options);
  if (!std::ranges::equal(peer.private_data(), as_bytes(hello))) {
    throw std::runtime_error("the server at " + address_ + " is not yonder check --listen");
  }
}

Operation<> Session::ask(Request::Kind kind, std::size_t number) {
  return peer.send(Request{kind, static_cast<std::uint32_t>(number)}.encode());
}

Task<> Session::open(Request::Kind kind, std::size_t size) {
  co_await ask(kind, size);
  const Message reply = co_await peer.receive();
  if (reply.size() == 0) throw std::runtime_error("the server's reply is empty");
  const auto flags = std::to_integer<std::uint8_t>(reply.bytes().front());
  server = {.atomics = (flags & with_atomics) != 0, .private_grants = (flags & with_private_grants) != 0};
  const Remote opened = Remote::decode(reply.bytes().subspan(1));
  bench::check_number("the size of the grant", opened.size(), size);
  remote = opened;
  expected_.resize(size + 2 * margin);
  bench::fill_pattern(expected_, first_pattern);
}

Buffer Session::buffer(std::size_t size, bool adopted) {
  Buffer made = adopted ? context.adopt(std::span(own_memory_.emplace_back(size))) : context.allocate(size);
  bench::fill_pattern(made.bytes(), ++pattern_);
  return made;
}

Task<> Session::verify() {
  co_await ask(Request::Kind::checksum);
  const Message sum = co_await peer.receive();
  if (!std::ranges::equal(sum.bytes(), checksum_of(expected_))) {
    throw std::runtime_error("the server's memory does not hold what was written to it, and only that");
  }
}

}  // namespace yonder::cli::check
