#pragma once

#include <string_view>
#include <vector>

#include "cli/recording/capture.hpp"

namespace yonder::cli::recording {

/// Reads pcapng (draft-ietf-opsawg-pcapng). libpcap refuses a file with a second interface of raw IP, or with
/// interfaces that differ, and merging makes both.
class Pcapng final : public Capture {
 public:
  static constexpr std::string_view magic = "\n\r\r\n";

  explicit Pcapng(OwnedFile file) noexcept : file_(std::move(file)) {}

  std::optional<Packet> next() override;
  [[nodiscard]] long position() const override { return std::ftell(file_.get()); }

 private:
  struct Interface {
    std::uint32_t link = 0;
    std::size_t snap_length = 0;
    std::uint64_t ticks_per_second = 1'000'000;
    std::uint64_t offset_seconds = 0;  ///< In two's complement.
  };

  /// Gives the next block's type, and leaves its body in `rest_`.
  std::optional<std::uint64_t> read_block();
  void read_exactly(std::span<std::byte> into);
  /// Both take from the front of `rest_`.
  Bytes take(std::size_t size);
  std::uint64_t number(std::size_t width);

  void begin_section();
  void add_interface();
  Packet take_packet(std::uint64_t type);

  OwnedFile file_;
  bool big_endian_ = false;
  std::vector<Interface> interfaces_;  ///< Of this section.
  std::vector<std::byte> block_;
  Bytes rest_;
};

}  // namespace yonder::cli::recording
