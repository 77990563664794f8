// The requests of 9P2000.L, in the manner of messages.hpp.
#pragma once

#include <variant>

#include "ninep/messages.hpp"

namespace yonder::ninep {

/// A type that this dialect lacks.
struct Unsupported {};

struct Tversion {
  static constexpr Type type = Type::version;
  using Reply = Rversion;
  std::uint32_t message_size{};
  Name version{};
  auto fields() { return std::tie(message_size, version); }
};

struct Tauth {
  static constexpr Type type = Type::auth;
  using Reply = Just<Qid>;
  Fid fid{};
  Name user_name{}, export_name{};
  std::uint32_t user{};
  auto fields() { return std::tie(fid, user_name, export_name, user); }
};

struct Tattach {
  static constexpr Type type = Type::attach;
  using Reply = Just<Qid>;
  Fid fid{}, authentication{};
  Name user_name{}, export_name{};
  std::uint32_t user{};
  auto fields() { return std::tie(fid, authentication, user_name, export_name, user); }
};

struct Tflush {
  static constexpr Type type = Type::flush;
  using Reply = Done;
  Tag tag{};
  auto fields() { return std::tie(tag); }
};

struct Twalk {
  static constexpr Type type = Type::walk;
  using Reply = Just<std::vector<Qid>>;
  Fid fid{}, new_fid{};
  std::vector<Name> names{};
  auto fields() { return std::tie(fid, new_fid, names); }
};

struct Tclunk {
  static constexpr Type type = Type::clunk;
  using Reply = Done;
  Fid fid{};
  auto fields() { return std::tie(fid); }
};

struct Tremove {
  static constexpr Type type = Type::remove;
  using Reply = Done;
  Fid fid{};
  auto fields() { return std::tie(fid); }
};

struct Tstatfs {
  static constexpr Type type = Type::statfs;
  using Reply = Rstatfs;
  Fid fid{};
  auto fields() { return std::tie(fid); }
};

struct Treadlink {
  static constexpr Type type = Type::readlink;
  using Reply = Just<Name>;
  Fid fid{};
  auto fields() { return std::tie(fid); }
};

struct Tlopen {
  static constexpr Type type = Type::lopen;
  using Reply = Opened;
  Fid fid{};
  std::uint32_t flags{};
  auto fields() { return std::tie(fid, flags); }
};

struct Tlcreate {
  static constexpr Type type = Type::lcreate;
  using Reply = Opened;
  Fid fid{};
  Name name{};
  std::uint32_t flags{}, mode{}, group{};
  auto fields() { return std::tie(fid, name, flags, mode, group); }
};

struct Tread {
  static constexpr Type type = Type::read;
  using Reply = Just<Bytes>;
  Fid fid{};
  std::uint64_t offset{};
  std::uint32_t count{};
  auto fields() { return std::tie(fid, offset, count); }
};

struct Treaddir {
  static constexpr Type type = Type::readdir;
  using Reply = Just<Bytes>;
  Fid fid{};
  std::uint64_t offset{};
  std::uint32_t count{};
  auto fields() { return std::tie(fid, offset, count); }
};

struct Twrite {
  static constexpr Type type = Type::write;
  using Reply = Just<std::uint32_t>;
  Fid fid{};
  std::uint64_t offset{};
  Bytes data{};
  auto fields() { return std::tie(fid, offset, data); }
};

struct Tfsync {
  static constexpr Type type = Type::fsync;
  using Reply = Done;
  Fid fid{};
  std::uint32_t data_only{};
  auto fields() { return std::tie(fid, data_only); }
};

struct Tgetattr {
  static constexpr Type type = Type::getattr;
  using Reply = Rgetattr;
  Fid fid{};
  std::uint64_t wanted{};
  auto fields() { return std::tie(fid, wanted); }
};

struct Tsetattr {
  static constexpr Type type = Type::setattr;
  using Reply = Done;
  Fid fid{};
  std::uint32_t changes{}, mode{}, user{}, group{};
  std::uint64_t size{};
  Stamp accessed{}, modified{};
  auto fields() { return std::tie(fid, changes, mode, user, group, size, accessed, modified); }
};

struct Txattrwalk {
  static constexpr Type type = Type::xattrwalk;
  using Reply = Just<std::uint64_t>;
  Fid fid{}, new_fid{};
  Name name{};
  auto fields() { return std::tie(fid, new_fid, name); }
};

struct Txattrcreate {
  static constexpr Type type = Type::xattrcreate;
  using Reply = Done;
  Fid fid{};
  Name name{};
  std::uint64_t size{};
  std::uint32_t flags{};
  auto fields() { return std::tie(fid, name, size, flags); }
};

struct Tmkdir {
  static constexpr Type type = Type::mkdir;
  using Reply = Just<Qid>;
  Fid fid{};
  Name name{};
  std::uint32_t mode{}, group{};
  auto fields() { return std::tie(fid, name, mode, group); }
};

struct Tsymlink {
  static constexpr Type type = Type::symlink;
  using Reply = Just<Qid>;
  Fid fid{};
  Name name{}, target{};
  std::uint32_t group{};
  auto fields() { return std::tie(fid, name, target, group); }
};

struct Tmknod {
  static constexpr Type type = Type::mknod;
  using Reply = Just<Qid>;
  Fid fid{};
  Name name{};
  std::uint32_t mode{}, major{}, minor{}, group{};
  auto fields() { return std::tie(fid, name, mode, major, minor, group); }
};

struct Tlink {
  static constexpr Type type = Type::link;
  using Reply = Done;
  Fid directory{}, fid{};
  Name name{};
  auto fields() { return std::tie(directory, fid, name); }
};

struct Trename {
  static constexpr Type type = Type::rename;
  using Reply = Done;
  Fid fid{}, directory{};
  Name name{};
  auto fields() { return std::tie(fid, directory, name); }
};

struct Trenameat {
  static constexpr Type type = Type::renameat;
  using Reply = Done;
  Fid from_directory{};
  Name from{};
  Fid to_directory{};
  Name to{};
  auto fields() { return std::tie(from_directory, from, to_directory, to); }
};

struct Tunlinkat {
  static constexpr Type type = Type::unlinkat;
  using Reply = Done;
  Fid fid{};
  Name name{};
  std::uint32_t flags{};
  auto fields() { return std::tie(fid, name, flags); }
};

struct Tlock {
  static constexpr Type type = Type::lock;
  using Reply = Just<LockStatus>;
  Fid fid{};
  LockType kind{};
  std::uint32_t flags{};
  LockedRange range{};
  auto fields() { return std::tie(fid, kind, flags, range); }
};

struct Tgetlock {
  static constexpr Type type = Type::getlock;
  using Reply = Rgetlock;
  Fid fid{};
  LockType kind{};
  LockedRange range{};
  auto fields() { return std::tie(fid, kind, range); }
};

using Request =
    std::variant<Unsupported, Tversion, Tauth, Tattach, Tflush, Twalk, Tclunk, Tremove, Tstatfs, Treadlink, Tlopen,
                 Tlcreate, Tread, Treaddir, Twrite, Tfsync, Tgetattr, Tsetattr, Txattrwalk, Txattrcreate, Tmkdir,
                 Tsymlink, Tmknod, Tlink, Trename, Trenameat, Tunlinkat, Tlock, Tgetlock>;

}  // namespace yonder::ninep
