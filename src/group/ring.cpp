// The algorithms for large arrays, in which each rank sends only to the next and moves the fewest bytes possible.
#include "group/algorithms.hpp"

namespace yonder::group {

using Kind = Call::Kind;

// In step s, a rank handles the block of the rank that is s + 1 places before it. It starts its predecessor's block
// in step 0, adds to the others as they pass, and completes its own in step n - 1: a reduce-scatter. From there to
// step 2n - 2 the completed blocks go round: an all-gather. The blocks go in pieces, a window of them at a time.
Task<> Algorithms::ring() {
  const Kind kind = now_->call.kind;
  const bool reduces = now_->call.reduces();
  const Reducer how = reduces ? reducer() : Reducer(now_->call.type, Reduction::sum, 1);
  const Rank own_step = roster_.size() - 1;
  const Rank first = reduces ? 0 : own_step;
  const Rank last = kind == Kind::reduce_scatter ? own_step : 2 * own_step;
  const Rank previous = roster_.before(1);
  const Rank next = roster_.next();
  // Partial results travel only between a second and a third rank.
  const std::size_t partial = reduces && roster_.size() > 2 ? how.partial() : element_;
  const std::size_t piece_size = exchange_.piece_size / partial * element_;
  exchange_.open(previous);
  exchange_.open(next);

  const auto source = [&](Rank step) { return reduces ? input(roster_.before(step + 1)) : now_->input.whole; };
  const auto target = [&](Rank step) {
    return kind == Kind::reduce_scatter ? now_->output.whole : output(roster_.before(step + 1));
  };
  const Bytes started = source(first);
  const std::size_t pieces_started = pieces_in(started.size(), piece_size);
  std::size_t most_pieces = pieces_started;
  for (Rank step = first + 1; step <= last; ++step)
    most_pieces =
        std::max(most_pieces, pieces_in(step < own_step ? source(step).size() : target(step).size(), piece_size));

  // Each round is a window's way round the ring, and starts the next window as it ends. So the first has only that.
  for (std::size_t end = 0; end < most_pieces + Exchange::window; end += Exchange::window) {
    for (Rank step = end == 0 ? last : first + 1; step <= last; ++step) {
      const Bytes from = step <= own_step ? source(step) : Bytes();
      const Room to = step >= own_step ? target(step) : Room();
      const std::size_t pieces = pieces_in(std::max(from.size(), to.size()), piece_size);
      for (std::size_t coming = end; coming < end + Exchange::window; ++coming) {
        if (const std::size_t index = coming - Exchange::window; end > 0 && index < pieces) {
          const Bytes own = piece_of(from, index, piece_size);
          const Room result = piece_of(to, index, piece_size);
          const std::size_t count = std::max(own.size(), result.size()) / element_;
          const std::byte* incoming =
              co_await exchange_.take(previous, count * (step > 1 && step <= own_step ? partial : element_));
          if (step < own_step) {
            std::byte* sum = co_await exchange_.reserve(next, count * partial);
            how.pass(sum, incoming, own.data(), count, step == 1, false);
            co_await exchange_.commit(next, count * partial);
          } else if (step == own_step) {
            how.pass(result.data(), incoming, own.data(), count, step == 1, true);
          } else {
            copy(result.data(), {incoming, result.size()});
          }
          co_await exchange_.release(previous);
          if (step >= own_step && step < last) co_await exchange_.lend(next, result);
        }
        if (step < last || coming >= pieces_started) continue;
        const Bytes fresh = piece_of(started, coming, piece_size);
        co_await exchange_.lend(next, fresh);
        if (!reduces) copy(piece_of(target(own_step), coming, piece_size).data(), fresh);
      }
    }
  }
}

// The ring, cut open behind the root for a reduce, and before it for a broadcast.
Task<> Algorithms::chain() {
  const bool reduces = now_->call.reduces();
  const Reducer how = reduces ? reducer() : Reducer(now_->call.type, Reduction::sum, 1);
  const Rank ranks = roster_.size();
  const Rank head = roster_.position_of(now_->call.root) + (reduces ? 1 : 0);
  const Rank place = (roster_.position_of(roster_.rank()) + ranks - head) % ranks;
  const bool is_last = place == ranks - 1;
  const Rank previous = roster_.before(1);
  const Rank next = roster_.next();
  const std::size_t partial = reduces && ranks > 2 ? how.partial() : element_;
  const std::size_t piece_size = exchange_.piece_size / partial * element_;
  const Room data = now_->output.whole;
  if (!is_last) exchange_.open(next);

  for (std::size_t index = 0; index < pieces_in(data.size(), piece_size); ++index) {
    const Room piece = piece_of(data, index, piece_size);
    const std::size_t count = piece.size() / element_;
    if (place == 0 || !reduces) {
      if (place > 0) co_await exchange_.get(previous, piece);
      if (!is_last) co_await exchange_.lend(next, piece);
      continue;
    }
    const std::byte* incoming = co_await exchange_.take(previous, count * (place == 1 ? element_ : partial));
    std::byte* sum = piece.data();
    if (!is_last) sum = co_await exchange_.reserve(next, count * partial);
    how.pass(sum, incoming, piece.data(), count, place == 1, is_last);
    if (!is_last) co_await exchange_.commit(next, count * partial);
    co_await exchange_.release(previous);
  }
  co_await agree();
}

}  // namespace yonder::group
