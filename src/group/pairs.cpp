// The collectives in which each part goes straight from the rank that has it to the one that wants it.
#include "group/algorithms.hpp"

namespace yonder::group {

Task<> Algorithms::transfer(Rank to, std::optional<Bytes> out, Rank from, std::optional<Room> in) {
  const std::size_t piece_size = exchange_.piece_size;
  const std::size_t sends = out ? pieces_in(out->size(), piece_size) : 0;
  const std::size_t receives = in ? pieces_in(in->size(), piece_size) : 0;
  Call call = now_->call;
  for (std::size_t sent = 0, received = 0; sent < sends || received < receives;) {
    const bool sending = sent < sends && (received == receives || sent < received + Exchange::window);
    call.count = (sending ? out->size() : in->size()) / element_;
    exchange_.set_call(call);
    if (sending) {
      co_await exchange_.lend(to, piece_of(*out, sent++, piece_size));
    } else {
      co_await exchange_.get(from, piece_of(*in, received++, piece_size));
    }
  }
}

Task<> Algorithms::all_to_all() {
  const Rank rank = roster_.rank();
  const Rank ranks = roster_.size();
  for (Rank shift = 1; shift < ranks; ++shift) exchange_.open((rank + shift) % ranks);
  // Small parts all go first, so that their latencies overlap.
  for (Rank shift = 1; shift < ranks; ++shift) {
    const Rank to = (rank + shift) % ranks;
    if (input(to).size() <= Exchange::always_small) co_await transfer(to, input(to), rank, std::nullopt);
  }
  copy(output(rank).data(), input(rank));
  for (Rank shift = 1; shift < ranks; ++shift) {
    const Rank to = (rank + shift) % ranks;
    const Rank from = (rank + ranks - shift) % ranks;
    std::optional<Bytes> out;
    if (input(to).size() > Exchange::always_small) out = input(to);
    co_await transfer(to, out, from, output(from));
  }
  co_await agree();
}

Task<> Algorithms::gather_or_scatter() {
  const bool gathers = now_->call.kind == Call::Kind::gather;
  const Rank root = now_->call.root;
  for (Rank peer = 0; is_root() && peer < roster_.size(); ++peer) {
    if (peer != root) exchange_.open(peer);
  }
  for (Rank peer = 0; peer < roster_.size(); ++peer) {
    if (!is_root() && peer != root) continue;
    const Bytes out = !gathers && is_root() ? input(peer) : now_->input.whole;
    const Room in = gathers && is_root() ? output(peer) : now_->output.whole;
    if (peer == roster_.rank()) {
      copy(in.data(), out);
    } else if (gathers == is_root()) {
      co_await transfer(peer, std::nullopt, peer, in);
    } else {
      co_await transfer(peer, out, peer, std::nullopt);
    }
  }
  co_await agree();
}

}  // namespace yonder::group
