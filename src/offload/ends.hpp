// What the worker's and the clients' ends of a connection have in common.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "offload/format.hpp"
#include "yonder/connection.hpp"

namespace yonder::offload {

/// The user's options, with this protocol's in place of those that it needs.
ConnectionOptions with_protocol(ConnectionOptions options) noexcept;
bool greets(const Connection& connection);
/// Records are packed into messages of this size, which the receiver need not fetch.
std::size_t packing_size(const Connection& connection);

/// Whether a listener's address stands for every interface.
bool is_everywhere(const Address& address);

Token random_token();
std::uint64_t random_number();
/// In a time that does not depend on where they differ.
bool same_token(const Token& token, Bytes other) noexcept;

/// A callback that calls `member` with its arguments, unless the object is gone.
template <class T, class Member>
auto while_alive(T& object, Member member) {
  return [weak = object.weak_from_this(), member](auto... arguments) {
    if (const auto alive = weak.lock()) std::invoke(member, *alive, std::move(arguments)...);
  };
}

/// The regions of a target whose worker is in its process. The worker holds the lock while it uses the memory, so
/// the target, on any thread, can end that at once.
struct Shelf {
  std::mutex mutex;
  std::unordered_map<std::uint64_t, Buffer> buffers;
};

/// Where such targets leave their shelves for the worker, each under a random number. Thread-safe.
class Lobby {
 public:
  std::uint64_t deposit(const std::shared_ptr<Shelf>& shelf);
  std::shared_ptr<Shelf> claim(std::uint64_t number);

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::weak_ptr<Shelf>> shelves_;
};

}  // namespace yonder::offload
