#pragma once

#include <chrono>
#include <optional>
#include <random>

#include "cli/recording/event.hpp"

namespace yonder::cli::recording {

struct Delay {
  std::chrono::nanoseconds least{};
  std::chrono::nanoseconds most{};
};

struct FaultOptions {
  double corrupt = 0;  ///< The chance for each message.
  double drop = 0;
  Delay delay{};

  [[nodiscard]] bool any() const noexcept { return corrupt > 0 || drop > 0 || delay.most.count() > 0; }
};

/// What happens to one message.
struct Fate {
  std::chrono::nanoseconds delay{};
  bool drop = false;
  std::optional<std::uint64_t> flipped_bit{};
};

/// The faults of one direction of one connection. Each has numbers of its own, so that a seed gives the same faults
/// however the messages interleave. The standard fixes the engine's output but not its distributions', so those
/// are not used.
class Faults {
 public:
  Faults(const FaultOptions& options, std::uint32_t seed, std::uint32_t connection, Side side) : options_(options) {
    std::seed_seq sequence{seed, connection, static_cast<std::uint32_t>(side)};
    engine_.seed(sequence);
  }

  /// It always draws the same count of numbers, so that one kind of fault does not move another.
  Fate next(std::size_t message_size) {
    const auto spread = static_cast<std::uint64_t>((options_.delay.most - options_.delay.least).count());
    Fate fate{options_.delay.least + std::chrono::nanoseconds(engine_() % (spread + 1)), happens(options_.drop)};
    const bool corrupt = happens(options_.corrupt);
    const std::uint64_t bit = engine_();
    if (corrupt && message_size > 0) fate.flipped_bit = bit % (8 * message_size);
    return fate;
  }

 private:
  bool happens(double chance) { return static_cast<double>(engine_() >> 11) * 0x1p-53 < chance; }

  FaultOptions options_;
  std::mt19937_64 engine_;
};

}  // namespace yonder::cli::recording
