#pragma once

#include <chrono>
#include <cstdio>
#include <memory>
#include <optional>

#include "cli/recording/packet.hpp"

namespace yonder::cli::recording {

/// The file ends in the middle of a packet or a message. All that came before is good.
struct CutError : FormatError {
  using FormatError::FormatError;
};

struct Packet {
  Bytes kept;
  std::size_t length = 0;       ///< Before any snapping.
  std::size_t snap_length = 0;  ///< Of the file or the interface.
  std::chrono::microseconds time{};
};

/// A pcap or pcapng file of raw IP. Its errors are `FormatError`s, which name neither the file nor the packet.
class Capture {
 public:
  /// Takes over `file`, which must be seekable.
  static std::unique_ptr<Capture> open(std::FILE* file);
  virtual ~Capture() = default;

  /// Nothing at the end of the file. The bytes last until the next call.
  virtual std::optional<Packet> next() = 0;
  [[nodiscard]] virtual long position() const = 0;
};

using OwnedFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// pcapng has room for times that would overflow.
std::chrono::microseconds packet_time(std::int64_t seconds, std::int64_t microseconds) noexcept;

}  // namespace yonder::cli::recording
