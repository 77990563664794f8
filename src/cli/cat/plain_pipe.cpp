#include "cli/cat/plain_pipe.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace yonder::cli::cat {
namespace {

constexpr std::array<std::byte, 1> answer{};

bool looks_like_answer(std::span<const std::byte> bytes) { return std::ranges::equal(bytes, answer); }

}  // namespace

PlainPipe::PlainPipe(Context& context, Connection peer, Streams& streams, std::size_t block_size, bool marks_end)
    : Pipe(context, std::move(peer), streams),
      block_size_(block_size),
      marks_end_(marks_end),
      held_(context.allocate(block_size + 2)) {}

ConnectionOptions PlainPipe::connection_options(std::size_t block_size) {
  // At most a block and an answer are on their way.
  return {.mode = Mode::plain,
          .send_depth = 16,
          .receive_depth = 2,
          .receive_size = static_cast<std::uint32_t>(std::max(block_size, default_block_size))};
}

bool PlainPipe::all_sent() const { return input_ended() && held_size_ == 0 && (end_sent_ || !marks_end_); }

bool PlainPipe::has_room() const { return !unanswered_ && !all_sent(); }

/// A block of one zero byte would be taken for an answer. So such a byte waits for the next, and a block is cut so
/// that it never leaves one byte behind.
bool PlainPipe::send_input() {
  const auto size = input_ended() ? std::nullopt : read_input(held_.bytes().subspan(held_size_));
  held_size_ += size.value_or(0);
  if (looks_like_answer(held_.bytes().first(held_size_))) {
    if (input_ended()) throw failure("the input ends with a lone zero byte, which rcat's protocol cannot carry");
  } else if (held_size_ > 0) {
    send_block(held_size_ <= block_size_ ? held_size_ : held_size_ - 2);
  } else if (input_ended() && marks_end_) {
    end_sent_ = true;
    send_block(0);
  }
  return size || unanswered_;
}

void PlainPipe::send_block(std::size_t size) {
  unanswered_ = size;
  start(peer_.send(held_.slice(0, size)));
}

/// With no block unanswered, a zero byte can only be data, from an rcat that read just that.
bool PlainPipe::overtakes(Bytes message) const { return unanswered_ && looks_like_answer(message); }

bool PlainPipe::take(Bytes message) {
  if (overtakes(message)) {
    held_size_ -= *unanswered_;
    std::memmove(held_.data(), held_.data() + *unanswered_, held_size_);
    unanswered_.reset();
    return false;
  }
  if (!message.empty()) return true;
  if (marks_end_) end_output();
  on_written();
  return false;
}

void PlainPipe::on_written() { start(peer_.send(answer)); }

void PlainPipe::on_closed() {
  if (marks_end_) throw failure("the peer closed the connection before the end");
  if (held_size_ > 0 || (!input_ended() && read_input(held_.bytes()) > 0U)) {
    throw failure("the peer closed the connection before it had confirmed all of the input");
  }
}

/// Towards rcat, an end with no input is there to receive, so it leaves the closing to the peer.
bool PlainPipe::finished() const {
  if (unanswered_ || !all_sent() || writing()) return false;
  return marks_end_ ? output_ended() : streams_.input.position() > 0;
}

}  // namespace yonder::cli::cat
