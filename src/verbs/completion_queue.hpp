#pragma once

#include <unordered_map>

#include "verbs/channel.hpp"
#include "verbs/work_queue.hpp"

namespace yonder::verbs {

/// A completion queue of libibverbs. A queue pair that is being disposed of can keep it past its owner.
struct NativeQueue : EventContext {
  CompletionQueue* owner = nullptr;
  std::shared_ptr<NativeChannel> channel;
  Handle<ibv_cq, ibv_destroy_cq> queue;
};

/// Completions come straight from the device, or through the backlog if they had to be taken early or made up.
class CompletionQueue final : public device::CompletionQueue, public Hook<Engine>, public Hook<Channel> {
 public:
  CompletionQueue(std::shared_ptr<Engine> owner, const std::shared_ptr<Device>& nic, std::uint32_t depth,
                  std::shared_ptr<Channel> channel, std::uint64_t tag);
  ~CompletionQueue() override;

  std::size_t poll(std::span<rdma::Completion> completions) noexcept override;
  void arm() noexcept override { request_notification(false); }
  void arm_solicited() noexcept override { request_notification(true); }
  [[nodiscard]] void* native_handle() const noexcept override { return queue_; }
  bool grow(std::uint32_t depth) noexcept override;

  [[nodiscard]] const std::shared_ptr<NativeQueue>& native() const noexcept { return native_; }
  [[nodiscard]] std::uint64_t tag() const noexcept { return tag_; }
  [[nodiscard]] bool broken() const noexcept { return broken_; }

  /// Gives the upper half of the ids of a work queue's requests.
  std::uint64_t attach(WorkQueue& queue);
  void detach(std::uint64_t prefix) noexcept;
  /// For a queue pair with a shared receive queue. Those receives' ids have `shared_prefix`.
  void attach_sharer(QueuePair& pair);
  void detach_sharer(const QueuePair& pair) noexcept;
  static constexpr std::uint64_t shared_prefix = std::uint64_t{0xf'ffff} << 32;

  void add(Entry& entry) noexcept;
  /// Takes the entry out of the backlog that it is in, if any.
  static void withdraw(Entry& entry) noexcept;
  /// Moves all that the device holds into the work queues.
  void collect() noexcept;

  /// For the engine, before a sleep. False means that there is something to poll.
  bool arm_for_engine() noexcept;
  /// The device has sent the notification that was asked for.
  void fired() noexcept;
  /// Returns the error, once, if the queue has overrun.
  std::optional<Error> inspect() noexcept;

 private:
  /// The upper half of a work request's id is a tag: a slot's number, below a count of its uses.
  struct Slot {
    WorkQueue* queue = nullptr;
    std::uint32_t tag = 0;
    /// The tag again if the queue's successes need no more than `WorkQueue::complete`, and else one that cannot
    /// lead to this slot.
    std::uint32_t direct_tag = 0;
  };
  static constexpr std::uint32_t slot_bits = 20;
  static constexpr std::size_t batch = 32;

  [[nodiscard]] static std::size_t slot_of(std::uint64_t id) noexcept { return (id >> 32) % (1U << slot_bits); }
  [[nodiscard]] WorkQueue* find(std::uint64_t id) const noexcept;
  std::size_t poll_device(ibv_wc* into, std::size_t count) noexcept;
  /// The general form of `poll`. `natives` has been taken from the device already.
  [[gnu::noinline]] std::size_t poll_rest(std::span<rdma::Completion> completions, std::span<const ibv_wc> natives,
                                          bool more) noexcept;
  std::size_t poll_backlog(std::span<rdma::Completion> completions) noexcept;
  /// For a completion of no work queue. Returns true if it has filled `direct`, which may be null.
  bool take_shared(const ibv_wc& native, rdma::Completion* direct) noexcept;
  void request_notification(bool solicited_only) noexcept;
  void notify() noexcept;
  void note_overrun() noexcept;
  [[nodiscard]] Device& nic() const noexcept { return static_cast<Device&>(*device); }

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Channel> channel_;
  std::shared_ptr<NativeQueue> native_;
  ibv_cq* queue_ = nullptr;
  std::vector<Slot> slots_;  ///< Their number is a power of two.
  std::uint32_t slot_mask_;
  bool shared_engine_;
  std::unordered_map<std::uint32_t, QueuePair*> sharers_;  ///< By number.
  List<Entry> backlog_;
  std::size_t backlog_size_ = 0;
  std::uint32_t depth_;
  std::uint64_t tag_;
  bool armed_ = false;  ///< With a channel: by the user. Without: on the device.
  bool solicited_only_ = false;
  bool broken_ = false;
};

}  // namespace yonder::verbs
