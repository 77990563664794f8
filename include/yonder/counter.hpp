#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/detail/export.hpp"

namespace yonder {

struct Label {
  std::string name;
  std::string value;  ///< Any text of up to 1 KiB.

  bool operator==(const Label&) const = default;
};

/// A number of the program's own, which `yonder stats` shows beside the library's. Counters with the same name and
/// labels, and copies, share one value; it is reported for as long as one of them lives. Thread-safe.
class YONDER_API Counter {
 public:
  enum class Kind : std::uint8_t {
    total,  ///< It only grows.
    level,  ///< It says how many there are now.
  };

  /// Names are lower-case letters, digits and underscores, up to 128, and start with a letter. The counter's does
  /// not end in `_total`, and no label is `pid` or `program`. There are at most 16 labels. Throws
  /// `invalid_argument`.
  Counter(std::string_view name, std::string_view help, std::vector<Label> labels = {}, Kind kind = Kind::total);
  /// There is no move, so no counter is ever empty.
  Counter(const Counter&) noexcept = default;
  Counter& operator=(const Counter&) noexcept = default;
  ~Counter() = default;

  void add(std::uint64_t amount = 1) const noexcept { value_->fetch_add(amount, std::memory_order_relaxed); }
  void subtract(std::uint64_t amount = 1) const noexcept { value_->fetch_sub(amount, std::memory_order_relaxed); }
  /// With one writer, `set(value() + 1)` counts without a locked instruction.
  void set(std::uint64_t value) const noexcept { value_->store(value, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t value() const noexcept { return value_->load(std::memory_order_relaxed); }

 private:
  std::shared_ptr<std::atomic<std::uint64_t>> value_;  ///< Relaxed: it guards nothing.
};

struct CounterReading {
  std::string name;
  std::string help;
  std::vector<Label> labels;  ///< Sorted by name.
  Counter::Kind kind{};
  std::uint64_t value = 0;
};

/// Every live counter of this process, by name and then by labels.
YONDER_API std::vector<CounterReading> read_counters();

}  // namespace yonder
