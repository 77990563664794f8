#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace yonder::cli {

/// A line on standard error that shows the bytes moved and their rate. Unless that is a terminal, it shows nothing.
class Progress {
 public:
  /// How often the line may change. A shorter job shows none.
  static constexpr std::chrono::milliseconds interval{250};

  /// With a total, it also shows the share that is done.
  explicit Progress(std::string_view label, std::optional<std::uint64_t> total = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Wipes the line, so that what is printed next stands alone.
  ~Progress();

  /// `bytes` counts from the start. It is cheap enough to call for every block.
  void update(std::uint64_t bytes);
  [[nodiscard]] bool is_shown() const noexcept { return on_terminal_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::optional<std::uint64_t> total_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point last_time_ = Clock::now();
  std::uint64_t last_bytes_ = 0;
};

}  // namespace yonder::cli
