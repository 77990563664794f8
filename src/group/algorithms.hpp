#pragma once

#include "group/collective.hpp"
#include "group/exchange.hpp"
#include "group/reducer.hpp"

namespace yonder::group {

/// Carries out collectives, one at a time.
///
/// No rank ends one before it has heard, at first or second hand, that all ranks made the same call. Recursive
/// doubling and the ring do that by themselves, and the others end with a barrier.
class Algorithms {
 public:
  Algorithms(const Roster& roster, Exchange& exchange) noexcept : roster_(roster), exchange_(exchange) {}

  /// Picks the algorithm from what all ranks know. The collective lives until the task ends.
  Task<> run(Collective& collective);

 private:
  [[nodiscard]] Bytes input(Rank rank) const noexcept { return now_->input.of(rank, roster_.size(), element_); }
  [[nodiscard]] Room output(Rank rank) const noexcept { return now_->output.of(rank, roster_.size(), element_); }
  [[nodiscard]] bool is_root() const noexcept { return now_->call.root == roster_.rank(); }
  [[nodiscard]] Reducer reducer() const noexcept { return {now_->call.type, now_->call.reduction, roster_.size()}; }
  [[nodiscard]] bool suits_doubling() const noexcept;
  Task<> run_on_copy();

  // doubling.cpp
  /// Any small collective, as an all-reduce in log2(ranks) rounds.
  Task<> doubling();
  /// Gives this rank's partial result of `count` elements, in `sum` or else in the input.
  const std::byte* pack(const Reducer& reducer, std::byte* sum, std::size_t count) const noexcept;
  void unpack(const Reducer& reducer, std::byte* sum, std::size_t count) const noexcept;
  /// The barrier that ends another algorithm.
  Task<> agree();

  // ring.cpp
  /// all_reduce, reduce_scatter and all_gather.
  Task<> ring();
  /// broadcast and reduce.
  Task<> chain();

  // pairs.cpp
  Task<> all_to_all();
  Task<> gather_or_scatter();
  /// Sends one array to one rank while it receives another from a second. Either may be left out.
  Task<> transfer(Rank to, std::optional<Bytes> out, Rank from, std::optional<Room> in);

  const Roster& roster_;
  Exchange& exchange_;
  Collective* now_ = nullptr;
  std::size_t element_ = 1;
  std::vector<std::byte> scratch_;  ///< At most a piece.
  /// Of input that overlaps the output. They may be lent, so the exchange must end first.
  std::vector<std::vector<std::byte>> copies_;
};

/// Piece `index` of an array, which is empty past its end.
template <class Byte>
std::span<Byte> piece_of(std::span<Byte> array, std::size_t index, std::size_t piece_size) noexcept {
  const std::size_t start = std::min(index * piece_size, array.size());
  return array.subspan(start, std::min(piece_size, array.size() - start));
}

/// Even an empty array is one piece, since that carries the call.
constexpr std::size_t pieces_in(std::size_t size, std::size_t piece_size) noexcept {
  return size == 0 ? 1 : (size - 1) / piece_size + 1;
}

}  // namespace yonder::group
