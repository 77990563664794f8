#pragma once

#include <array>
#include <list>
#include <map>
#include <vector>

#include "connection/memory/block.hpp"

namespace yonder::detail {

class SharedReceives;

/// What completions and events are for. Devices know it only by a tag, never by address, so reports for one that is
/// gone are dropped.
class Recipient {
 public:
  virtual void on_event(rdma::Event& event) noexcept = 0;
  virtual void on_completion(const rdma::Completion& /*completion*/) noexcept {}
  /// Whether ending it now could lose messages, or make an orderly close look like a failure to its peer.
  [[nodiscard]] virtual bool must_finish_close() const noexcept { return false; }
  /// Must leave the dispatcher.
  virtual void on_context_end() noexcept = 0;

 protected:
  ~Recipient() = default;
};

/// A context's engine and completion queues, and the table that routes what they report.
class Dispatcher {
 public:
  /// A tag has a place in the table and a generation. Work request ids add this many low bits of their own.
  static constexpr unsigned own_bits = 20;

  static constexpr std::size_t completions_per_poll = 64;

  struct Queue {
    rdma::CompletionQueue completions;
    std::size_t device;
    std::uint32_t depth;
    std::uint32_t reserved = 0;
  };

  explicit Dispatcher(Standby standby) : engine({.standby = standby, .coalesce = true}) {}

  std::uint64_t add(Recipient& recipient);
  void remove(std::uint64_t tag) noexcept;
  /// Polls until no recipient `must_finish_close`, for at most a second. It runs no user code.
  void finish_closes() noexcept;
  void end_all() noexcept;

  /// A completion queue with room for this many more entries. Connections share as few as possible.
  Queue& reserve(const DeviceUse& use, std::uint32_t entries);

  bool poll_completions() noexcept {
    bool any = false;
    for (Queue& queue : queues_) any = poll_once(queue) > 0 || any;
    return any;
  }
  /// Handles every completion that is queued now, however many polls that takes.
  bool poll_all_completions() noexcept;
  bool poll_events() noexcept;
  [[nodiscard]] bool has_queues() const noexcept { return !queues_.empty(); }

  rdma::Engine engine;
  /// By listener and device.
  std::map<std::pair<const void*, std::size_t>, SharedReceives*> shared_receives;

 private:
  static constexpr unsigned place_bits = 22;

  struct Entry {
    Recipient* recipient;
    std::uint64_t tag;
  };

  [[gnu::always_inline]] std::size_t poll_once(Queue& queue) noexcept {
    const std::size_t count = queue.completions.poll(completions_);
    for (const rdma::Completion& completion : std::span(completions_).first(count)) {
      if (Recipient* recipient = find(completion.id)) recipient->on_completion(completion);
    }
    return count;
  }
  static std::size_t place_of(std::uint64_t id) noexcept { return id >> own_bits & ((1U << place_bits) - 1); }
  [[nodiscard]] Recipient* find(std::uint64_t id) const noexcept {
    if (place_of(id) >= entries_.size()) [[unlikely]]
      return nullptr;
    const Entry& entry = entries_[place_of(id)];
    return (entry.tag ^ id) >> own_bits == 0 ? entry.recipient : nullptr;
  }

  std::list<Queue> queues_;
  std::vector<Entry> entries_;
  std::vector<std::size_t> free_;
  std::array<rdma::Completion, completions_per_poll> completions_{};
};

}  // namespace yonder::detail
