// The part of a Channel that does not depend on the type of its values. Not for use by programs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "yonder/operation.hpp"

namespace yonder {
class Context;
}

namespace yonder::detail {

struct ChannelState;

class YONDER_API ChannelCore {
 public:
  struct Item {
    virtual ~Item() = default;
    virtual void* value() noexcept = 0;
    std::uint64_t number = 0;  ///< Its place in the order, to which it returns if its receiver is gone.
  };

  explicit ChannelCore(std::size_t capacity);
  ChannelCore(const ChannelCore&) = delete;
  ChannelCore& operator=(const ChannelCore&) = delete;
  ~ChannelCore() { close(); }

  Operation<> send(Context* context, std::unique_ptr<Item> item);
  /// Calls `make(maker)` only if there is room.
  bool try_send(void* maker, std::unique_ptr<Item> (*make)(void*));
  Pending* receive(Context* context);
  std::unique_ptr<Item> try_receive() noexcept;
  void close() noexcept;
  [[nodiscard]] std::size_t size() const noexcept;

 private:
  std::shared_ptr<ChannelState> state_;
};

}  // namespace yonder::detail
