#include "cli/cat/pipe.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "cli/interrupt.hpp"
#include "cli/status.hpp"

namespace yonder::cli::cat {

Pipe::Pipe(Context& context, Connection peer, Streams& streams)
    : context_(context),
      peer_(std::move(peer)),
      streams_(streams),
      peer_name_(peer_.peer_name()),
      progress_(std::in_place, fmt::format("{} over {}", peer_name_, to_string(peer_.transport())),
                streams.input.size()) {}

void Pipe::run() {
  using namespace std::chrono_literals;
  try {
    carry();
  } catch (const std::exception& error) {
    progress_.reset();
    tell_failure(interrupted() ? "interrupted" : error.what());
    std::ignore = peer_.close().within(2s).result();
    throw;
  }
  // Our own bytes are confirmed. If our last answer is lost, that is the peer's failure to report.
  std::ignore = peer_.close().within(10s).result();
}

void Pipe::carry() {
  receive_next();
  while (!closed_ && !finished()) {
    if (interrupted()) throw failure("interrupted");
    bool worked = context_.poll();
    // If the connection has ended, the messages that are still to be taken say why.
    if (send_error_ && peer_.state() == State::connected && send_error_->scope() == Scope::operation) {
      throw failure(send_error_->what());
    }
    worked = take_arrival() || worked;
    worked = write_output() || worked;
    worked = (wants_input() && send_input()) || worked;
    show_progress();
    if (!worked) wait();
  }
  if (!output_ended_) end_output();
}

void Pipe::receive_next() {
  peer_.receive().then([this](Result<Message> result) { arrival_ = std::move(result); });
}

bool Pipe::take_arrival() {
  if (!arrival_ || (writing_ && !(arrival_->has_value() && overtakes(**arrival_)))) return false;
  Result<Message> arrival = *std::exchange(arrival_, std::nullopt);
  if (!arrival) {
    if (arrival.error().code() != Errc::closed) throw failure(arrival.error().what());
    on_closed();
    closed_ = true;
    return true;
  }
  if (take(*arrival)) {
    if (output_ended_) throw failure("the peer sent data after its end");
    if (streams_.output.is_terminal()) progress_.reset();
    writing_ = std::move(*arrival);
    written_ = 0;
  }
  receive_next();
  return true;
}

bool Pipe::write_output() {
  if (!writing_) return false;
  const std::size_t size = streams_.output.write(writing_->bytes().subspan(written_));
  written_ += size;
  if (written_ < writing_->size()) return size > 0;
  writing_.reset();
  on_written();
  return true;
}

void Pipe::end_output() {
  streams_.output.finish();
  output_ended_ = true;
}

bool Pipe::wants_input() const { return !closed_ && !send_error_ && has_room(); }

std::optional<std::size_t> Pipe::read_input(std::span<std::byte> into) {
  std::optional<std::size_t> size = streams_.input.read(into);
  if (streams_.input.is_terminal()) {
    if (size) progress_.reset();
    // Somebody who is only receiving should not have to type Ctrl-D.
    const bool receiving = streams_.output.position() > 0 || !streams_.output.is_terminal();
    if (!size && output_ended_ && receiving) size = 0;
  }
  input_ended_ = size == 0U;
  return size;
}

void Pipe::start(Operation<> send) {
  send.then([this](const Result<>& result) {
    --sends_under_way_;
    if (!result && !send_error_) send_error_ = result.error();
  });
  ++sends_under_way_;
}

std::runtime_error Pipe::failure(std::string_view cause) const {
  const bool named = cause.find(peer_name_) != std::string_view::npos;
  return std::runtime_error(fmt::format("{}{} (read {} bytes, wrote {})", named ? "" : peer_name_ + ": ", cause,
                                        streams_.input.position(), streams_.output.position()));
}

void Pipe::show_progress() {
  if (progress_) progress_->update(streams_.input.position() + streams_.output.position());
}

void Pipe::wait() {
  std::array<pollfd, 3> watched{{{context_.descriptor(), POLLIN, 0},
                                 {wants_input() && !input_ended_ ? STDIN_FILENO : -1, POLLIN, 0},
                                 {writing_ ? STDOUT_FILENO : -1, POLLOUT, 0}}};
  const int timeout = progress_ && progress_->is_shown() ? static_cast<int>(Progress::interval.count()) : -1;
  if (poll(watched.data(), watched.size(), timeout) < 0 && errno != EINTR) throw_errno("cannot wait");
}

}  // namespace yonder::cli::cat
