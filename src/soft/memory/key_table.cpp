#include "soft/memory/key_table.hpp"

#include <sys/random.h>

#include <bit>

#include "base/errors.hpp"
#include "device/access_counts.hpp"

namespace yonder::soft {
namespace {

using Words = std::array<std::uint64_t, sizeof(KeyFields) / 8>;

}  // namespace

bool KeyTable::load(std::uint32_t key, KeyView& view) const noexcept {
  return load_from(key, key, view) || load_from(key >> 8, key, view);
}

inline bool KeyTable::load_from(std::uint32_t cell, std::uint32_t key, KeyView& view) const noexcept {
  const Entry& entry = entries[directory[cell % cells].load(std::memory_order_acquire)];
  const KeyGuard guard{&entry.stamp, entry.stamp.load(std::memory_order_acquire)};
  if (key == 0 || static_cast<std::uint32_t>(guard.stamp) != key) return false;
  Words words;
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = entry.fields[i].load(std::memory_order_acquire);
  if (!guard.live()) return false;
  view = {std::bit_cast<KeyFields>(words), guard};
  return true;
}

bool KeyTable::is_live(std::uint32_t key) const noexcept {
  const Entry& entry = entries[directory[key % cells].load(std::memory_order_acquire)];
  return key != 0 && static_cast<std::uint32_t>(entry.stamp.load(std::memory_order_acquire)) == key;
}

KeyIssuer::Secret KeyIssuer::random_secret() {
  Secret secret{};
  if (getrandom(secret.data(), sizeof(secret), 0) != sizeof(secret)) throw system_error("cannot get random bytes");
  return secret;
}

/// A Feistel network is a permutation whatever its round function, so a counter gives keys that do not repeat.
std::uint32_t KeyIssuer::draw() noexcept {
  auto value = static_cast<std::uint32_t>(drawn_++);
  for (const std::uint64_t round_key : secret_) {
    constexpr std::uint64_t odd = 0x9e37'79b9'7f4a'7c15;
    std::uint64_t mixed = ((value & 0xffff) ^ round_key) * odd;
    mixed = (mixed ^ (mixed >> 32)) * odd;
    value = std::rotl(value, 16) ^ static_cast<std::uint32_t>(mixed >> 48);
  }
  return value;
}

void KeyIssuer::make_room(bool internal) {
  if (const std::size_t live = used_ - free_.size();
      live >= KeyTable::max_keys + (internal ? KeyTable::reserved_keys : 0)) {
    throw make_error(Errc::limit_reached,
                     "the soft device has {} keys in use, its limit; release some grants or registrations", live);
  }
  if (free_.empty()) {
    free_.reserve(std::bit_ceil(used_ + 1));  // So that withdrawing never allocates.
    free_.push_back(static_cast<std::uint16_t>(++used_));
  }
}

bool KeyIssuer::is_free(std::uint32_t cell) const noexcept {
  return table_.directory[cell % KeyTable::cells].load(std::memory_order_relaxed) == 0;
}

void KeyIssuer::take_entry(std::uint32_t cell) noexcept {
  table_.directory[cell % KeyTable::cells].store(free_.back(), std::memory_order_release);
  free_.pop_back();
}

void KeyIssuer::rewrite(std::uint32_t cell, std::uint32_t key, const KeyFields* fields) noexcept {
  KeyTable::Entry& entry = table_.entries[table_.directory[cell % KeyTable::cells].load(std::memory_order_relaxed)];
  if (entry.stamp.load(std::memory_order_relaxed) != 0) entry.stamp.store(0, std::memory_order_seq_cst);
  if (fields == nullptr) return;
  const auto words = std::bit_cast<Words>(*fields);
  for (std::size_t i = 0; i < words.size(); ++i) entry.fields[i].store(words[i], std::memory_order_release);
  entry.stamp.store(((drawn_ >> 32) + reused_) << 32 | key, std::memory_order_release);
}

std::uint32_t KeyIssuer::issue(const KeyFields& fields) {
  make_room(allows(static_cast<Access>(fields.rights), device::internal_key));
  std::uint32_t key = draw();
  while (key == 0 || !is_free(key) || (!tagged_.empty() && tagged_.contains(key >> 8))) key = draw();
  take_entry(key);
  rewrite(key, key, &fields);
  return key;
}

void KeyIssuer::change(std::uint32_t key, const KeyFields& fields) noexcept {
  ++reused_;
  rewrite(key, key, &fields);
}

void KeyIssuer::set_tagged(std::uint32_t key, const KeyFields* fields) noexcept {
  ++reused_;
  rewrite(key >> 8, key, fields);
}

std::uint32_t KeyIssuer::reserve_tagged() {
  make_room(false);
  for (;;) {
    const std::uint32_t stem = draw() >> 8;
    bool usable = stem != 0 && is_free(stem);
    for (std::uint32_t tag = 0; usable && tag <= 0xff; ++tag) usable = !table_.is_live(stem << 8 | tag);
    if (!usable) continue;
    tagged_.insert(stem);
    take_entry(stem);
    return stem << 8;
  }
}

void KeyIssuer::release_tagged(std::uint32_t key) noexcept {
  tagged_.erase(key >> 8);
  withdraw(key >> 8);
}

void KeyIssuer::withdraw(std::uint32_t key) noexcept {
  auto& cell = table_.directory[key % KeyTable::cells];
  const std::uint16_t index = cell.load(std::memory_order_relaxed);
  table_.entries[index].stamp.store(0, std::memory_order_seq_cst);
  cell.store(0, std::memory_order_release);
  free_.push_back(index);
}

}  // namespace yonder::soft
