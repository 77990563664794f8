// Recursive doubling. In round k a rank swaps its partial result with the one whose position differs in bit k, and
// both combine the two in the same order, so all get the same bits.
//
// A collective that only moves data is a bitwise "or", to which each rank gives its own bytes and zeros elsewhere.
#include <bit>

#include "group/algorithms.hpp"

namespace yonder::group {

using Kind = Call::Kind;

Task<> Algorithms::doubling() {
  const Call& call = now_->call;
  const Reducer how = call.reduces() ? reducer() : Reducer(DataType::uint8, Reduction::bit_or, 1);
  const std::size_t count = call.reduces() ? call.count : call.count * element_;
  const std::size_t size = count * how.partial();
  const bool in_output = call.kind == Kind::all_reduce && !how.widens();
  if (!in_output && scratch_.size() < size) scratch_.resize(size);
  std::byte* const sum = in_output ? now_->output.whole.data() : scratch_.data();
  const std::byte* own = size == 0 ? sum : pack(how, sum, count);

  // Beyond a power of two, the first ranks form pairs, and the second of each stands for both.
  const Rank position = roster_.position_of(roster_.rank());
  const Rank players = std::bit_floor(roster_.size());
  const Rank pairs = roster_.size() - players;
  const bool paired = position < 2 * pairs;
  const Rank player = paired ? position / 2 : position - pairs;
  if (paired && position % 2 == 0) {
    co_await exchange_.put(roster_.next(), {own, size});
    co_await exchange_.get(roster_.next(), {sum, size});
  } else {
    // Round 0 is the pair's.
    for (Rank bit = paired ? 0 : 1; bit < players; bit = std::max<Rank>(2 * bit, 1)) {
      const Rank other = player ^ bit;
      const Rank peer = roster_.at(bit == 0 ? position - 1 : other < pairs ? 2 * other + 1 : other + pairs);
      if (bit != 0) co_await exchange_.put(peer, {own, size});
      const std::byte* theirs = co_await exchange_.take(peer, size);
      other > player ? how.combine(sum, own, theirs, count) : how.combine(sum, theirs, own, count);
      own = sum;
      if (exchange_.must_release()) co_await exchange_.release(peer);
    }
    if (paired) co_await exchange_.put(roster_.before(1), {sum, size});
  }
  if (size > 0) unpack(how, sum, count);
}

const std::byte* Algorithms::pack(const Reducer& reducer, std::byte* sum, std::size_t count) const noexcept {
  const Kind kind = now_->call.kind;
  const Bytes whole = now_->input.whole;
  if (now_->call.reduces()) {
    if (now_->input.each.empty() && !reducer.widens()) return whole.data();
    if (now_->input.each.empty()) reducer.start(sum, whole.data(), count);
    std::byte* next = sum;
    for (const Bytes part : now_->input.each) {
      reducer.start(next, part.data(), part.size() / element_);
      next += part.size() / element_ * reducer.partial();
    }
    return sum;
  }
  if (kind == Kind::broadcast && is_root()) return whole.data();
  std::memset(sum, 0, count);
  if (kind == Kind::broadcast) return sum;
  std::size_t offset = 0;
  for (Rank rank = 0; rank < roster_.rank(); ++rank) offset += output(rank).size();
  copy(sum + offset, whole);
  return sum;
}

void Algorithms::unpack(const Reducer& reducer, std::byte* sum, std::size_t count) const noexcept {
  const Kind kind = now_->call.kind;
  const Room whole = now_->output.whole;
  if (kind == Kind::reduce_scatter) {
    for (Rank rank = 0; rank < roster_.rank(); ++rank) sum += input(rank).size() / element_ * reducer.partial();
    reducer.finish(whole.data(), sum, whole.size() / element_);
  } else if (kind == Kind::all_gather || kind == Kind::split) {
    for (Rank rank = 0; rank < roster_.size(); ++rank) {
      const Room part = output(rank);
      copy(part.data(), {std::exchange(sum, sum + part.size()), part.size()});
    }
  } else if (kind == Kind::all_reduce || is_root() == (kind == Kind::reduce)) {
    reducer.finish(whole.data(), sum, count);
  }
}

Task<> Algorithms::agree() {
  exchange_.set_call(now_->call);
  // The pieces still carry the call, but have no data.
  now_->call.count = 0;
  return doubling();
}

}  // namespace yonder::group
