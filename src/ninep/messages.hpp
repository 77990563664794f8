// The messages of 9P2000.L, as Linux's include/net/9p/9p.h and net/9p/client.c have them. `fields` gives the order
// on the wire. Names and data are views into the message.
#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/bytes.hpp"

namespace yonder::ninep {

using Fid = std::uint32_t;
using Tag = std::uint16_t;
using Name = std::string_view;

inline constexpr Fid no_fid = 0xffff'ffff;
inline constexpr Tag no_tag = 0xffff;
inline constexpr Name dialect = "9P2000.L";
inline constexpr std::size_t most_walked = 16;

/// A reply's type is its request's and one.
enum class Type : std::uint8_t {
  lerror = 6,
  statfs = 8,
  lopen = 12,
  lcreate = 14,
  symlink = 16,
  mknod = 18,
  rename = 20,
  readlink = 22,
  getattr = 24,
  setattr = 26,
  xattrwalk = 30,
  xattrcreate = 32,
  readdir = 40,
  fsync = 50,
  lock = 52,
  getlock = 54,
  link = 70,
  mkdir = 72,
  renameat = 74,
  unlinkat = 76,
  version = 100,
  auth = 102,
  attach = 104,
  flush = 108,
  walk = 110,
  read = 116,
  write = 118,
  clunk = 120,
  remove = 122,
};

constexpr Type reply_to(Type request) noexcept { return static_cast<Type>(static_cast<unsigned>(request) + 1); }

/// The flags of Tlopen and Tlcreate, which do not depend on the architecture.
namespace open_flag {
inline constexpr std::uint32_t read_only = 0, write_only = 1, read_write = 2, access = 3, create = 0100,
                               exclusive = 0200, truncate = 01000, append = 02000, data_sync = 010000,
                               directory = 0200000, sync = 04000000;
}

/// What a Tsetattr changes. A time that is not given is the present.
namespace change {
inline constexpr std::uint32_t mode = 1, user = 2, group = 4, size = 8, accessed = 0x10, modified = 0x20,
                               accessed_given = 0x80, modified_given = 0x100;
}

/// In Tgetattr: all that stat(2) has.
inline constexpr std::uint64_t basic_attributes = 0x7ff;
/// In Tunlinkat.
inline constexpr std::uint32_t remove_directory = 0x200;

enum class LockType : std::uint8_t { read, write, unlock };
enum class LockStatus : std::uint8_t { success, blocked };

struct Qid {
  static constexpr std::uint8_t directory = 0x80, symlink = 2;
  std::uint8_t type = 0;
  std::uint32_t version = 0;
  std::uint64_t path = 0;
  auto fields() { return std::tie(type, version, path); }
};

struct Stamp {
  std::int64_t seconds = 0;
  std::uint64_t nanoseconds = 0;
  auto fields() { return std::tie(seconds, nanoseconds); }
};

/// The data of an Rreaddir is a run of these. `offset` resumes after the entry.
struct DirectoryEntry {
  static constexpr std::size_t fixed_size = 24;
  Qid qid;
  std::uint64_t offset = 0;
  std::uint8_t type = 0;
  Name name;
  auto fields() { return std::tie(qid, offset, type, name); }
};

struct LockedRange {
  std::uint64_t start = 0;
  std::uint64_t length = 0;  ///< 0 reaches to the end.
  std::uint32_t process = 0;
  Name host;
  auto fields() { return std::tie(start, length, process, host); }
};

// Replies.

struct Done {
  static auto fields() { return std::tie(); }
};

template <class T>
struct Just {
  T value{};
  auto fields() { return std::tie(value); }
};

using Rlerror = Just<std::uint32_t>;

struct Rversion {
  std::uint32_t message_size = 0;
  Name version;
  auto fields() { return std::tie(message_size, version); }
};

struct Opened {
  Qid qid;
  std::uint32_t io_unit = 0;  ///< 0 leaves it to the message size.
  auto fields() { return std::tie(qid, io_unit); }
};

struct Rstatfs {
  std::uint32_t type = 0, block_size = 0;
  std::uint64_t blocks = 0, free_blocks = 0, available_blocks = 0, files = 0, free_files = 0, id = 0;
  std::uint32_t name_length = 0;
  auto fields() {
    return std::tie(type, block_size, blocks, free_blocks, available_blocks, files, free_files, id, name_length);
  }
};

struct Rgetattr {
  std::uint64_t valid = 0;
  Qid qid;
  std::uint32_t mode = 0, user = 0, group = 0;
  std::uint64_t links = 0, device = 0, size = 0, block_size = 0, blocks = 0;
  Stamp accessed, modified, changed, born{};
  std::uint64_t generation = 0, data_version = 0;
  auto fields() {
    return std::tie(valid, qid, mode, user, group, links, device, size, block_size, blocks, accessed, modified,
                    changed, born, generation, data_version);
  }
};

struct Rgetlock {
  LockType kind{};
  LockedRange range;
  auto fields() { return std::tie(kind, range); }
};

}  // namespace yonder::ninep
