#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "base/list.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::verbs {

class CompletionQueue;
class EntryOwner;
class QueuePair;
class Window;

/// A posted request. It is in its completion queue's backlog while its completion waits to be polled.
struct Entry : Hook<> {
  std::uint64_t id = 0;
  ibv_sge suspect{};  ///< The piece to blame for a failure that the device does not explain.
  rdma::Opcode opcode = rdma::Opcode::receive;
  bool signalled = true;
  // The rest is touched only on the way through the backlog.
  bool done = false;  ///< The device has reported on it, and it waits for earlier ones.
  std::uint32_t number = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  rdma::Completion result{};  ///< For the backlog, and without the status.
  EntryOwner* owner = nullptr;
  CompletionQueue* waits_in = nullptr;  ///< Valid while it is in a backlog.
};

/// A work queue or a shared receive queue.
class EntryOwner {
 public:
  /// Frees an entry that has left the backlog.
  virtual void release(Entry& entry) noexcept = 0;

 protected:
  ~EntryOwner() = default;
};

void add_receive_details(rdma::Completion& completion, const ibv_wc& native, bool datagram) noexcept;

/// Fills in all but the status of a failure, and the details of a datagram or of immediate data.
inline void describe(rdma::Completion& completion, const Entry& entry, const ibv_wc& native) noexcept {
  completion = {};
  completion.id = entry.id;
  completion.length = native.byte_len;
  completion.opcode = entry.opcode;
  completion.queue_pair = native.qp_num;
}

/// Our record of a send or receive queue. With it, requests complete in order and exactly once on any device,
/// whatever the device made of them and whether or not it flushes them.
class WorkQueue final : public EntryOwner {
 public:
  /// `in_order`: the device reports in order, so one completion stands for the silent requests before it.
  /// Otherwise each request's last work request must be signalled.
  WorkQueue(QueuePair& owner, std::shared_ptr<CompletionQueue> completions, std::uint32_t depth, bool in_order);
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  [[nodiscard]] CompletionQueue& completions() const noexcept { return *completions_; }
  [[nodiscard]] std::uint32_t room() const noexcept { return depth_ - (tail_ - head_); }
  /// Whether the device may still hold a request.
  [[nodiscard]] bool busy() const noexcept { return scanned_ != tail_; }
  /// The same, but for silent Sends, of which nobody expects to hear.
  [[nodiscard]] bool awaits_result() const noexcept;
  [[nodiscard]] bool datagrams() const noexcept { return datagrams_; }
  [[nodiscard]] bool in_order() const noexcept { return in_order_; }
  [[nodiscard]] bool failed() const noexcept { return failed_; }
  void mark_failed() noexcept { failed_ = true; }
  [[nodiscard]] std::uint64_t next_native_id() const noexcept { return prefix_ | tail_; }

  Entry& push(std::uint64_t id, rdma::Opcode opcode, bool signalled) noexcept {
    Entry& entry = at(tail_++);
    entry.id = id;
    entry.opcode = opcode;
    entry.signalled = signalled;
    return entry;
  }
  /// For a receive queue, whose entries differ in nothing else. Returns the work request's id.
  std::uint64_t push_receive(std::uint64_t id, const ibv_sge& suspect) noexcept {
    const std::uint32_t number = tail_++;
    Entry& entry = at(number);
    entry.id = id;
    entry.suspect = suspect;
    return prefix_ | number;
  }
  /// These three are for the latest entry, before it is posted.
  void drop_last() noexcept { --tail_; }
  void fail_last(ibv_wc_status status) noexcept;
  /// The registrations that its Read lands in. They end when it does.
  std::vector<std::unique_ptr<Window>>& last_sinks();

  /// For a success on a queue that is in order, while the backlog is empty.
  void complete(rdma::Completion& completion, const ibv_wc& native) noexcept {
    const auto number = static_cast<std::uint32_t>(native.wr_id);
    head_ = reported_ = scanned_ = number + 1;
    describe(completion, at(number), native);
  }
  /// Notes any completion, and moves the successes that are now due to the backlog.
  void record(const ibv_wc& native) noexcept;
  /// Once the device has let go of the queue: fails all that is left.
  void flush() noexcept;
  /// Once the device has let go of the queue: drops all that is left, and all that waits to be polled.
  void forget() noexcept;
  void release(Entry& entry) noexcept override { head_ = entry.number + 1; }

 private:
  [[nodiscard]] Entry& at(std::uint32_t number) noexcept { return entries_[number & mask_]; }

  // head_ <= reported_ <= scanned_ <= tail_, modulo 2^32.
  std::uint32_t head_ = 0;      ///< Entries before it are free.
  std::uint32_t reported_ = 0;  ///< Entries before it have their result, or need none.
  std::uint32_t scanned_ = 0;   ///< The device is done with the entries before it.
  std::uint32_t tail_ = 0;
  std::uint32_t depth_;
  std::uint32_t mask_;
  bool in_order_;
  bool datagrams_;
  bool failed_ = false;
  std::vector<Entry> entries_;
  std::vector<std::vector<std::unique_ptr<Window>>> sinks_;
  QueuePair& owner_;
  std::shared_ptr<CompletionQueue> completions_;
  std::uint64_t prefix_;
};

}  // namespace yonder::verbs
