#include "cli/cat/managed_pipe.hpp"

#include <fmt/core.h>

#include <vector>

#include "base/bytes.hpp"

namespace yonder::cli::cat {
namespace {

/// A block stays in the cache between the copy that brings it and the one that takes it away. All that is held
/// fits under the usual 8 MiB limit on locked memory.
constexpr std::size_t managed_block_size = 256 << 10;
constexpr std::size_t blocks_under_way = 8;
constexpr std::size_t blocks_fetched_ahead = 16;  // Enough for 600 Mbit/s with a round trip of 50 ms.

constexpr std::size_t word_size = 9;
constexpr std::size_t longest_cause = 512;

}  // namespace

ConnectionOptions ManagedPipe::connection_options() {
  return {.max_message_size = 1 << 20, .max_held_bytes = blocks_fetched_ahead * managed_block_size};
}

bool ManagedPipe::has_room() const { return !input_ended() && sends_under_way() < blocks_under_way; }

bool ManagedPipe::send_input() {
  if (block_.empty()) block_ = context_.allocate(managed_block_size);
  const std::optional<std::size_t> size = read_input(block_.bytes());
  if (!size) return false;
  if (*size == 0) {
    say(Word::end, streams_.input.position());
  } else {
    start(peer_.send(std::exchange(block_, {}).slice(0, *size)));
  }
  return true;
}

void ManagedPipe::say(Word word, std::uint64_t count, std::string_view text) {
  std::vector<std::byte> message{static_cast<std::byte>(word)};
  append_big_endian(message, count, 8);
  for (const char letter : text.substr(0, longest_cause)) message.push_back(static_cast<std::byte>(letter));
  start(peer_.send(Bytes{}));
  start(peer_.send(message));
}

bool ManagedPipe::take(Bytes message) {
  if (std::exchange(word_is_next_, false)) {
    take_word(message);
    return false;
  }
  word_is_next_ = message.empty();
  return !message.empty();
}

void ManagedPipe::take_word(Bytes message) {
  if (message.size() >= word_size) {
    const auto word = static_cast<Word>(take_big_endian(message, 1));
    const std::uint64_t count = take_big_endian(message, 8);
    if (word == Word::failed) {
      const std::string_view cause(reinterpret_cast<const char*>(message.data()), message.size());
      throw failure(fmt::format("the peer failed: {}", cause.substr(0, longest_cause)));
    }
    if (word == Word::end && !output_ended() && count == streams_.output.position()) {
      end_output();
      return say(Word::written, count);
    }
    if (word == Word::written && input_ended() && count == streams_.input.position()) {
      confirmed_ = true;
      return;
    }
  }
  throw failure("the peer broke cat's protocol: a malformed word, or a wrong count of bytes");
}

void ManagedPipe::on_closed() { throw failure("the peer closed the connection before the end"); }

void ManagedPipe::tell_failure(std::string_view cause) { say(Word::failed, streams_.output.position(), cause); }

}  // namespace yonder::cli::cat
