#pragma once

#include <string>

#include "cli/recording/command.hpp"
#include "cli/recording/transcript.hpp"
#include "yonder/context.hpp"

namespace yonder::cli::recording {

/// Private data as it can be passed on: without the zeros that InfiniBand and RoCE add, if it is too long with
/// them.
Bytes without_padding(Bytes private_data);

/// Carries and records the messages between one client and its connection to the server.
class Relay {
 public:
  /// `options.seed` must be set.
  Relay(Context& context, const TapOptions& options, Writer& writer, std::uint32_t number, Connection client,
        Connection server);

  /// Ends when both connections have, and says how. It throws only if the recording cannot be written.
  Task<std::string> run();

 private:
  Task<> carry(Side from);
  Task<> deliver(Side from, Bytes message, Fate fate);
  Task<> end(Kind kind, Side side, std::string how);
  Task<> close(Side side);
  [[nodiscard]] std::string explain(Side side, const Error& error);
  Connection& peer(Side side) { return side == Side::client ? client_ : server_; }

  Context& context_;
  const TapOptions& options_;
  std::uint32_t number_;
  Connection client_;
  Connection server_;
  Transcript transcript_;
  std::uint64_t messages_ = 0;
  std::string ending_;  ///< Empty while it goes on.
};

}  // namespace yonder::cli::recording
