#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/recording/command.hpp"

namespace yonder::cli::recording {

/// What a first pass over a recording finds out, before a peer is troubled with it.
struct Survey {
  std::uint32_t connection = 0;         ///< The one to play.
  std::uint64_t events = 0;             ///< Its whole ones.
  std::vector<std::byte> private_data;  ///< That of the side that is played.
  std::uint32_t largest_expected = 0;
  std::uint32_t longest_expected_run = 0;  ///< Of messages with none of ours between them.
  bool closed = false;                     ///< The recording goes as far as its orderly end.
  std::optional<std::string> cut;          ///< Where the file breaks off.
  std::vector<std::string> notes;          ///< What the user should know.
};

/// Throws if that side of that connection cannot be played.
Survey survey(const ReplayOptions& options);

}  // namespace yonder::cli::recording
