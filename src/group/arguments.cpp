#include "group/arguments.hpp"

#include <limits>

#include "base/errors.hpp"
#include "group/reducer.hpp"

namespace yonder::group {
namespace {

template <class Byte>
std::span<const std::span<Byte>> arrays_in(const Blocks<Byte>& blocks) noexcept {
  return blocks.each.empty() ? std::span(&blocks.whole, 1) : std::span(blocks.each);
}

bool overlap(Bytes one, Bytes other) noexcept {
  return !one.empty() && !other.empty() && address_of(one.data()) < address_of(other.data()) + other.size() &&
         address_of(other.data()) < address_of(one.data()) + one.size();
}

}  // namespace

Bytes checked_bytes(ConstArray array) {
  if (static_cast<std::size_t>(array.type) >= types.size())
    throw Error(Errc::invalid_argument, "that is no data type");
  const TypeFacts& type = facts_of(array.type);
  if (array.count > (std::size_t{1} << 48) || (array.data == nullptr && array.count > 0)) {
    throw make_error(Errc::invalid_argument, "there cannot be {} {} at address {}", array.count, type.name,
                     array.data);
  }
  return {static_cast<const std::byte*>(array.data), array.count * type.size};
}

Room checked_room(Array array) { return {static_cast<std::byte*>(array.data), checked_bytes(array).size()}; }

Rank checked_rank(int rank, const Roster& roster) {
  if (static_cast<Rank>(rank) < roster.size()) return static_cast<Rank>(rank);
  throw make_error(Errc::invalid_argument, "the group has the ranks 0 to {}, not {}", roster.size() - 1, rank);
}

bool Arguments::root(int rank) { return (collective_.call.root = checked_rank(rank, roster_)) == roster_.rank(); }

std::size_t Arguments::checked_size(ConstArray array) {
  const std::size_t size = checked_bytes(array).size();
  Call& call = collective_.call;
  const TypeFacts& type = facts_of(array.type);
  if (std::exchange(typed_, true) && array.type != call.type) {
    throw make_error(Errc::invalid_argument, "all arrays must have one type, but there are {} and {}",
                     facts_of(call.type).name, type.name);
  }
  call.type = array.type;
  if (call.reduces() && size > 0 && (address_of(array.data) & (type.alignment - 1U)) != 0)
    throw make_error(Errc::invalid_argument, "an array of {} must be aligned to {} bytes", type.name,
                     type.alignment);
  return size;
}

template <class Void>
void Arguments::fill(Blocks<ByteOf<Void>>& blocks, const BasicParts<Void>& parts) {
  const std::size_t listed = std::max(parts.each.size(), parts.counts.size());
  if (listed != 0 && listed != roster_.size())
    throw make_error(Errc::invalid_argument, "there are {} parts for {} ranks", listed, roster_.size());
  blocks.each.reserve(listed);
  for (const BasicArray<Void>& part : parts.each) blocks.each.push_back(bytes_of(part));
  if (!parts.each.empty()) return;
  std::span<ByteOf<Void>> rest = bytes_of(parts.whole);
  if (listed == 0 && parts.whole.count % roster_.size() != 0) {
    throw make_error(Errc::invalid_argument, "{} elements do not make {} equal parts; give the parts' sizes",
                     parts.whole.count, roster_.size());
  }
  if (listed == 0) blocks.whole = std::exchange(rest, {});
  for (const std::size_t count : parts.counts) {
    if (count > rest.size() / element()) break;
    blocks.each.push_back(rest.first(count * element()));
    rest = rest.subspan(count * element());
  }
  if (blocks.each.size() != listed || !rest.empty())
    throw make_error(Errc::invalid_argument, "the parts' sizes do not add up to the array's {}", parts.whole.count);
}

template void Arguments::fill(Blocks<std::byte>&, const Parts&);
template void Arguments::fill(Blocks<const std::byte>&, const ConstParts&);

void Arguments::reduction(Reduction reduction) {
  Call& call = collective_.call;
  if (static_cast<std::size_t>(reduction) >= reduction_names.size())
    throw Error(Errc::invalid_argument, "that is no reduction");
  if (!Reducer(call.type, reduction, 1).exists())
    throw make_error(Errc::invalid_argument, "{} has no {}", facts_of(call.type).name, name_of(reduction));
  call.reduction = reduction;
}

template <class Byte>
void Arguments::count_parts(const Blocks<Byte>& blocks) noexcept {
  Call& call = collective_.call;
  if (call.pairwise()) return;
  std::uint64_t hash = 0;
  bool equal = true;
  for (const Bytes part : arrays_in(blocks)) {
    call.count += part.size() / element();
    equal = equal && part.size() == arrays_in(blocks).front().size();
    hash = ((hash ^ hash >> 29) + part.size() + 1) * 0x9e37'79b9'7f4a'7c15;
  }
  if (!equal) call.parts = std::max<std::uint32_t>(static_cast<std::uint32_t>(hash >> 32), 1);
}

void Arguments::match(Bytes in, Bytes out) {
  if (in.size() != out.size()) {
    throw make_error(Errc::invalid_argument, "this rank gives {} elements, but has room for {} of its own",
                     in.size() / element(), out.size() / element());
  }
  const bool in_place = in.data() == out.data() && collective_.call.kind != Call::Kind::all_to_all;
  // An array that holds the other one as this rank's part overlaps with it there, and nowhere else.
  const auto holds = [&](Bytes array) { return in_place && overlap(array, in); };
  const auto is_own = [&](const auto& blocks, const auto& array) {
    return blocks.each.empty() || &array == &blocks.each[roster_.rank()];
  };
  for (const auto& from : arrays_in(collective_.input)) {
    for (const auto& to : arrays_in(collective_.output)) {
      const bool harmless =
          holds(from) && holds(to) && is_own(collective_.input, from) && is_own(collective_.output, to);
      if (overlap(from, to) && !harmless) collective_.overlaps = true;
    }
  }
}

void Arguments::finish_whole() {
  const Bytes in = collective_.input.whole;
  const Bytes out = collective_.output.whole;
  if (in.size() != out.size()) {
    throw make_error(Errc::invalid_argument, "the input has {} elements, but the output {}", in.size() / element(),
                     out.size() / element());
  }
  collective_.call.count = in.size() / element();
  collective_.overlaps = in.data() != out.data() && overlap(in, out);
}

void Arguments::finish_gathering() {
  match(collective_.input.whole, collective_.output.of(roster_.rank(), roster_.size(), element()));
  count_parts(collective_.output);
}

void Arguments::finish_scattering() {
  match(collective_.input.of(roster_.rank(), roster_.size(), element()), collective_.output.whole);
  count_parts(collective_.input);
}

void Arguments::finish_all_to_all() {
  match(collective_.input.of(roster_.rank(), roster_.size(), element()),
        collective_.output.of(roster_.rank(), roster_.size(), element()));
}

}  // namespace yonder::group
