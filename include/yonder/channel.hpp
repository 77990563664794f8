#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "yonder/detail/channel.hpp"
#include "yonder/operation.hpp"

namespace yonder {

/// A bounded queue of values between coroutines, first in, first out. Any thread may call anything, and waiters are
/// served in the order of their starts. Destroying the channel closes it.
///
/// An operation belongs to the context that is running when it starts. Outside a coroutine or callback, name one.
template <class T>
class Channel {
 public:
  /// Throws `invalid_argument` for 0.
  explicit Channel(std::size_t capacity) : core_(capacity) {}

  /// Waits for room. If it fails, the value was not sent and is destroyed.
  Operation<> send(T value) { return core_.send(nullptr, box(std::move(value))); }
  Operation<> send(Context& context, T value) { return core_.send(&context, box(std::move(value))); }
  /// False if the channel is full or closed, and then `value` has not been moved from.
  template <class Value = T>
  [[nodiscard]] bool try_send(Value&& value) {
    auto make = [&] { return box(std::forward<Value>(value)); };
    return core_.try_send(&make, [](void* maker) { return (*static_cast<decltype(make)*>(maker))(); });
  }

  /// The oldest value. Cancelling or abandoning it loses nothing.
  Operation<T> receive() { return detail::OperationAccess::operation<T>(core_.receive(nullptr)); }
  Operation<T> receive(Context& context) { return detail::OperationAccess::operation<T>(core_.receive(&context)); }
  [[nodiscard]] std::optional<T> try_receive() {
    const std::unique_ptr<Item> item = core_.try_receive();
    if (!item) return std::nullopt;
    return std::optional<T>(std::in_place, std::move(*static_cast<T*>(item->value())));
  }

  /// Sends fail with `closed` from now on, those that wait too. Receives do once the channel is empty.
  void close() noexcept { core_.close(); }
  [[nodiscard]] std::size_t size() const noexcept { return core_.size(); }

 private:
  using Item = detail::ChannelCore::Item;

  struct Box final : Item {
    explicit Box(T&& given) : held(std::move(given)) {}
    void* value() noexcept override { return std::addressof(held); }
    T held;
  };
  static std::unique_ptr<Item> box(T value) { return std::make_unique<Box>(std::move(value)); }

  detail::ChannelCore core_;
};

}  // namespace yonder
