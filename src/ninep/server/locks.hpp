#pragma once

#include <map>
#include <tuple>

#include "ninep/requests.hpp"
#include "ninep/server/fids.hpp"

namespace yonder::ninep::server {

/// One client's byte-range locks. Each process of the client gets an open file description of its own for each
/// file, and its locks are that description's, so they hold against other clients and against local programs. They
/// last until the fids that it locked through are clunked. Thread-safe.
class Locks {
 public:
  Locks(Quota& quota, bool read_only) noexcept : quota_(quota), read_only_(read_only) {}

  /// Never waits: Linux asks again.
  LockStatus set(const Held& file, const Tlock& request);
  Rgetlock test(const Held& file, const Tgetlock& request);

 private:
  using Key = std::tuple<dev_t, ino_t, std::uint32_t, std::size_t>;

  static Key key_of(const Held& file, const LockedRange& range);
  std::shared_ptr<LockOwner> find(const Key& key);
  std::shared_ptr<LockOwner> enrol(const Held& file, const Key& key);

  Quota& quota_;
  bool read_only_;
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<LockOwner>> owners_;
  std::size_t sweep_at_ = 0;
};

}  // namespace yonder::ninep::server
