#include "offload/ends.hpp"

#include <sys/random.h>

#include "base/errors.hpp"

namespace yonder::offload {

ConnectionOptions with_protocol(ConnectionOptions options) noexcept {
  options.mode = Mode::managed;
  options.private_data = as_bytes(greeting);
  options.max_message_size = max_message;
  return options;
}

bool greets(const Connection& connection) { return as_text(connection.private_data()).starts_with(greeting); }

std::size_t packing_size(const Connection& connection) {
  return connection.transport() == Transport::verbs ? 2 << 10 : 8 << 10;
}

bool is_everywhere(const Address& address) {
  return (address.host.empty() && address.path.empty()) || address.host == "0.0.0.0" || address.host == "::";
}

Token random_token() {
  Token token;
  if (getentropy(token.data(), token.size()) != 0) throw system_error("cannot get random bytes");
  return token;
}

std::uint64_t random_number() { return Reader(random_token().data()).get<std::uint64_t>(); }

bool same_token(const Token& token, Bytes other) noexcept {
  if (other.size() != token.size()) return false;
  std::byte difference{};
  for (std::size_t i = 0; i < token.size(); ++i) difference |= token[i] ^ other[i];
  return difference == std::byte{};
}

std::uint64_t Lobby::deposit(const std::shared_ptr<Shelf>& shelf) {
  const std::uint64_t number = random_number() | 1;  // Zero stands for no shelf.
  const std::lock_guard lock(mutex_);
  std::erase_if(shelves_, [](const auto& entry) { return entry.second.expired(); });
  shelves_[number] = shelf;
  return number;
}

std::shared_ptr<Shelf> Lobby::claim(std::uint64_t number) {
  const std::lock_guard lock(mutex_);
  const auto entry = shelves_.extract(number);
  return entry ? entry.mapped().lock() : nullptr;
}

}  // namespace yonder::offload
