// A file's attributes, plain and extended.
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>

#include "ninep/server/session.hpp"

namespace yonder::ninep::server {
namespace {

Stamp stamp_of(const timespec& time) noexcept { return {time.tv_sec, static_cast<std::uint64_t>(time.tv_nsec)}; }

timespec time_to_set(bool changes, bool given, const Stamp& stamp) {
  if (!changes || !given) return {0, changes ? UTIME_NOW : UTIME_OMIT};
  if (stamp.nanoseconds >= 1'000'000'000) throw Refusal{EINVAL};
  return {stamp.seconds, static_cast<long>(stamp.nanoseconds)};
}

void resize(const Held& held, std::uint64_t size) {
  if (!held.node->is(S_IFREG) || size > INT64_MAX) throw Refusal{held.node->is(S_IFDIR) ? EISDIR : EINVAL};
  // A file that is open for writing needs no permission.
  const bool writable = held.open && (or_refuse(fcntl(held.open->file.get(), F_GETFL)) & O_ACCMODE) != O_RDONLY;
  const auto length = static_cast<off_t>(size);
  or_refuse(writable ? ftruncate(held.open->file.get(), length) : truncate(held.node->path().c_str(), length));
  drop_set_id(*held.node);
}

/// The others grant privileges, as security.capability does, or belong to the server's host.
bool may_set_attribute(Name name) noexcept {
  return name.starts_with("user.") || name == "system.posix_acl_access" || name == "system.posix_acl_default";
}

}  // namespace

Rgetattr Session::handle(const Tgetattr& request) {
  const struct stat status = usable(request.fid).node->status();
  return {.valid = basic_attributes,
          .qid = export_->qid(status),
          .mode = status.st_mode,
          .user = status.st_uid,
          .group = status.st_gid,
          .links = status.st_nlink,
          .device = status.st_rdev,
          .size = static_cast<std::uint64_t>(status.st_size),
          .block_size = static_cast<std::uint64_t>(status.st_blksize),
          .blocks = static_cast<std::uint64_t>(status.st_blocks),
          .accessed = stamp_of(status.st_atim),
          .modified = stamp_of(status.st_mtim),
          .changed = stamp_of(status.st_ctim)};
}

Done Session::handle(const Tsetattr& request) {
  export_->require_writable();
  const Held held = usable(request.fid);
  const Node& node = *held.node;
  const auto has = [&](std::uint32_t bits) { return (request.changes & bits) != 0; };
  const std::array times{time_to_set(has(change::accessed), has(change::accessed_given), request.accessed),
                         time_to_set(has(change::modified), has(change::modified_given), request.modified)};
  if (has(change::mode) && node.is(S_IFLNK)) throw Refusal{EOPNOTSUPP};
  if (has(change::mode) && !node.is(S_IFDIR) && (request.mode & set_id_bits) != 0) throw Refusal{EPERM};
  // Opening a device up, or giving it away, is as good as making one.
  if (has(change::mode | change::user | change::group) && (node.is(S_IFCHR) || node.is(S_IFBLK)))
    throw Refusal{EPERM};

  if (has(change::size)) resize(held, request.size);
  if (has(change::user | change::group)) {
    const uid_t user = has(change::user) ? request.user : static_cast<uid_t>(-1);
    const gid_t group = has(change::group) ? request.group : static_cast<gid_t>(-1);
    or_refuse(fchownat(node.get(), "", user, group, AT_EMPTY_PATH));
  }
  if (has(change::mode)) or_refuse(chmod(node.path().c_str(), request.mode & ALLPERMS));
  // Resizing sets the time by itself, and also for a user who may write to the file but does not own it.
  const bool implied = has(change::size) && !has(change::accessed | change::modified_given);
  if (has(change::accessed | change::modified) && !implied) {
    or_refuse(utimensat(AT_FDCWD, node.path().c_str(), times.data(), 0));
  }
  return {};
}

Rstatfs Session::handle(const Tstatfs& request) {
  struct statfs status{};
  or_refuse(fstatfs(usable(request.fid).node->get(), &status));
  std::uint64_t id = 0;
  std::memcpy(&id, &status.f_fsid, sizeof(id));
  return {.type = static_cast<std::uint32_t>(status.f_type),
          .block_size = static_cast<std::uint32_t>(status.f_frsize),
          .blocks = status.f_blocks,
          .free_blocks = status.f_bfree,
          .available_blocks = status.f_bavail,
          .files = status.f_files,
          .free_files = status.f_ffree,
          .id = id,
          .name_length = static_cast<std::uint32_t>(status.f_namelen)};
}

// An empty name asks for the list of names.
Txattrwalk::Reply Session::handle(const Txattrwalk& request) {
  const NodePointer node = usable(request.fid).node;
  const std::string name = terminated(request.name);
  const std::string path = node->path();
  const auto room = std::make_unique_for_overwrite<char[]>(XATTR_SIZE_MAX);
  const auto size = static_cast<std::size_t>(
      or_refuse(name.empty() ? listxattr(path.c_str(), room.get(), XATTR_SIZE_MAX)
                             : getxattr(path.c_str(), name.c_str(), room.get(), XATTR_SIZE_MAX)));
  const auto value = std::make_shared<AttributeValue>(quota_, size);
  value->bytes.assign(room.get(), size);
  const Held held{node, nullptr, value};
  request.new_fid == request.fid ? fids_.replace(request.fid, held) : fids_.add(request.new_fid, held);
  return {size};
}

Done Session::handle(const Txattrcreate& request) {
  export_->require_writable();
  const NodePointer node = inside(request.fid);
  if (request.name.empty() || request.name.size() > XATTR_NAME_MAX) throw Refusal{ERANGE};
  if (!may_set_attribute(request.name)) throw Refusal{EOPNOTSUPP};
  if (node->is(S_IFCHR) || node->is(S_IFBLK)) throw Refusal{EPERM};
  if (request.size > XATTR_SIZE_MAX) throw Refusal{E2BIG};
  const auto value = std::make_shared<AttributeValue>(quota_, request.size);
  value->name = terminated(request.name);
  value->flags = static_cast<int>(request.flags);
  fids_.replace(request.fid, {node, nullptr, value});
  return {};
}

void Session::store_attribute(const Held& held) {
  AttributeValue& value = *held.attribute;
  const std::lock_guard lock(value.mutex);
  if (value.written != value.bytes.size()) throw Refusal{EINVAL};
  export_->require_inside(*held.node);
  // An ACL changes the mode, and so who may run the file.
  if (value.name == "system.posix_acl_access") drop_set_id(*held.node);
  const std::string path = held.node->path();
  // Linux removes an attribute by replacing it with nothing.
  or_refuse(value.bytes.empty() && value.flags == XATTR_REPLACE
                ? removexattr(path.c_str(), value.name.c_str())
                : setxattr(path.c_str(), value.name.c_str(), value.bytes.data(), value.bytes.size(), value.flags));
}

}  // namespace yonder::ninep::server
