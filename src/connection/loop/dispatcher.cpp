#include "connection/loop/dispatcher.hpp"

#include <algorithm>
#include <bit>

#include "base/clock.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"

namespace yonder::detail {

std::uint64_t Dispatcher::add(Recipient& recipient) {
  if (free_.empty()) {
    if (entries_.size() == 1U << place_bits)
      throw Error(Errc::limit_reached, "the context has too many connections");
    free_.reserve(std::bit_ceil(entries_.size() + 1));  // So that removing never allocates.
    entries_.push_back({nullptr, std::uint64_t{entries_.size()} << own_bits});
    free_.push_back(entries_.size() - 1);
  }
  Entry& entry = entries_[free_.back()];
  free_.pop_back();
  entry.recipient = &recipient;
  // The generation wraps around, and passes over 0 so that no tag is 0, which callers take for none.
  constexpr std::uint64_t one_generation = std::uint64_t{1} << (own_bits + place_bits);
  entry.tag += one_generation;
  if (entry.tag < one_generation) entry.tag += one_generation;
  return entry.tag;
}

void Dispatcher::remove(std::uint64_t tag) noexcept {
  entries_[place_of(tag)].recipient = nullptr;
  free_.push_back(place_of(tag));
}

void Dispatcher::finish_closes() noexcept {
  const auto closing = [](const Entry& entry) {
    return entry.recipient != nullptr && entry.recipient->must_finish_close();
  };
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  try {
    while (std::ranges::any_of(entries_, closing) && Clock::now() < deadline) {
      if (!poll_completions() && !poll_events()) engine.wait(std::chrono::milliseconds(1));
    }
  } catch (...) {
    log::write(log::Area::connection, log::Level::warn, "cannot wait for a close: {}", current_error().what());
  }
}

void Dispatcher::end_all() noexcept {
  for (const Entry& entry : entries_) {
    if (entry.recipient != nullptr) entry.recipient->on_context_end();
  }
  queues_.clear();
}

Dispatcher::Queue& Dispatcher::reserve(const DeviceUse& use, std::uint32_t entries) {
  const auto depth_for = [&](std::uint64_t needed) {
    const std::uint64_t most = use.device.attributes().limits.completion_depth;
    // One short of a power of two, since NICs add an entry and then round up.
    return static_cast<std::uint32_t>(std::min(std::bit_ceil(needed + 1) - 1, most));
  };
  std::uint64_t total = entries;
  for (Queue& queue : queues_) {
    if (queue.device != use.number) continue;
    // The margin is for completions of a destroyed queue pair that have not been polled yet.
    const std::uint64_t needed = std::uint64_t{queue.reserved} + std::uint64_t{2} * entries;
    if (needed > queue.depth && depth_for(needed) >= needed && queue.completions.grow(depth_for(needed))) {
      queue.depth = depth_for(needed);
    }
    if (needed <= queue.depth) {
      queue.reserved += entries;
      return queue;
    }
    total += queue.depth;
  }
  const std::uint32_t depth = depth_for(total + entries);
  return queues_.emplace_back(Queue{rdma::CompletionQueue(engine, use.device, depth), use.number, depth, entries});
}

bool Dispatcher::poll_all_completions() noexcept {
  bool any = false;
  for (Queue& queue : queues_) {
    std::size_t count = completions_per_poll;
    for (std::size_t polled = 0; count == completions_per_poll && polled < queue.depth; polled += count) {
      count = poll_once(queue);
      any = any || count > 0;
    }
  }
  return any;
}

bool Dispatcher::poll_events() noexcept {
  // Bounded, so that a flood of requests does not starve the connections.
  int count = 0;
  try {
    for (; count < 64; ++count) {
      std::optional<rdma::Event> event = engine.poll();
      if (!event) break;
      if (Recipient* recipient = find(event->tag)) {
        recipient->on_event(*event);
      } else if (event->type == rdma::EventType::device_error && event->error) {
        log::write(log::Area::connection, log::Level::warn, "{}", event->error->what());
      }
    }
  } catch (...) {
    log::write(log::Area::connection, log::Level::warn, "dropped a request: {}", current_error().what());
    return true;
  }
  return count > 0;
}

}  // namespace yonder::detail
