// Opening files, and moving their data straight between them and registered buffers.
#include <dirent.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>

#include "ninep/server/session.hpp"

namespace yonder::ninep::server {
namespace {

int native_flags(std::uint32_t flags) {
  const std::uint32_t access = flags & open_flag::access;
  if (access == open_flag::access) throw Refusal{EINVAL};
  int native = O_CLOEXEC | O_NOCTTY | static_cast<int>(access);
  if ((flags & open_flag::truncate) != 0) native |= O_TRUNC;
  if ((flags & open_flag::data_sync) != 0) native |= O_DSYNC;
  if ((flags & open_flag::sync) != 0) native |= O_SYNC;
  if ((flags & open_flag::directory) != 0) native |= O_DIRECTORY;
  // A client with a write-back cache opens for reading too, and writes whole pages, which must land where it says.
  if ((flags & open_flag::append) != 0 && access == open_flag::write_only) native |= O_APPEND;
  return native;
}

off_t file_offset(std::uint64_t offset) {
  if (offset > INT64_MAX) throw Refusal{EINVAL};
  return static_cast<off_t>(offset);
}

OpenFile& opened(const Held& held) {
  if (!held.open) throw Refusal{EBADF};
  return *held.open;
}

std::span<std::byte> data_of(const Buffer& reply) noexcept { return reply.bytes().subspan(read_overhead); }

/// Puts the header in front of the data that is there.
Buffer with_header(Type request, const Buffer& reply, std::size_t size) {
  return reply.slice(0, encode(reply_to(request), Just<Bytes>{data_of(reply).first(size)}, reply.data()));
}

}  // namespace

void drop_set_id(const Node& node) {
  const mode_t mode = node.status().st_mode;
  if (!S_ISREG(mode) || (mode & set_id_bits) == 0) return;
  // Who may not change the mode has no privilege, and for them the kernel drops the bits at the first write.
  if (chmod(node.path().c_str(), plain_permissions(mode)) != 0 && errno != EPERM) throw Refusal{errno};
}

Descriptor Session::open_existing(const Node& node, std::uint32_t flags) const {
  if (node.is(S_IFLNK)) throw Refusal{ELOOP};
  if (!node.is(S_IFREG) && !node.is(S_IFDIR)) throw Refusal{EPERM};
  const bool changes = (flags & (open_flag::access | open_flag::truncate)) != 0;
  if (changes) export_->require_writable();
  Descriptor file = own(open(node.path().c_str(), native_flags(flags)));
  if (changes) drop_set_id(node);
  return file;
}

Opened Session::adopt(Fid fid, NodePointer node, Descriptor file) {
  const Qid qid = export_->qid(node->status());
  fids_.replace(fid, {std::move(node), std::make_shared<OpenFile>(std::move(file))});
  return {qid};
}

Opened Session::handle(const Tlopen& request) {
  const Held held = usable(request.fid);
  if (held.open || held.attribute) throw Refusal{EBADF};
  return adopt(request.fid, held.node, open_existing(*held.node, request.flags));
}

Opened Session::handle(const Tlcreate& request) {
  if (const Held held = fids_.get(request.fid); held.open || held.attribute) throw Refusal{EBADF};
  const Export::Place place = to_change(request.fid, request.name);
  // Always exclusive, since whatever has the name may be a link, a device or a FIFO.
  const int flags = native_flags(request.flags & ~open_flag::directory) | O_CREAT | O_EXCL;
  const int created = openat(place.directory->get(), place.name.c_str(), flags, plain_permissions(request.mode));
  if (created < 0 && errno == EEXIST && (request.flags & open_flag::exclusive) == 0) {
    const NodePointer node = export_->step(place.directory, place.name);
    if (node->is(S_IFDIR)) throw Refusal{EISDIR};
    return adopt(request.fid, node, open_existing(*node, request.flags));
  }
  Descriptor file = own(created);
  auto node = std::make_shared<Node>(own(open(Node::path_of(file).c_str(), O_PATH | O_CLOEXEC)));
  return adopt(request.fid, std::move(node), std::move(file));
}

Buffer Session::room_for(std::uint64_t count) const {
  return domain_.allocate(std::min<std::uint64_t>(read_overhead + count, message_size_));
}

Buffer Session::answer_at_once(const Tread& request) {
  try {
    const Held held = fids_.get(request.fid);
    if (!held.open || !held.open->reads_at_once.load(std::memory_order_relaxed)) return {};
    const Buffer message = room_for(request.count);
    const iovec room{data_of(message).data(), data_of(message).size()};
    const ssize_t size = preadv2(held.open->file.get(), &room, 1, file_offset(request.offset), RWF_NOWAIT);
    if (size < 0 && errno != EAGAIN) held.open->reads_at_once.store(false, std::memory_order_relaxed);
    // Less may be the end of the file or only of what is cached.
    if (size == static_cast<ssize_t>(room.iov_len)) return with_header(Type::read, message, room.iov_len);
  } catch (...) {
    // `answer` will meet it again.
  }
  return {};
}

Buffer Session::handle(const Tread& request) {
  const Held held = fids_.get(request.fid);
  const Buffer message = room_for(request.count);
  const std::span<std::byte> room = data_of(message);
  if (held.attribute) {
    const std::lock_guard lock(held.attribute->mutex);
    const std::string& bytes = held.attribute->bytes;
    const std::size_t start = std::min<std::uint64_t>(request.offset, bytes.size());
    return with_header(Type::read, message, bytes.copy(reinterpret_cast<char*>(room.data()), room.size(), start));
  }
  const ssize_t size =
      or_refuse(pread(opened(held).file.get(), room.data(), room.size(), file_offset(request.offset)));
  return with_header(Type::read, message, static_cast<std::size_t>(size));
}

Twrite::Reply Session::handle(const Twrite& request) {
  const Held held = fids_.get(request.fid);
  const Bytes data = request.data;
  if (held.attribute) {
    AttributeValue& value = *held.attribute;
    const std::lock_guard lock(value.mutex);
    if (value.name.empty()) throw Refusal{EBADF};
    if (request.offset != value.written || !within(value.written, data.size(), value.bytes.size())) {
      throw Refusal{EINVAL};
    }
    value.written += as_text(data).copy(value.bytes.data() + value.written, data.size());
    return {static_cast<std::uint32_t>(data.size())};
  }
  // The kernel drops the bits for every writer but root, and they may have been set since the file was opened.
  if (geteuid() == 0 && (or_refuse(fcntl(opened(held).file.get(), F_GETFL)) & O_ACCMODE) != O_RDONLY)
    drop_set_id(*held.node);
  const ssize_t size =
      or_refuse(pwrite(opened(held).file.get(), data.data(), data.size(), file_offset(request.offset)));
  return {static_cast<std::uint32_t>(size)};
}

Done Session::handle(const Tfsync& request) {
  const Held held = fids_.get(request.fid);
  const int file = opened(held).file.get();
  or_refuse(request.data_only != 0 ? fdatasync(file) : fsync(file));
  return {};
}

Buffer Session::handle(const Treaddir& request) {
  const Held held = usable(request.fid);
  OpenFile& directory = opened(held);
  const Node& node = *held.node;
  if (!node.is(S_IFDIR)) throw Refusal{ENOTDIR};
  const Buffer message = room_for(request.count);
  const std::span<std::byte> room = data_of(message);

  // An entry grows by at most a sixth on its way into the reply. Reading no more than fits spares a seek for each
  // request, which on some file systems takes time in proportion to the offset.
  const std::size_t capacity = std::max(room.size() / 7 * 6, sizeof(dirent64));
  const auto native = std::make_unique_for_overwrite<char[]>(capacity + sizeof(dirent64));
  const std::lock_guard lock(directory.mutex);
  if (std::exchange(directory.listing_offset, std::nullopt) != request.offset || request.offset == 0) {
    or_refuse(lseek(directory.file.get(), file_offset(request.offset), SEEK_SET));
  }
  const auto size = static_cast<std::size_t>(or_refuse(getdents64(directory.file.get(), native.get(), capacity)));

  Encoder entries(room.data());
  std::uint64_t offset = request.offset;
  for (std::size_t place = 0; place < size;) {
    const auto& entry = *reinterpret_cast<const dirent64*>(&native[place]);
    const Name name = entry.d_name;
    if (entries.size() + DirectoryEntry::fixed_size + name.size() > room.size()) {
      if (place == 0) throw Refusal{EINVAL};
      return with_header(Type::readdir, message, entries.size());
    }
    struct stat status = node.first_status();
    status.st_mode = DTTOIF(entry.d_type);
    if (name != ".." || !export_->root()->same_as(status)) status.st_ino = entry.d_ino;
    offset = static_cast<std::uint64_t>(entry.d_off);
    entries.put(DirectoryEntry{export_->qid(status), offset, entry.d_type, name});
    place += entry.d_reclen;
  }
  directory.listing_offset = offset;
  return with_header(Type::readdir, message, entries.size());
}

}  // namespace yonder::ninep::server
