// What a client holds on the server.
#pragma once

#include <atomic>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ninep/server/export.hpp"

namespace yonder::ninep::server {

/// A client's allowance of files. Thread-safe.
class Quota {
 public:
  /// Part of it, which goes back at destruction.
  class Share {
   public:
    /// Refuses with EMFILE.
    Share(Quota& quota, std::int64_t amount) : quota_(quota), amount_(amount) {
      if (quota.left_.fetch_sub(amount, std::memory_order_relaxed) >= amount) return;
      quota.left_.fetch_add(amount, std::memory_order_relaxed);
      throw Refusal{EMFILE};
    }
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { quota_.left_.fetch_add(amount_, std::memory_order_relaxed); }

   private:
    Quota& quota_;
    std::int64_t amount_;
  };

  explicit Quota(std::int64_t amount) noexcept : left_(amount) {}

 private:
  std::atomic<std::int64_t> left_;  ///< Relaxed: it guards no other memory.
};

struct LockOwner;

struct OpenFile {
  explicit OpenFile(Descriptor opened) noexcept : file(std::move(opened)) {}

  const Descriptor file;
  /// Whether the file system can read without waiting. Relaxed: it is only a hint.
  std::atomic<bool> reads_at_once{true};

  std::mutex mutex;                                     ///< For what follows.
  std::optional<std::uint64_t> listing_offset = 0;      ///< Where the descriptor stands, if that is known.
  std::vector<std::shared_ptr<LockOwner>> lock_owners;  ///< Those who have locked through this file.
};

/// An extended attribute or the list of their names, on its way in or out.
struct AttributeValue {
  AttributeValue(Quota& quota, std::size_t size)
      : share(quota, static_cast<std::int64_t>(size / 1024)), bytes(size, '\0') {}

  Quota::Share share;
  std::mutex mutex;
  std::string bytes;

  // If it is being set, which happens at the clunk:
  std::string name;
  int flags = 0;
  std::size_t written = 0;
};

/// What a fid stands for. Requests work on a copy, so a clunk takes nothing from under them.
struct Held {
  NodePointer node;
  std::shared_ptr<OpenFile> open{};
  std::shared_ptr<AttributeValue> attribute{};
};

/// Thread-safe. What it lets go of is closed outside its lock, since closing may be slow.
class Fids {
 public:
  explicit Fids(Quota& quota) noexcept : quota_(quota) {}

  [[nodiscard]] Held get(Fid fid) {
    const std::lock_guard lock(mutex_);
    return find(fid)->second.held;
  }

  void add(Fid fid, const Held& held) {
    const std::lock_guard lock(mutex_);
    if (fid == no_fid || !table_.try_emplace(fid, quota_, held).second) throw Refusal{EBADF};
  }

  /// For a fid that has been neither opened nor made an attribute.
  void replace(Fid fid, Held held) {
    const std::lock_guard lock(mutex_);
    Held& present = find(fid)->second.held;
    if (present.open || present.attribute) throw Refusal{EBADF};
    std::swap(present, held);
  }

  Held take(Fid fid) {
    const std::lock_guard lock(mutex_);
    return std::move(table_.extract(find(fid)).mapped().held);
  }

 private:
  struct Row {
    Row(Quota& quota, Held given) : share(quota, 1), held(std::move(given)) {}
    Quota::Share share;
    Held held;
  };
  using Table = std::unordered_map<Fid, Row>;

  Table::iterator find(Fid fid) {
    const auto found = table_.find(fid);
    if (found == table_.end()) throw Refusal{EBADF};
    return found;
  }

  Quota& quota_;
  std::mutex mutex_;
  Table table_;
};

}  // namespace yonder::ninep::server
