#include "cli/recording/player.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/units.hpp"

namespace yonder::cli::recording {
namespace {

/// A longer gap between two packets is a jump of the clock, or damage.
constexpr std::chrono::hours longest_gap{24};

std::string hex_from(Bytes bytes, std::size_t place) {
  constexpr std::size_t most = 8;
  const Bytes rest = bytes.subspan(std::min(place, bytes.size()));
  std::string text;
  for (const std::byte byte : rest.first(std::min(most, rest.size()))) {
    text += fmt::format("{}{:02x}", text.empty() ? "" : " ", std::to_integer<unsigned>(byte));
  }
  return rest.size() > most ? text + " ..." : text;
}

std::optional<Difference> compare(const Event& recorded, Bytes live) {
  const auto place = static_cast<std::size_t>(std::ranges::mismatch(recorded.bytes, live).in2 - live.begin());
  const bool same_size = recorded.clipped ? live.size() >= recorded.size : live.size() == recorded.size;
  const std::string sizes = fmt::format("expected {} bytes, got {}", recorded.size, live.size());
  if (place < std::min(recorded.bytes.size(), live.size())) {
    return Difference{"content",
                      fmt::format("at byte {}, expected {}, got {}{}", place, hex_from(recorded.bytes, place),
                                  hex_from(live, place), same_size ? "" : "; " + sizes),
                      place};
  }
  if (same_size) return {};
  return Difference{"size", sizes, std::min<std::size_t>(recorded.size, live.size())};
}

Difference early_end(const Error& error) {
  if (error.code() == Errc::message_too_large) {
    return {"size", fmt::format("a message was too long for its receiver: {}", error.what())};
  }
  return {"ended", error.code() == Errc::closed ? "the peer closed the connection early" : error.what()};
}

Difference extra_message(Bytes live) {
  return {"extra",
          fmt::format("expected no more messages, got one of {} bytes: {}", live.size(), hex_from(live, 0))};
}

}  // namespace

Player::Player(Context& context, const ReplayOptions& options, const Survey& survey, Connection peer)
    : context_(context),
      options_(options),
      survey_(survey),
      peer_(std::move(peer)),
      reader_(options.path, options.first_speaker()) {}

Task<Verdict> Player::run() {
  // Summed from the gaps, since the clock that stamped the packets may have been set back.
  Clock::time_point due = Clock::now();
  std::optional<std::chrono::microseconds> previous;
  for (std::uint64_t played = 0; played < survey_.events && !verdict_.difference; ++played) {
    const Event event = next_event();
    const auto gap =
        std::clamp<std::chrono::microseconds>(event.time - previous.value_or(event.time), {}, longest_gap);
    previous = event.time;
    if (options_.pace) due += gap;
    if (event.kind == Kind::open) continue;
    if (event.side == options_.role() || event.kind == Kind::dropped) {
      verdict_.difference = co_await play_ours(event, due);
    } else if (event.kind == Kind::message) {
      verdict_.difference = co_await expect_message(event, options_.timeout + gap);
    } else if (event.kind == Kind::close) {
      verdict_.difference = co_await expect_end(options_.timeout + gap);
    }
  }
  std::optional<Difference> extra = co_await close();
  // Where a recording stops short of the conversation's end, the peer may well have more to say.
  if (!verdict_.difference && survey_.closed) verdict_.difference = std::move(extra);
  co_return std::move(verdict_);
}

Event Player::next_event() {
  while (const std::optional<Event> event = connections_.next(reader_)) {
    if (event->connection != survey_.connection) continue;
    verdict_.packet = reader_.packet();
    return *event;
  }
  throw FormatError(options_.path + ": it has changed since it was opened");
}

Player::Finding Player::play_ours(Event event, Clock::time_point due) {
  if (const Clock::time_point now = Clock::now(); now < due) co_await context_.sleep(due - now);
  if (event.kind != Kind::message) co_return std::nullopt;
  const Result<> sent = co_await peer_.send(event.bytes).within(options_.timeout).as_result();
  if (!sent) co_return early_end(peer_.error().value_or(sent.error()));
  ++verdict_.sent;
  co_return std::nullopt;
}

Player::Finding Player::expect_message(Event event, std::chrono::nanoseconds patience) {
  const Result<Message> live = co_await peer_.receive().within(patience).as_result();
  std::optional<Difference> difference;
  if (live) {
    if (!options_.no_compare) difference = compare(event, live->bytes());
  } else if (live.error().code() == Errc::timed_out) {
    difference = Difference{"missing", fmt::format("expected a message of {} bytes, got none within {}", event.size,
                                                   format_duration(options_.timeout))};
  } else {
    difference = early_end(live.error());
  }
  if (!difference) ++verdict_.received;
  co_return difference;
}

Player::Finding Player::expect_end(std::chrono::nanoseconds patience) {
  const Result<Message> live = co_await peer_.receive().within(patience).as_result();
  std::optional<Difference> difference;
  if (live) {
    difference = extra_message(live->bytes());
  } else if (live.error().code() == Errc::timed_out) {
    difference = Difference{"open", fmt::format("expected the peer to close, which it did not within {}",
                                                format_duration(options_.timeout))};
  } else if (live.error().code() != Errc::closed) {
    difference = early_end(live.error());
  }
  co_return difference;
}

/// Finds a message that came before the end and was not expected.
Player::Finding Player::close() {
  std::ignore = co_await peer_.close().within(options_.timeout).as_result();
  const Result<Message> live = co_await peer_.receive().as_result();
  if (live) co_return extra_message(live->bytes());
  if (live.error().code() == Errc::message_too_large) co_return early_end(live.error());
  co_return std::nullopt;
}

}  // namespace yonder::cli::recording
