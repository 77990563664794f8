#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace yonder::cli::bench {

enum class Test : std::uint8_t { send_lat, write_lat, read_lat, atomic_lat, send_bw, write_bw, read_bw };
enum class Api : std::uint8_t { connections, queues };
enum class Memory : std::uint8_t { pool, adopted, file };

inline constexpr std::array<std::string_view, 7> test_names{"send-lat", "write-lat", "read-lat", "atomic-lat",
                                                            "send-bw",  "write-bw",  "read-bw"};
inline constexpr std::array<std::string_view, 2> api_names{"connections", "queues"};
inline constexpr std::array<std::string_view, 3> memory_names{"pool", "adopted", "file"};

inline constexpr std::uint64_t max_size = std::uint64_t{1} << 30;
inline constexpr std::uint32_t max_depth = 4096;
inline constexpr std::uint32_t max_offset = 4095;
inline constexpr std::chrono::milliseconds min_duration{1};
inline constexpr std::chrono::milliseconds max_duration = std::chrono::hours(1);
inline constexpr std::size_t page_size = 4096;

/// One measurement. The client sends it as the private data of its connect.
struct Plan {
  Test test = Test::send_lat;
  Api api = Api::connections;
  Memory memory = Memory::pool;
  bool verify = false;
  bool crc = false;
  bool unconfirmed = false;
  std::uint32_t size = 8;
  std::uint32_t depth = 1;
  std::uint32_t offset = 0;
  std::chrono::milliseconds duration{1000};

  [[nodiscard]] std::string_view name() const { return test_names[static_cast<std::size_t>(test)]; }
  [[nodiscard]] bool is_stream() const { return test >= Test::send_bw; }
  [[nodiscard]] bool is_read() const { return test == Test::read_lat || test == Test::read_bw; }
  [[nodiscard]] bool is_ping_pong() const { return test == Test::send_lat || test == Test::write_lat; }

  /// A stream keeps `lanes` batches in flight, each of `batch` operations.
  [[nodiscard]] std::uint32_t lanes() const { return std::min(depth, 4U); }
  [[nodiscard]] std::uint32_t batch() const { return depth / lanes(); }
  [[nodiscard]] std::uint32_t in_flight() const { return lanes() * batch(); }

  /// Each end has a source area and a target area. They hold one message, or with `verify` all that are in flight.
  [[nodiscard]] std::uint32_t slots() const { return verify ? in_flight() : 1; }
  [[nodiscard]] std::size_t slot_start(std::uint32_t slot) const {
    return offset + slot * ((std::size_t{size} + 63) / 64 * 64);
  }
  [[nodiscard]] std::size_t area_size() const { return slot_start(slots()); }

  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Throws unless the bytes are a plan within the limits above.
  static Plan decode(std::span<const std::byte> bytes);

  bool operator==(const Plan&) const = default;
};

}  // namespace yonder::cli::bench
