#pragma once

#include "group/collective.hpp"
#include "group/roster.hpp"

namespace yonder::group {

/// Each throws `invalid_argument`.
Bytes checked_bytes(ConstArray array);
Room checked_room(Array array);
Rank checked_rank(int rank, const Roster& roster);

/// Checks the arguments of a collective, and fills it in. Each call throws `invalid_argument`.
class Arguments {
 public:
  Arguments(Collective& collective, const Roster& roster, Call::Kind kind) noexcept
      : collective_(collective), roster_(roster) {
    collective.call.kind = kind;
  }

  /// Returns whether that is this rank.
  bool root(int rank);
  void input(ConstArray array) { collective_.input.whole = bytes_of(array); }
  void output(Array array) { collective_.output.whole = bytes_of(array); }
  void inputs(const ConstParts& parts) { fill(collective_.input, parts); }
  void outputs(const Parts& parts) { fill(collective_.output, parts); }
  /// It comes after the arrays.
  void reduction(Reduction reduction);

  /// One of these comes last. The input and the output are the same size,
  void finish_whole();
  /// or the input is this rank's part of the output, or the reverse, or both have parts.
  void finish_gathering();
  void finish_scattering();
  void finish_all_to_all();

 private:
  template <class Void>
  using ByteOf = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;

  template <class Void>
  std::span<ByteOf<Void>> bytes_of(BasicArray<Void> array) {
    return {static_cast<ByteOf<Void>*>(array.data), checked_size(array)};
  }
  std::size_t checked_size(ConstArray array);
  template <class Void>
  void fill(Blocks<ByteOf<Void>>& blocks, const BasicParts<Void>& parts);
  template <class Byte>
  void count_parts(const Blocks<Byte>& blocks) noexcept;
  /// The two stand for the same elements, so they may be the same memory.
  void match(Bytes in, Bytes out);
  [[nodiscard]] std::size_t element() const noexcept { return facts_of(collective_.call.type).size; }

  Collective& collective_;
  const Roster& roster_;
  bool typed_ = false;
};

}  // namespace yonder::group
