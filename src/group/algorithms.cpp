#include "group/algorithms.hpp"

namespace yonder::group {

using Kind = Call::Kind;

Task<> Algorithms::run(Collective& collective) {
  now_ = &collective;
  element_ = facts_of(collective.call.type).size;
  exchange_.set_call(collective.call);
  if (collective.overlaps) return run_on_copy();
  const Kind kind = collective.call.kind;
  if (kind == Kind::gather || kind == Kind::scatter) return gather_or_scatter();
  // Alone, a rank has only its own part to copy.
  if (kind == Kind::all_to_all || roster_.size() == 1) return all_to_all();
  if (suits_doubling()) return doubling();
  return kind == Kind::broadcast || kind == Kind::reduce ? chain() : ring();
}

/// Each of its rounds moves the whole array, where a ring moves a part in each of many more steps. So it wins for
/// as long as a step's latency outweighs the bytes, which is longer across a network.
bool Algorithms::suits_doubling() const noexcept {
  const Call& call = now_->call;
  const std::size_t size =
      call.count * (call.type == DataType::float16 || call.type == DataType::bfloat16 ? 4 : element_);
  if (call.kind == Kind::all_reduce && roster_.size() == 2) return size <= exchange_.piece_size;
  if (roster_.on_one_host()) return size <= Exchange::always_small * std::min<Rank>(roster_.size() - 1, 32);
  return size <= std::min<std::size_t>((8 << 10) * (roster_.size() - 1), 128 << 10);
}

Task<> Algorithms::run_on_copy() {
  Collective& collective = *now_;
  const auto replace = [&](Bytes& bytes) { bytes = copies_.emplace_back(bytes.begin(), bytes.end()); };
  if (collective.input.each.empty()) replace(collective.input.whole);
  for (Bytes& part : collective.input.each) replace(part);
  collective.overlaps = false;
  co_await run(collective);
  co_await exchange_.drain();
  copies_.clear();
}

}  // namespace yonder::group
