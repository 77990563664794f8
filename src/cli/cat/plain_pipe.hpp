// The protocol of mooshika's rcat. A block of input is one Send, the receiver answers with a Send of one zero byte
// once it has written the block out, and only then may the next block follow.
#pragma once

#include "cli/cat/pipe.hpp"

namespace yonder::cli::cat {

class PlainPipe final : public Pipe {
 public:
  static constexpr std::size_t default_block_size = 1 << 20;

  /// rcat ends by closing, which cuts off the other direction. With `marks_end`, which needs yonder at both ends,
  /// an empty block ends each direction by itself.
  PlainPipe(Context& context, Connection peer, Streams& streams, std::size_t block_size, bool marks_end);

  static ConnectionOptions connection_options(std::size_t block_size);

 private:
  [[nodiscard]] bool has_room() const override;
  bool send_input() override;
  [[nodiscard]] bool overtakes(Bytes message) const override;
  bool take(Bytes message) override;
  void on_written() override;
  void on_closed() override;
  [[nodiscard]] bool finished() const override;

  void send_block(std::size_t size);
  [[nodiscard]] bool all_sent() const;

  std::size_t block_size_;
  bool marks_end_;
  Buffer held_;  ///< Input that has been read and not yet answered. It has room for two bytes beyond a block.
  std::size_t held_size_ = 0;
  std::optional<std::size_t> unanswered_;  ///< The size of that block.
  bool end_sent_ = false;
};

}  // namespace yonder::cli::cat
