// The protocol between two `yonder cat`, in managed mode. A message with bytes in it is data, and an empty one says
// that the next is a word. docs/cat.md describes them.
#pragma once

#include "cli/cat/pipe.hpp"

namespace yonder::cli::cat {

class ManagedPipe final : public Pipe {
 public:
  using Pipe::Pipe;

  static ConnectionOptions connection_options();

 private:
  enum class Word : std::uint8_t { end = 1, written = 2, failed = 3 };

  [[nodiscard]] bool has_room() const override;
  bool send_input() override;
  bool take(Bytes message) override;
  void on_closed() override;
  [[nodiscard]] bool finished() const override { return confirmed_ && output_ended(); }
  void tell_failure(std::string_view cause) override;

  void say(Word word, std::uint64_t count, std::string_view text = {});
  void take_word(Bytes message);

  Buffer block_;
  bool word_is_next_ = false;
  bool confirmed_ = false;
};

}  // namespace yonder::cli::cat
