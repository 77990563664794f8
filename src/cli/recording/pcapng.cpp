#include "cli/recording/pcapng.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/bytes.hpp"

namespace yonder::cli::recording {
namespace {

// Sections 4.1 to 4.4, and appendix A.
constexpr std::uint64_t section_block = 0x0a0d'0d0a;
constexpr std::uint64_t interface_block = 1;
constexpr std::uint64_t obsolete_packet_block = 2;
constexpr std::uint64_t simple_packet_block = 3;
constexpr std::uint64_t enhanced_packet_block = 6;
constexpr std::uint64_t byte_order_magic = 0x1a2b'3c4d;
constexpr std::uint64_t option_resolution = 9;
constexpr std::uint64_t option_offset = 14;

/// The type, the length, and the length again.
constexpr std::size_t block_overhead = 12;
/// This bounds our memory. Wireshark's largest packet of raw IP is 256 KiB.
constexpr std::size_t largest_block = 16 << 20;

constexpr std::uint32_t link_raw_ip = 101;
constexpr std::uint32_t link_ipv6 = 229;

[[noreturn]] void throw_damaged(std::string_view how) { throw FormatError(fmt::format("it is damaged: {}", how)); }

/// The option gives a negative power of 10, or with its top bit of 2.
std::uint64_t ticks_of(std::uint64_t resolution) {
  const bool binary = resolution >= 0x80;
  const std::uint64_t exponent = resolution % 0x80;
  if (exponent > (binary ? 63U : 19U)) throw_damaged("an interface has an impossible resolution of time");
  std::uint64_t ticks = 1;
  for (std::uint64_t i = 0; i < exponent; ++i) ticks *= binary ? 2 : 10;
  return ticks;
}

}  // namespace

std::optional<Packet> Pcapng::next() {
  while (const std::optional<std::uint64_t> type = read_block()) {
    if (type == section_block) begin_section();
    if (type == interface_block) add_interface();
    if (type == enhanced_packet_block || type == simple_packet_block || type == obsolete_packet_block) {
      return take_packet(*type);
    }
  }
  return {};
}

std::optional<std::uint64_t> Pcapng::read_block() {
  const int first = std::fgetc(file_.get());
  if (first == EOF && std::feof(file_.get()) != 0) return {};
  std::ungetc(first, file_.get());
  block_.resize(block_overhead);
  read_exactly(block_);
  rest_ = block_;
  const std::uint64_t type = number(4);
  // A section's type reads the same in both byte orders, and its body tells which it has.
  if (type == section_block) big_endian_ = block_[8] == std::byte{byte_order_magic >> 24};
  const std::size_t length = number(4);
  if (length < block_overhead || length % 4 != 0 || length > largest_block) {
    throw_damaged(fmt::format("a block claims a length of {}", length));
  }
  block_.resize(length);
  read_exactly(std::span(block_).subspan(block_overhead));
  rest_ = Bytes(block_).last(4);
  if (number(4) != length) throw_damaged("a block's two lengths differ");
  rest_ = Bytes(block_).subspan(8, length - block_overhead);
  return type;
}

void Pcapng::read_exactly(std::span<std::byte> into) {
  if (std::fread(into.data(), 1, into.size(), file_.get()) == into.size()) return;
  if (std::feof(file_.get()) == 0)
    throw FormatError("it cannot be read: " + std::generic_category().message(errno));
  throw CutError(fmt::format("the file is cut off at byte {}", position()));
}

Bytes Pcapng::take(std::size_t size) {
  if (size > rest_.size()) throw_damaged("a block is shorter than its contents");
  const Bytes taken = rest_.first(size);
  rest_ = rest_.subspan(size);
  return taken;
}

std::uint64_t Pcapng::number(std::size_t width) {
  Bytes bytes = take(width);
  const std::uint64_t value = take_big_endian(bytes, width);
  return big_endian_ ? value : __builtin_bswap64(value) >> (64 - 8 * width);
}

void Pcapng::begin_section() {
  if (number(4) != byte_order_magic) throw_damaged("a section has no byte order");
  if (const std::uint64_t major = number(2); major != 1) {
    throw FormatError(fmt::format("it has version {} of pcapng; convert it with: editcap -F pcap FILE NEW", major));
  }
  interfaces_.clear();
}

void Pcapng::add_interface() {
  Interface& added = interfaces_.emplace_back();
  added.link = static_cast<std::uint32_t>(number(2));
  take(2);
  added.snap_length = number(4);
  while (!rest_.empty()) {
    const std::uint64_t code = number(2);
    std::size_t length = number(2);
    if (code == 0) break;
    const std::size_t padding = round_up(length, 4) - length;
    if (code == option_resolution && length == 1)
      added.ticks_per_second = ticks_of(number(std::exchange(length, 0)));
    if (code == option_offset && length == 8) added.offset_seconds = number(std::exchange(length, 0));
    take(length + padding);
  }
}

Packet Pcapng::take_packet(std::uint64_t type) {
  const bool simple = type == simple_packet_block;
  const std::uint64_t index = simple ? 0 : number(type == obsolete_packet_block ? 2 : 4);
  if (type == obsolete_packet_block) take(2);
  if (index >= interfaces_.size()) throw_damaged("its interface has not been described");
  const Interface& from = interfaces_[index];
  if (from.link != link_raw_ip && from.link != link_ipv6) throw_foreign();

  Packet packet{.kept = {}, .snap_length = from.snap_length};
  if (simple) {
    packet.length = number(4);
    packet.kept = take(from.snap_length == 0 ? packet.length : std::min(packet.length, from.snap_length));
    return packet;
  }
  std::uint64_t ticks = number(4) << 32;
  ticks |= number(4);
  const auto fraction = static_cast<__uint128_t>(ticks % from.ticks_per_second) * 1'000'000 / from.ticks_per_second;
  packet.time = packet_time(static_cast<std::int64_t>(ticks / from.ticks_per_second + from.offset_seconds),
                            static_cast<std::int64_t>(fraction));
  const std::size_t kept = number(4);
  packet.length = number(4);
  packet.kept = take(kept);
  return packet;
}

}  // namespace yonder::cli::recording
