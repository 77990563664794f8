#pragma once

#include <optional>

#include "cli/recording/writer.hpp"
#include "yonder/address.hpp"

namespace yonder::cli::recording {

/// One connection's part of a recording.
///
/// Wireshark decodes 9P only on its TCP port, so a 9P server is recorded as having that one. Only the first message
/// tells, and so the opening is written along with it.
class Transcript {
 public:
  struct End {
    SocketAddress address;
    Bytes private_data;  ///< It must outlive the transcript.
  };

  Transcript(Writer& writer, std::uint32_t connection, End client, End server);

  /// Adds an event that happens now.
  void add(Kind kind, Side side, Bytes bytes = {}, bool corrupted = false);

 private:
  void write_opening(bool ninep);

  Writer& writer_;
  std::uint32_t connection_;
  End client_;
  End server_;
  std::chrono::microseconds opened_;
  std::optional<Encoder> encoder_;
};

}  // namespace yonder::cli::recording
