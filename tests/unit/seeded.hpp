#pragma once

#include <cstdint>
#include <random>
#include <vector>

/// The same numbers on every run, so a failure repeats.
class Seeded {
 public:
  explicit Seeded(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t any() { return engine_(); }
  std::uint32_t below(std::uint64_t limit) { return static_cast<std::uint32_t>(any() % limit); }
  bool coin() { return below(2) == 0; }

  std::vector<std::byte> bytes(std::size_t size) {
    std::vector<std::byte> made(size);
    for (std::byte& byte : made) byte = static_cast<std::byte>(any());
    return made;
  }

 private:
  std::mt19937_64 engine_;
};
