#include "soft/shm/mapping_cache.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <bit>

#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "soft/memory/arena.hpp"

namespace yonder::soft::shm {
namespace {

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) throw system_error("cannot identify the peer's shared memory");
  return status;
}

std::uint64_t address_space_limit() noexcept {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return limit.rlim_cur;
}

}  // namespace

MappingCache& MappingCache::get() { return per_process<MappingCache>(); }

std::shared_ptr<MappingCache::Domain> MappingCache::attach(const Descriptor& keys, Descriptor arena) {
  const struct stat of_keys = status_of(keys);
  const struct stat of_arena = status_of(arena);
  const FileIds ids{of_keys.st_dev, of_keys.st_ino, of_arena.st_dev, of_arena.st_ino};
  std::unique_lock lock(mutex_);
  auto known = domains_.find(ids);
  if (known == domains_.end()) {
    check_shared_file(keys, 0, sizeof(KeyTable));
    auto made = std::make_unique<Domain>();
    made->ids_ = ids;
    made->keys_ = Mapping(keys, 0, sizeof(KeyTable), false);
    made->arena_ = std::move(arena);
    known = domains_.emplace(ids, std::move(made)).first;
  }
  Domain* domain = known->second.get();
  ++domain->users_;
  lock.unlock();
  return {domain, [this](Domain* attached) { detach(*attached); }};
}

void MappingCache::detach(Domain& domain) noexcept {
  const std::lock_guard lock(mutex_);
  if (--domain.users_ > 0) return;
  while (!domain.indices_.empty()) remove(domain.indices_.begin()->second);
  domains_.erase(domains_.find(domain.ids_));
  if (domains_.empty()) entries_ = std::vector<Entry>();
}

const KeyTable& MappingCache::keys_of(const Domain& domain) noexcept { return domain.keys_.as<KeyTable>(); }

template <class Map>
std::shared_ptr<const Mapping> MappingCache::insert(Entry entry, std::uint64_t size, Map map) {
  for (const auto& [ids, any] : domains_) sweep(*any);
  const std::uint64_t most_bytes = std::min(limits_.bytes, address_space_limit() / 2);
  const auto full = [&] { return entries_.size() >= limits_.mappings || bytes_ + size > most_bytes; };
  while (full() && evict_one()) continue;
  over_limit_.store(full(), std::memory_order_relaxed);
  std::shared_ptr<const Mapping> mapping;
  for (std::size_t to_evict = 1; !mapping; to_evict *= 2) {
    try {
      mapping = std::make_shared<Mapping>(map());
    } catch (const Error& error) {
      // The application has taken more address space, or more mappings, than the limits leave it.
      if (error.code() != Errc::out_of_memory || !evict_one()) throw;
      for (std::size_t evicted = 1; evicted < to_evict && evict_one(); ++evicted) continue;
    }
  }

  // An entry for a key that is gone already would wait for a sweep that may never come.
  if (!keys_of(*entry.domain).is_live(entry.key)) return mapping;
  entries_.reserve(std::bit_ceil(entries_.size() + 1));
  entry.domain->indices_.emplace(entry.range, entries_.size());
  entry.mapping = mapping;
  entries_.push_back(std::move(entry));
  bytes_ += mapping->bytes().size();
  return mapping;
}

std::shared_ptr<const Mapping> MappingCache::map(Domain& domain, const KeyFields& fields,
                                                 std::uint32_t segment_key) {
  const Range range{fields.segment_page, fields.segment_length};
  const std::uint64_t offset = fields.segment_page * Arena::unit;
  const std::uint64_t size = fields.segment_length;
  const std::lock_guard lock(mutex_);
  // The file is the same, so a mapping of this range is right whichever segment it was made for.
  if (const auto known = domain.indices_.find(range); known != domain.indices_.end()) {
    Entry& entry = entries_[known->second];
    if (entry.key != segment_key && keys_of(domain).is_live(segment_key)) entry.key = segment_key;
    return entry.mapping;
  }

  check_shared_file(domain.arena_, offset, size);
  return insert({&domain, range, segment_key, nullptr}, size, [&] { return Mapping(domain.arena_, offset, size); });
}

std::shared_ptr<const Mapping> MappingCache::find_file(Domain& domain, std::uint32_t segment_key) {
  const std::lock_guard lock(mutex_);
  const auto known = domain.indices_.find({segment_key, 0});
  return known == domain.indices_.end() ? nullptr : entries_[known->second].mapping;
}

void MappingCache::add_file(Domain& domain, std::uint32_t segment_key, const FileRange& range) {
  const std::lock_guard lock(mutex_);
  if (domain.indices_.contains({segment_key, 0})) return;
  insert({&domain, {segment_key, 0}, segment_key, nullptr}, range.length,
         [&] { return range.file ? Mapping(range) : Mapping(); });
}

void MappingCache::drop_freed(Domain& domain) noexcept {
  const std::lock_guard lock(mutex_);
  sweep(domain);
}

void MappingCache::sweep(Domain& domain) noexcept {
  const KeyTable& keys = keys_of(domain);
  const std::uint64_t freed = keys.segments_freed.load(std::memory_order_acquire);
  if (std::exchange(domain.swept_at_, freed) == freed) return;
  for (auto next = domain.indices_.begin(); next != domain.indices_.end();) {
    const std::size_t index = (next++)->second;
    if (!keys.is_live(entries_[index].key)) remove(index);
  }
}

/// At random: with the least recently used, a cycle through a few more segments than fit would miss every time.
bool MappingCache::evict_one() noexcept {
  const std::size_t start = random_();
  for (std::size_t step = 0; step < entries_.size(); ++step) {
    const std::size_t index = (start + step) % entries_.size();
    if (entries_[index].mapping.use_count() > 1) continue;
    remove(index);
    return true;
  }
  return false;
}

void MappingCache::remove(std::size_t index) noexcept {
  std::swap(entries_[index], entries_.back());
  const Entry& moved = entries_[index];
  moved.domain->indices_.find(moved.range)->second = index;
  const Entry& removed = entries_.back();
  removed.domain->indices_.erase(removed.range);
  bytes_ -= removed.mapping->bytes().size();
  entries_.pop_back();
}

}  // namespace yonder::soft::shm
