#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <span>

#include "cli/bench/pattern.hpp"
#include "cli/bench/session.hpp"

namespace yonder::cli::bench {

/// Page-aligned memory of the process's own, for `--memory adopted`. It is empty for pool memory.
class OwnArea {
 public:
  explicit OwnArea(const Plan& plan);
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {memory_.get(), size_}; }

 private:
  std::size_t size_;
  std::unique_ptr<std::byte, void (*)(void*)> memory_{nullptr, std::free};
};

/// The contents of one end's two areas: what is put there before an operation, and what must be there after it.
/// Both tiers share it, and without `--verify` it touches only the last byte of `write-lat`.
class Workspace {
 public:
  /// Touches every page.
  Workspace(Session& session, std::span<std::byte> source, std::span<std::byte> target);

  /// Call these around each operation, or each ping and its pong. A `write-bw` must be read back into the target.
  void prepare(std::uint32_t slot = 0) {
    if (plan_.verify) fill(slot);
  }
  void verify(std::uint32_t slot = 0) {
    if (plan_.verify) check(slot);
  }
  /// A stream's receiver numbers its receives as it starts them.
  void verify_received(std::uint32_t slot, std::uint64_t number) const {
    if (plan_.verify) check_pattern(target(slot), number);
  }
  void verify_atomic(std::uint64_t before) {
    if (plan_.verify) check_number("the counter", before, next_number_++);
  }
  [[nodiscard]] std::uint64_t target_word() const;
  /// The message that ends a stream of sends takes a number too.
  void skip_number() { ++next_number_; }

  /// `write-lat`: the client writes, the server waits and then writes, and the client waits. `progress` is called
  /// while waiting, unless the peer's writes land without it.
  template <class Write, class Progress>
  void ping_pong(Write write, Progress progress) {
    const auto await_mark = [&] {
      session_.spin_until(writes_land_unaided_ ? 1 : 64, [&] {
        return writes_land_unaided_ ? watch_for_mark() : watch_for_mark(1) || (progress(), watch_for_mark(1));
      });
    };
    next_mark();
    if (session_.role == Role::server) await_mark();
    set_mark();
    write();
    if (session_.role == Role::client) await_mark();
  }

  /// The parts of that, for a coroutine.
  [[nodiscard]] bool writes_land_unaided() const { return writes_land_unaided_; }
  void next_mark() { mark_ = static_cast<std::uint8_t>(mark_ % 255 + 1); }
  void set_mark() {
    prepare();
    source(0).back() = std::byte{mark_};
  }
  /// Returns whether the peer's write has landed.
  bool watch_for_mark(unsigned tries = 8192) {
    const std::atomic_ref last(reinterpret_cast<std::uint8_t&>(target(0).back()));
    for (const std::uint8_t mark = mark_; last.load(std::memory_order_acquire) != mark;) {
      if (--tries == 0) return false;
    }
    if (plan_.verify) check_pattern(target(0).first(plan_.size - 1), marks_seen_++);
    return true;
  }

 private:
  [[nodiscard]] std::span<std::byte> source(std::uint32_t slot) const {
    return source_.subspan(plan_.slot_start(slot), plan_.size);
  }
  [[nodiscard]] std::span<std::byte> target(std::uint32_t slot) const {
    return target_.subspan(plan_.slot_start(slot), plan_.size);
  }
  void fill(std::uint32_t slot);
  void check(std::uint32_t slot) const;

  Session& session_;
  const Plan plan_;
  std::span<std::byte> source_;
  std::span<std::byte> target_;
  std::vector<std::uint64_t> expected_;  ///< The number of the pattern that each slot of the target should get.
  std::uint64_t next_number_ = 0;
  std::uint64_t marks_seen_ = 0;
  std::uint8_t mark_ = 0;
  bool writes_land_unaided_;
};

}  // namespace yonder::cli::bench
