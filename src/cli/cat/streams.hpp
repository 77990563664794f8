// Standard input and output, used without waiting for whoever is at their other end. Other processes share their
// flags, so O_NONBLOCK is never set on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/descriptor.hpp"

namespace yonder::cli::cat {

class Input {
 public:
  Input();

  /// The bytes read, which are 0 at the end, or nothing if none are ready.
  std::optional<std::size_t> read(std::span<std::byte> into);

  [[nodiscard]] std::uint64_t position() const noexcept { return position_; }
  [[nodiscard]] bool is_terminal() const noexcept { return terminal_; }
  /// Known only of a file.
  [[nodiscard]] std::optional<std::uint64_t> size() const noexcept { return size_; }

 private:
  bool terminal_;
  bool absent_ = false;
  std::optional<std::uint64_t> size_;
  std::uint64_t position_ = 0;
};

class Output {
 public:
  Output();

  /// The bytes that were taken, which may be none.
  std::size_t write(std::span<const std::byte> bytes);
  /// Gives a reader its end of file, and throws what a file system reports only on closing.
  void finish();

  [[nodiscard]] std::uint64_t position() const noexcept { return position_; }
  [[nodiscard]] bool is_terminal() const noexcept { return terminal_; }

 private:
  enum class Kind : std::uint8_t { file, pipe, socket };

  ssize_t try_write(std::span<const std::byte> bytes);
  [[noreturn]] void fail() const;

  Kind kind_ = Kind::file;
  bool terminal_;
  Descriptor reopened_;  ///< A pipe again, with flags of our own.
  std::uint64_t position_ = 0;
};

/// Made first, so that no peer is troubled if one of them cannot be used.
struct Streams {
  Input input;
  Output output;
};

}  // namespace yonder::cli::cat
