#pragma once

#include <unordered_set>

#include "soft/queues/wire.hpp"
#include "soft/setup/port.hpp"

namespace yonder::soft {

class ManualConnector;

/// One port on which peers ask for up to `last_slot` queue pairs. It closes with the last of them.
class SharedPort {
 public:
  /// An unset `only` listens on both wires.
  SharedPort(Reactor& reactor, const SocketAddress& listening, std::optional<Transport> only, SharedKeys its_keys);

  const SocketAddress address;
  const std::optional<Transport> transport;
  const SharedKeys keys;
  std::uint16_t port = 0;
  std::array<ManualConnector*, 256> slots{};
  /// Slots are taken in turn, so that the endpoint of a queue pair that has gone does not lead to the next one.
  std::uint32_t latest_slot = 0;

 private:
  void on_request(const std::shared_ptr<Request>& request);

  std::vector<std::unique_ptr<Source>> acceptors_;
};

/// Gives the queue pairs of one engine their numbers, no two the same. Callers hold the reactor's lock.
class NumberAllocator {
 public:
  /// Keeps a number taken. It must not outlive the allocator.
  class Number {
   public:
    Number(NumberAllocator& allocator, std::uint32_t number) : value(number), allocator_(allocator) {
      allocator.taken_.insert(number);
    }
    Number(const Number&) = delete;
    Number& operator=(const Number&) = delete;
    ~Number() { allocator_.taken_.erase(value); }

    const std::uint32_t value;

   private:
    NumberAllocator& allocator_;
  };

  struct Slot {
    std::shared_ptr<SharedPort> shared;
    std::uint32_t number;
  };

  [[nodiscard]] bool is_free(std::uint32_t number) const noexcept { return !taken_.contains(number); }
  /// A free number for a queue pair that has a link, and one for a queue pair that peers have to find.
  std::uint32_t find_number();
  Slot find_slot(Reactor& reactor, const SocketAddress& listening, std::optional<Transport> only,
                 const SharedKeys& keys);

 private:
  std::optional<std::uint32_t> find_number_in(SharedPort& shared) const noexcept;

  std::unordered_set<std::uint32_t> taken_;
  std::uint32_t latest_ = 0;
  std::vector<std::weak_ptr<SharedPort>> ports_;
};

}  // namespace yonder::soft
