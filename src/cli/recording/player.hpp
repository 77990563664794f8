#pragma once

#include <optional>
#include <string>

#include "cli/recording/connections.hpp"
#include "cli/recording/survey.hpp"
#include "yonder/context.hpp"

namespace yonder::cli::recording {

/// How the live peer first departed from the recording.
struct Difference {
  std::string_view kind;  ///< `content`, `size`, `missing`, `extra`, `ended` or `open`.
  std::string text;
  std::optional<std::uint64_t> byte{};  ///< The first in the message that differs.
};

struct Verdict {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;  ///< Those that were as recorded.
  std::uint64_t packet = 0;    ///< The last one played.
  std::optional<Difference> difference{};
};

/// Plays one side of one recorded connection, in the recorded order: it sends a message only once it has received
/// all that came before.
class Player {
 public:
  Player(Context& context, const ReplayOptions& options, const Survey& survey, Connection peer);

  Task<Verdict> run();

 private:
  using Clock = std::chrono::steady_clock;
  using Finding = Task<std::optional<Difference>>;

  Event next_event();
  Finding play_ours(Event event, Clock::time_point due);
  Finding expect_message(Event event, std::chrono::nanoseconds patience);
  Finding expect_end(std::chrono::nanoseconds patience);
  Finding close();

  Context& context_;
  const ReplayOptions& options_;
  const Survey& survey_;
  Connection peer_;
  Reader reader_;
  Connections connections_;
  Verdict verdict_;
};

}  // namespace yonder::cli::recording
