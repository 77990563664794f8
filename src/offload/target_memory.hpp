#pragma once

#include <deque>
#include <list>

#include "offload/detached.hpp"
#include "offload/ends.hpp"
#include "yonder/domain.hpp"

namespace yonder::offload {

/// A worker's only way into one target's memory: the table of its regions, and checked access to them.
class TargetMemory {
 public:
  /// With a shelf, the memory is used directly. `on_landing` is called after the callback of each access that was
  /// pending, and may destroy this.
  TargetMemory(Connection& connection, Domain domain, std::shared_ptr<Shelf> shelf,
               std::function<void()> on_landing);
  TargetMemory(const TargetMemory&) = delete;
  TargetMemory& operator=(const TargetMemory&) = delete;

  /// Gives the region's key.
  std::uint64_t add(const Remote& remote, Access access);
  bool remove(std::uint64_t key) noexcept {
    last_found_ = nullptr;
    return regions_.erase(key) > 0;
  }
  [[nodiscard]] std::size_t region_count() const noexcept { return regions_.size(); }
  /// Calls `function` once the accesses that are under way have ended, which may be now. It must not throw.
  void after_accesses(detail::Function<> function);

  /// As in `yonder_host`.
  [[nodiscard]] yonder_status check(const yonder_step& step) const noexcept;
  yonder_status access(std::span<const yonder_step> steps, yonder_callback done, void* argument) noexcept;

  /// Fails what is under way, and whatever comes later. It must be called before destruction.
  void close() noexcept;

 private:
  struct Region {
    Remote remote;  ///< On a shelf, its address is the buffer's number.
    Access access;
    std::uint64_t start;  ///< In the target's address space.
  };

  /// An access through the connection. Its bytes pass through pool memory, so it can be abandoned at any time.
  struct Flight {
    struct Delivery {
      void* to;
      std::size_t from;
      std::size_t size;
    };

    std::uint64_t number = 0;
    Buffer staging;
    std::vector<Delivery> deliveries;
    std::coroutine_handle<> frame;  ///< While it is pending.
    yonder_status status = YONDER_PENDING;
    yonder_callback done = nullptr;
    void* argument = nullptr;
  };
  using Flights = std::list<Flight>;

  [[nodiscard]] const Region* find(std::uint64_t key) const noexcept;
  yonder_status access_shelf(std::span<const yonder_step> steps);
  Operation<> stage(std::span<const yonder_step> steps, std::size_t total, Flight& flight);
  Detached fly(Flights::iterator flight, Operation<> operation);
  void land(Flights::iterator flight) noexcept;
  void call_waiters() noexcept;

  Connection& connection_;
  Domain domain_;
  std::shared_ptr<Shelf> shelf_;
  std::function<void()> on_landing_;
  bool has_atomics_;
  bool closed_ = false;
  std::unordered_map<std::uint64_t, Region> regions_;
  mutable const std::pair<const std::uint64_t, Region>* last_found_ = nullptr;
  Flights flights_;
  std::uint64_t last_flight_ = 0;
  /// Each waits for the flights up to its number.
  std::deque<std::pair<std::uint64_t, detail::Function<>>> waiters_;
};

}  // namespace yonder::offload
