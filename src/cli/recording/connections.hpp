#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "cli/recording/reader.hpp"

namespace yonder::cli::recording {

/// Tells a file's connections apart. Each run of the tap numbers its own from 1, so in a merged file a number comes
/// more than once. The first connection with a number keeps it, and a later one gets the lowest that is free.
class Connections {
 public:
  /// The reader's next event, with its connection's number in this file. Throws `FormatError`.
  std::optional<Event> next(Reader& reader);

  [[nodiscard]] const std::set<std::uint32_t>& numbers() const noexcept { return numbers_; }

 private:
  struct Stream {
    std::uint32_t number = 0;
    bool ended = false;
    bool overlaps = false;  ///< It began before the last one with its number and addresses had ended.
    std::array<std::optional<std::uint32_t>, 2> next_sequence{};  ///< By side.
  };

  std::uint32_t claim(std::uint32_t wanted);

  std::map<std::tuple<std::uint32_t, Endpoint, Endpoint>, Stream> streams_;  ///< By number, client and server.
  std::set<std::uint32_t> numbers_;
  std::uint32_t lowest_free_ = 1;
};

}  // namespace yonder::cli::recording
