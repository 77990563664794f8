#pragma once

#include "base/count.hpp"
#include "base/ring_queue.hpp"
#include "connection/memory/device_memory.hpp"
#include "connection/send/transfer.hpp"

namespace yonder::detail {

/// The requests that a connection's device has: one slot for each, which says who waits for it.
class SendQueue {
 public:
  /// Asked of the device as its inline size.
  static constexpr std::uint32_t wanted_inline_size = 64;

  /// `awaited` counts the slots that a transfer waits for.
  SendQueue(const DeviceMemory& memory, Count& awaited) noexcept : memory_(memory), awaited_(awaited) {}

  /// Once the queue pair exists, and once it is established. Its requests' ids count from `first_id`.
  void open(rdma::QueuePair& pair, std::uint32_t depth, std::uint64_t first_id);
  void connect(device::DataPath& path) noexcept;

  [[nodiscard]] bool empty() const noexcept { return slots_.empty(); }
  [[nodiscard]] std::size_t room() const noexcept {
    return bytes_in_flight_ < most_bytes_in_flight ? slots_.capacity() - slots_.size() : 0;
  }
  [[nodiscard]] std::size_t depth() const noexcept { return slots_.capacity(); }
  [[nodiscard]] bool has_room() const noexcept { return empty() || room() > 0; }
  /// How many requests have been posted, and have completed, in all.
  [[nodiscard]] std::uint64_t posted() const noexcept { return slots_.tail(); }
  [[nodiscard]] std::uint64_t completed() const noexcept { return slots_.head(); }
  [[nodiscard]] bool has_user_work() const noexcept;

  /// The one way down. `transfer` is null for the protocol's own messages. All of these need room.
  template <std::size_t Count>
  [[gnu::always_inline]] device::Submitted submit(Transfer* transfer, std::span<const Step, Count> steps) noexcept {
    device::Submitted taken = path_->submit(steps, next_id_);
    if (taken.posted > 0)
      Count == 1 ? add_slot(transfer, steps[0]) : add_slots(transfer, steps.subspan(taken.done, taken.posted));
    return taken;
  }
  /// A Send of a bounce buffer of the pool, which has its prefix and payload.
  void submit_bounced(Transfer* transfer, const Buffer& bounce, bool fenced);
  /// A step whose result goes to the transfer's word, by way of a registered one.
  void submit_for_word(Transfer& transfer, Step step) noexcept;
  /// A gathered Send with no prefix, straight from its pieces. False if the device cannot.
  bool submit_list(Transfer& transfer, std::span<const Step> pieces, bool fenced);
  void bind(Transfer& transfer, rdma::MemoryWindow& window, Block& block, Bytes bytes, Access access);
  /// True if the key has ended already. Otherwise `transfer` waits for that, and `memory` is kept until then.
  bool invalidate(Transfer* transfer, rdma::MemoryWindow& window, const Buffer& memory);
  /// The transfer stops waiting for its requests, and the device gives back their memory. With `in_full`, those
  /// that change anything at the peer are still carried out, from copies. If it throws, the connection must stop.
  void withdraw(Transfer& transfer, bool in_full);

  [[nodiscard]] std::size_t size() const noexcept { return slots_.size(); }
  /// How many slots come before the one with this id. It is `size` or more if there is none.
  [[nodiscard]] std::size_t place_of(std::uint64_t id) const noexcept {
    return (id - slots_.head()) % (1U << device::DataPath::counted_bits);
  }
  [[nodiscard]] Transfer* transfer_at(std::size_t place) const noexcept {
    return slots_[slots_.head() + place].transfer;
  }
  /// The oldest request has succeeded.
  [[gnu::always_inline]] void retire() noexcept {
    const Slot& slot = slots_.front();
    if (slot.fills_word) [[unlikely]]
      std::memcpy(&slot.transfer->word, word_of(slots_.head()), 8);
    if (Transfer* transfer = pop()) transfer->settle();
  }
  /// Frees the oldest slot, and gives the transfer that waits for it, if any.
  [[gnu::always_inline]] Transfer* pop() noexcept {
    const Slot& slot = slots_.front();
    slots_.pop();
    bytes_in_flight_ -= slot.bytes;
    Transfer* const transfer = slot.transfer;
    if (slot.kept != nullptr) [[unlikely]]
      slot.kept->release();
    if (transfer != nullptr) --awaited_;
    return transfer;
  }
  /// It is empty, and the queue pair is gone.
  void close() noexcept { words_ = {}; }

  [[nodiscard]] const device::DataPath& path() const noexcept { return *path_; }

 private:
  /// Bounds how long a cancellation or an internal read waits.
  static constexpr std::uint64_t most_bytes_in_flight = 32 << 20;

  struct Slot {
    Transfer* transfer;
    Block* kept;  ///< Memory that the request needs and the transfer does not hold. Counted here.
    std::uint32_t bytes;
    bool fills_word;
  };

  [[gnu::always_inline]] void add_slot(Transfer* transfer, std::uint32_t bytes) noexcept {
    next_id_ = device::DataPath::id_after(next_id_, 1);
    bytes_in_flight_ += bytes;
    if (transfer != nullptr) {
      ++awaited_;
      ++transfer->outstanding;
      transfer->started = true;
    }
    slots_.push() = {transfer, nullptr, bytes, false};
  }
  [[gnu::always_inline]] void add_slot(Transfer* transfer, const Step& posted) noexcept {
    // A NIC has copied an inlined Send, and needs no help to deliver it.
    const bool finished =
        posted.opcode == rdma::Opcode::send && posted.prefix_size() + posted.size < finished_below_;
    add_slot(finished ? nullptr : transfer, static_cast<std::uint32_t>(posted.size));
  }
  [[gnu::noinline]] void add_slots(Transfer* transfer, std::span<const Step> posted) noexcept;
  [[nodiscard]] Slot& last() const noexcept { return slots_[slots_.tail() - 1]; }
  void keep_with_last(const Buffer& memory) noexcept;
  [[nodiscard]] std::byte* word_of(std::uint64_t slot) const noexcept {
    return words_.data() + 8 * slots_.place(slot);
  }

  device::DataPath* path_ = nullptr;
  std::uint64_t next_id_ = 0;
  RingQueue<Slot> slots_;
  std::uint64_t bytes_in_flight_ = 0;
  std::uint64_t finished_below_ = 0;
  const DeviceMemory& memory_;
  Count& awaited_;
  rdma::QueuePair* pair_ = nullptr;
  Buffer words_;  ///< 8 bytes for each slot.
  std::uint32_t words_key_ = 0;
};

}  // namespace yonder::detail
