#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cli/cat/streams.hpp"
#include "cli/progress.hpp"
#include "yonder/context.hpp"

namespace yonder::cli::cat {

/// Carries standard input to a peer and the peer's bytes to standard output. One thread does both, and neither
/// direction waits for the other. A subclass is a protocol.
class Pipe {
 public:
  Pipe(Context& context, Connection peer, Streams& streams);
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  virtual ~Pipe() = default;

  /// Returns once the peer has written out all of the input, and throws otherwise. The context must not run after
  /// the pipe is gone.
  void run();

 protected:
  using Bytes = std::span<const std::byte>;

  /// Whether the protocol allows more input to be sent now.
  [[nodiscard]] virtual bool has_room() const = 0;
  /// Sends what `read_input` gives. Returns whether it got anywhere.
  virtual bool send_input() = 0;
  /// Whether `message` may be taken while earlier bytes still wait to be written out.
  [[nodiscard]] virtual bool overtakes(Bytes /*message*/) const { return false; }
  /// Returns whether `message` is data, to be written out.
  virtual bool take(Bytes message) = 0;
  virtual void on_written() {}
  /// Returns if the peer was free to close the connection now, and throws otherwise.
  virtual void on_closed() = 0;
  [[nodiscard]] virtual bool finished() const = 0;
  virtual void tell_failure(std::string_view /*cause*/) {}

  /// As `Input::read`. It must not be called again after it has given 0.
  std::optional<std::size_t> read_input(std::span<std::byte> into);
  /// The peer's last byte has been written out.
  void end_output();
  /// Starts a send.
  void start(Operation<> send);
  /// An error that names the peer, and says how far each direction has come.
  [[nodiscard]] std::runtime_error failure(std::string_view cause) const;

  [[nodiscard]] bool input_ended() const noexcept { return input_ended_; }
  [[nodiscard]] bool output_ended() const noexcept { return output_ended_; }
  [[nodiscard]] bool writing() const noexcept { return writing_.has_value(); }
  [[nodiscard]] std::size_t sends_under_way() const noexcept { return sends_under_way_; }

  Context& context_;
  Connection peer_;
  Streams& streams_;

 private:
  void carry();
  void receive_next();
  bool take_arrival();
  bool write_output();
  [[nodiscard]] bool wants_input() const;
  void show_progress();
  void wait();

  std::string peer_name_;
  std::optional<Progress> progress_;
  std::optional<Result<Message>> arrival_;
  std::optional<Message> writing_;
  std::size_t written_ = 0;  ///< Of `writing_`.
  std::size_t sends_under_way_ = 0;
  std::optional<Error> send_error_;
  bool input_ended_ = false;
  bool output_ended_ = false;
  bool closed_ = false;
};

}  // namespace yonder::cli::cat
