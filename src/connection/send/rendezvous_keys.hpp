#pragma once

#include <optional>

#include "connection/memory/staging.hpp"
#include "connection/protocol/managed.hpp"
#include "connection/send/send_queue.hpp"

namespace yonder::detail {

/// The large messages that the peer may read, oldest first, each under a key of its own or in a staging buffer.
/// Its transfer waits for each.
class RendezvousKeys {
 public:
  RendezvousKeys(SendQueue& queue, const DeviceMemory& memory, ContextState& context) noexcept
      : queue_(queue), memory_(memory), staging_(context, memory.device) {}

  void reserve(std::uint32_t count) { open_ = RingQueue<Entry>(count); }
  [[nodiscard]] bool empty() const noexcept { return open_.empty(); }
  /// Whether the next window's last invalidation has completed.
  [[nodiscard]] bool may_bind() const noexcept { return queue_.completed() >= open_[open_.tail()].free_from; }

  /// Takes the transfer's gathered copy, if it has one, in place of the step's memory.
  managed::Rendezvous open(Transfer& transfer, const Step& step) {
    Entry& entry = open_[open_.tail()];
    const bool gathered = !transfer.gathered.empty();
    const Bytes bytes(gathered ? transfer.gathered.data() : step.data, step.size);
    Block& block = gathered ? *Internals::block(transfer.gathered) : *block_of(step);
    entry.staged = staging_.stage(block, bytes);
    if (!entry.staged) {
      if (!entry.window) entry.window.emplace(memory_.device.protection);
      queue_.bind(transfer, *entry.window, block, bytes,
                  memory_.device.number == 0 ? Access::read | device::internal_key : Access::read);
    }
    entry.transfer = &transfer;
    entry.gathered = std::move(transfer.gathered);
    open_.push();
    ++transfer.outstanding;
    if (entry.staged) return {entry.staged->address(), step.size, entry.staged->remote_key()};
    return {address_of(bytes.data()), step.size, entry.window->remote_key()};
  }

  /// The peer has read the oldest.
  void close_oldest() {
    Entry& entry = open_.front();
    if (entry.staged) {
      staging_.give_back(*std::exchange(entry.staged, std::nullopt));
    } else if (!queue_.invalidate(entry.transfer, *entry.window, entry.gathered)) {
      entry.free_from = queue_.posted();
    }
    entry.gathered = {};
    open_.pop();
    if (entry.transfer != nullptr) entry.transfer->settle();
  }

  /// The transfer stops waiting for its messages, which are all copies.
  void withdraw(Transfer& transfer) noexcept {
    for (std::uint64_t i = open_.head(); i != open_.tail(); ++i) {
      if (open_[i].transfer != &transfer) continue;
      open_[i].transfer = nullptr;
      --transfer.outstanding;
    }
  }

  /// The queue pair is gone. Ends the key of the oldest, and gives its transfer, if any, to be settled.
  Transfer* drop_oldest() noexcept {
    Transfer* const transfer = std::exchange(open_.front(), {}).transfer;
    open_.pop();
    return transfer;
  }
  void clear() noexcept {
    open_ = {};
    staging_.clear();
  }

 private:
  struct Entry {
    Transfer* transfer = nullptr;
    Buffer gathered;
    std::optional<rdma::MemoryWindow> window;
    std::optional<rdma::MemoryRegion> staged;
    std::uint64_t free_from = 0;
  };

  SendQueue& queue_;
  const DeviceMemory& memory_;
  RingQueue<Entry> open_;
  Staging staging_;
};

}  // namespace yonder::detail
