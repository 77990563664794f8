#include "cli/cluster/ledger.hpp"

#include <endian.h>

#include <cstring>

#include "cli/bench/pattern.hpp"

namespace yonder::cli::cluster {
namespace {

/// The run, the number, the time, and then the source above a checksum.
using StampWords = std::array<std::uint64_t, 4>;

StampWords words_of(const Stamp& stamp) noexcept {
  StampWords words{stamp.run, stamp.number, static_cast<std::uint64_t>(stamp.sent.count()),
                   std::uint64_t{stamp.source} << 32};
  std::uint64_t sum = 1;
  for (const std::uint64_t word : words) sum = (sum ^ (sum >> 29) ^ word) * 0x9e3779b97f4a7c15;
  words[3] |= sum >> 32;
  return words;
}

std::optional<Stamp> read_stamp(std::span<const std::byte> message) noexcept {
  if (message.size() < Stamp::size) return {};
  StampWords words;
  std::memcpy(words.data(), message.data(), Stamp::size);
  for (std::uint64_t& word : words) word = be64toh(word);
  const Stamp stamp{words[0], words[1], Time(static_cast<Time::rep>(words[2])), static_cast<Rank>(words[3] >> 32)};
  return words_of(stamp) == words ? std::optional(stamp) : std::nullopt;
}

}  // namespace

void Stamp::write(std::span<std::byte, size> head) const noexcept {
  StampWords words = words_of(*this);
  for (std::uint64_t& word : words) word = htobe64(word);
  std::memcpy(head.data(), words.data(), size);
}

std::vector<std::byte> Stamp::bodies(std::uint32_t message_size) {
  std::vector<std::byte> pattern(std::size_t{message_size} + body_offsets);
  bench::fill_pattern(pattern, 0);
  return pattern;
}

bool Account::note_number(std::uint64_t number) noexcept {
  if (number >= next) {
    seen <<= std::min<std::uint64_t>(number - next, seen.size()) + 1;
    next = number + 1;
  }
  const std::uint64_t age = next - 1 - number;
  if (age >= seen.size()) return true;
  if (seen[age]) return false;
  seen[age] = true;
  return true;
}

Ledger::Ledger(const Plan& plan, Rank rank, std::uint64_t run)
    : plan_(plan), rank_(rank), run_(run), bodies_(Stamp::bodies(plan.size)), accounts_(plan.ranks) {}

void Ledger::add(std::span<const std::byte> message, std::optional<Rank> source, Time now) noexcept {
  const std::optional<Stamp> stamp = read_stamp(message);
  // Another test may use the same multicast group.
  if (stamp && !source && stamp->run != run_) return;
  const bool readable = stamp && stamp->run == run_ && stamp->source < plan_.ranks &&
                        plan_.sends(stamp->source, rank_) && stamp->source == source.value_or(stamp->source);
  if (!readable) {
    ++(source ? accounts_[*source].damaged : unreadable_);
    return;
  }
  Account& account = accounts_[stamp->source];
  const bool in_order = stamp->number >= account.next;
  if (!account.note_number(stamp->number)) {
    ++account.repeated;
    return;
  }
  account.last = now;
  if (message.size() != plan_.size || (source && !in_order) ||
      std::memcmp(message.data() + Stamp::size, &bodies_[stamp->body_offset()], plan_.size - Stamp::size) != 0) {
    ++account.damaged;
    return;
  }
  ++account.intact;
  account.total_delay += static_cast<double>(now.count()) - static_cast<double>(stamp->sent.count());
}

}  // namespace yonder::cli::cluster
