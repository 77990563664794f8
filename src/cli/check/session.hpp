#pragma once

#include <deque>

#include "cli/check/command.hpp"
#include "cli/check/protocol.hpp"

namespace yonder::cli::check {

/// The client's side of one check: a connection, and a copy of what the server's memory should hold.
class Session {
  // First, so that it outlives what has adopted it.
  std::deque<std::vector<std::byte>> own_memory_;

 public:
  Session(Context& loop, std::string address, const Options& options)
      : context(loop), address_(std::move(address)), options_(options) {}

  /// Makes `peer` a new connection.
  Task<> connect();
  Operation<> ask(Request::Kind kind, std::size_t number = 0);
  /// Has the server open this many bytes, and sets `remote` and `server`.
  Task<> open(Request::Kind kind, std::size_t size);

  /// Memory with a pattern that no earlier buffer had.
  Buffer buffer(std::size_t size, bool adopted = false);
  /// What the opened range should hold. A check changes it as it changes the server's memory.
  [[nodiscard]] std::span<std::byte> expected() noexcept {
    return std::span(expected_).subspan(margin, remote.size());
  }
  /// Throws unless the server's CPU finds that, and nothing changed around it.
  Task<> verify();

  Context& context;
  Connection peer;
  Remote remote;
  Capabilities server;

 private:
  std::string address_;
  const Options& options_;
  std::vector<std::byte> expected_;
  std::uint64_t pattern_ = first_pattern;
};

}  // namespace yonder::cli::check
