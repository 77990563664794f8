#pragma once

#include "yonder/context.hpp"

namespace yonder::detail {

/// The connection tier's way into its own handles.
struct Internals {
  template <class Handle>
  static auto& state(Handle& handle) noexcept {
    return handle.state_;
  }

  template <class Handle, class State>
  static Handle wrap(State state) noexcept {
    return Handle(std::move(state));
  }

  template <class T>
  static Operation<T> operation(Pending* pending) noexcept {
    return Operation<T>(pending);
  }
  static void disown(Operation<>& operation) noexcept { operation.pending_ = nullptr; }
  static Pending* pending(const Batch& batch) { return batch.steps_.live(); }

  static Block* block(const Buffer& buffer) noexcept { return buffer.block_; }
  /// Takes over a reference that the caller has counted.
  static Buffer buffer(Block* block, std::byte* data, std::size_t size) noexcept {
    Buffer buffer;
    buffer.block_ = block;
    buffer.data_ = data;
    buffer.size_ = size;
    return buffer;
  }

  static constexpr std::size_t message_room = sizeof(Message::small_);
  static std::byte* fill(Message& message, std::size_t size, bool notice) noexcept {
    message.small_size_ = static_cast<std::uint8_t>(size);
    message.notice_ = notice;
    return message.small_.data();
  }
  static void fill(Message& message, Buffer bytes, bool notice) noexcept {
    fill(message, 0, notice);
    message.large_ = std::move(bytes);
  }
  static bool holds_buffer(const Message& message) noexcept { return message.large_.block_ != nullptr; }
  static void clear(Message& message) noexcept {
    if (!holds_buffer(message)) return;
    message.large_.release();
    message.large_.block_ = nullptr;
    message.large_.size_ = 0;
  }

  /// The soft device, and the NICs of one domain.
  static constexpr std::size_t max_devices = std::tuple_size_v<decltype(Remote::keys_)>;
  /// `device` is the number of the connection's device in the owner's domain.
  static std::uint32_t key(const Remote& remote, std::size_t device) noexcept {
    return remote.keys_[remote.key_count_ == 1 ? 0 : device];
  }
  static void set_key(Remote& remote, std::size_t device, std::uint32_t key) noexcept {
    remote.keys_[device] = key;
    remote.key_count_ = static_cast<std::uint32_t>(device + 1);
  }
  static Remote& remote(Grant& grant) noexcept { return grant.remote_; }
};

}  // namespace yonder::detail
