#include "ninep/server/locks.hpp"

#include <fcntl.h>

#include <algorithm>
#include <deque>
#include <fstream>

namespace yonder::ninep::server {

struct LockOwner {
  LockOwner(Quota& quota, Descriptor opened) : share(quota, 1), file(std::move(opened)) {}

  Quota::Share share;
  Descriptor file;
  /// Its last lock was exclusive and of the whole file, as flock's is. Sequentially consistent.
  std::atomic<bool> holds_all{false};

  std::mutex mutex;  ///< For what follows.
  unsigned uncounted_changes = 0;
  std::deque<Quota::Share> ranges;
};

namespace {

struct flock native_lock(LockType kind, const LockedRange& range) {
  if (kind > LockType::unlock || range.start > INT64_MAX || range.length > INT64_MAX) throw Refusal{EINVAL};
  struct flock lock{};
  lock.l_type = kind == LockType::read ? F_RDLCK : kind == LockType::write ? F_WRLCK : F_UNLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(range.start);
  lock.l_len = static_cast<off_t>(range.length);
  return lock;
}

bool apply_lock(LockOwner& owner, LockType kind, const LockedRange& range) {
  struct flock lock = native_lock(kind, range);
  if (fcntl(owner.file.get(), F_OFD_SETLK, &lock) != 0) {
    if (errno == EAGAIN || errno == EACCES) return false;
    throw Refusal{errno};
  }
  owner.holds_all = kind == LockType::write && range.start == 0 && range.length == 0;
  return true;
}

/// The kernel merges and splits ranges, so it is asked now and then how many there are.
void charge_ranges(LockOwner& owner, Quota& quota) {
  const std::lock_guard lock(owner.mutex);
  if (++owner.uncounted_changes <= 64) return;
  std::ifstream facts("/proc/self/fdinfo/" + std::to_string(owner.file.get()));
  std::size_t count = 0;
  for (std::string line; std::getline(facts, line);) count += line.starts_with("lock:") ? 1U : 0U;
  while (owner.ranges.size() > count) owner.ranges.pop_back();
  while (owner.ranges.size() < count) owner.ranges.emplace_back(quota, 1);
  owner.uncounted_changes = 0;
}

/// flock needs no write access, but arrives as a write lock, which does.
Descriptor reopen_for_locks(const Held& file, bool read_only) {
  const int shared = file.open->file.get();
  const std::string path = file.node->path();
  int opened = read_only ? -1 : open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (opened < 0) opened = open(path.c_str(), (or_refuse(fcntl(shared, F_GETFL)) & O_ACCMODE) | O_CLOEXEC);
  // Its permissions may have changed since it was opened.
  return own(opened < 0 ? fcntl(shared, F_DUPFD_CLOEXEC, 0) : opened);
}

}  // namespace

Locks::Key Locks::key_of(const Held& file, const LockedRange& range) {
  if (!file.open) throw Refusal{EBADF};
  const struct stat& status = file.node->first_status();
  return {status.st_dev, status.st_ino, range.process, std::hash<Name>()(range.host)};
}

std::shared_ptr<LockOwner> Locks::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = owners_.find(key);
  return found == owners_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<LockOwner> Locks::enrol(const Held& file, const Key& key) {
  // Opening may be slow, so it is done outside the lock.
  const auto fresh = std::make_shared<LockOwner>(quota_, reopen_for_locks(file, read_only_));
  const std::lock_guard lock(mutex_);
  if (owners_.size() >= sweep_at_) {
    std::erase_if(owners_, [](const auto& row) { return row.second.expired(); });
    sweep_at_ = 2 * owners_.size() + 64;
  }
  std::weak_ptr<LockOwner>& known = owners_[key];
  if (auto earlier = known.lock()) return earlier;
  known = fresh;
  return fresh;
}

LockStatus Locks::set(const Held& file, const Tlock& request) {
  const Key key = key_of(file, request.range);
  std::shared_ptr<LockOwner> owner = find(key);
  if (!owner && request.kind == LockType::unlock) return LockStatus::success;
  if (!owner) owner = enrol(file, key);
  // An unlock that reaches the end cannot split a range.
  if (request.kind != LockType::unlock || request.range.length != 0) charge_ranges(*owner, quota_);

  const std::lock_guard lock(file.open->mutex);
  auto& sharers = file.open->lock_owners;
  // Processes that share a fid share a kernel, which has granted this lock already. So a lock in its way that came
  // through the same fid is the same flock, which each process that holds the file may change under its own id.
  for (const auto& other : sharers) {
    const bool in_the_way = request.kind == LockType::write || (request.kind == LockType::read && other->holds_all);
    if (other != owner && in_the_way) apply_lock(*other, LockType::unlock, request.range);
  }
  if (!apply_lock(*owner, request.kind, request.range)) return LockStatus::blocked;

  const bool whole = request.range.start == 0 && request.range.length == 0;
  if (whole && request.kind == LockType::write) sharers.clear();
  std::erase(sharers, owner);
  if (!whole || request.kind != LockType::unlock) sharers.push_back(owner);
  return LockStatus::success;
}

Rgetlock Locks::test(const Held& file, const Tgetlock& request) {
  const std::shared_ptr<LockOwner> owner = find(key_of(file, request.range));
  // Linux 6.12 tests its own locks first, which leaves "unlock" in place of the type that was asked about.
  struct flock lock = native_lock(request.kind == LockType::unlock ? LockType::write : request.kind, request.range);
  or_refuse(fcntl((owner ? owner->file : file.open->file).get(), F_OFD_GETLK, &lock));
  if (lock.l_type == F_UNLCK) return {LockType::unlock, {request.range.start, request.range.length, 0, ""}};
  return {lock.l_type == F_RDLCK ? LockType::read : LockType::write,
          {static_cast<std::uint64_t>(lock.l_start), static_cast<std::uint64_t>(lock.l_len), 0, ""}};
}

}  // namespace yonder::ninep::server
