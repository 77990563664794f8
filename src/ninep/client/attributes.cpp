// Copies a file's owner, extended attributes and permissions to another.
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/extended_attributes.hpp"
#include "ninep/client/session.hpp"

namespace yonder::ninep {
namespace {

/// An empty name asks for the list of names.
Task<std::string> read_attribute(const client::Handle& file, std::string_view path, Name name) {
  client::Session& session = file.session();
  client::Handle attribute(session.shared_from_this());
  const auto found = co_await session.call(path, Txattrwalk{file.fid(), attribute.fid(), name});
  attribute.set_held(true);
  const std::uint64_t size = found.reply.value;
  if (size > XATTR_SIZE_MAX) throw client::file_error(path, E2BIG);
  std::string value;
  while (value.size() < size) {
    const auto wanted =
        std::min(static_cast<std::uint32_t>(size - value.size()), session.message_size - io_overhead);
    const auto piece = co_await session.call(path, Tread{attribute.fid(), value.size(), wanted});
    if (piece.reply.value.empty() || piece.reply.value.size() > wanted)
      malformed("an attribute is not of its size");
    value += as_text(piece.reply.value);
  }
  co_return value;
}

Task<ExtendedAttributes> read_attributes(client::Session& session, std::string_view path) {
  const client::Handle file = co_await session.walk(path, Links::follow);
  std::string list;
  try {
    list = co_await read_attribute(file, path, "");
  } catch (const Error& error) {
    if (error.native() != EOPNOTSUPP && error.native() != ENOSYS) throw;
  }
  ExtendedAttributes attributes;
  const std::vector<std::string> names = lasting_attribute_names(list);
  for (const std::string& name : names) attributes[name] = co_await read_attribute(file, path, name);
  co_return attributes;
}

/// Replacing a value with nothing removes it. Servers take the pieces only in order, and act at the clunk.
Task<> write_attribute(client::Session& session, std::string_view path, Name name, Bytes value,
                       std::uint32_t flags) {
  client::Handle attribute = co_await session.walk(path, Links::follow);
  co_await session.call(path, Txattrcreate{attribute.fid(), name, value.size(), flags});
  for (std::size_t done = 0; done < value.size();) {
    const Bytes piece =
        value.subspan(done, std::min<std::size_t>(value.size() - done, session.message_size - io_overhead));
    const auto written = co_await session.call(path, Twrite{attribute.fid(), done, piece});
    if (written.reply.value == 0 || written.reply.value > piece.size()) throw client::file_error(path, EIO);
    done += written.reply.value;
  }
  attribute.set_held(false);
  co_await session.call(path, Tclunk{attribute.fid()});
}

}  // namespace

Task<> Client::copy_attributes(std::string from, std::string to) {
  const Attributes wanted = co_await stat(from);
  const Attributes present = co_await stat(to);
  const client::Handle file = co_await session_->walk(to, Links::follow);
  if (wanted.user != present.user || wanted.group != present.group) {
    co_await session_->call(to, Tsetattr{file.fid(), change::user | change::group, 0, wanted.user, wanted.group});
  }
  const ExtendedAttributes values = co_await read_attributes(*session_, from);
  ExtendedAttributes others = co_await read_attributes(*session_, to);
  for (const auto& [name, value] : values) {
    const bool same = others.contains(name) && others[name] == value;
    others.erase(name);
    if (!same) co_await write_attribute(*session_, to, name, as_bytes(value), 0);
  }
  for (const auto& other : others) co_await write_attribute(*session_, to, other.first, Bytes(), XATTR_REPLACE);
  co_await session_->call(to, Tsetattr{file.fid(), change::mode, wanted.mode & ACCESSPERMS});
}

}  // namespace yonder::ninep
