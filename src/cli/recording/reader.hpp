#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/recording/capture.hpp"

namespace yonder::cli::recording {

/// Reads the events of a pcap or pcapng file, ours or rmitm's. It holds one message at a time. Its errors name the
/// file, the packet and the byte.
class Reader {
 public:
  /// rmitm does not record who connected, so that is inferred from who has the first word.
  Reader(const std::string& path, Side first_speaker);
  /// Takes over `file`.
  Reader(std::FILE* file, std::string name, Side first_speaker);

  /// Nothing at the end of the file. The event's bytes last until the next call. Throws `FormatError`.
  std::optional<Event> next();

  /// The last event's first segment, for its addresses and sequence number.
  [[nodiscard]] const Segment& first_segment() const noexcept { return first_; }
  /// The first packet of the last event, counted from 1 as in Wireshark.
  [[nodiscard]] std::uint64_t packet() const noexcept { return event_place_.packet; }
  /// The file's name and that packet's place, to stand before a complaint about the event.
  [[nodiscard]] std::string where() const { return describe(event_place_); }

 private:
  struct Place {
    std::uint64_t packet = 0;
    long byte = 0;
  };

  std::optional<Segment> next_segment();
  void assign_connection(Segment& segment);
  void join_rest(Event& event, std::uint32_t reached);
  [[nodiscard]] std::string describe(Place place) const;

  std::string name_;
  Side first_speaker_;
  std::unique_ptr<Capture> capture_;
  Segment first_;
  Place place_;
  Place event_place_;
  std::vector<std::byte> joined_;
  std::map<std::pair<Endpoint, Endpoint>, std::uint32_t> rmitm_connections_;  ///< By client and server.
};

}  // namespace yonder::cli::recording
