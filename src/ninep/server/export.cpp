#include "ninep/server/export.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/errors.hpp"
#include "ninep/codec.hpp"

namespace yonder::ninep::server {
namespace {

/// An identity keeps these bits of the inode number. The others, with the device, are numbered as they turn up.
constexpr unsigned kept_bits = 48;

/// The kernel's own account, which is consistent even while directories are renamed.
std::string location(const Node& node) {
  std::array<char, PATH_MAX> text;
  const auto size = static_cast<std::size_t>(or_refuse(readlink(node.path().c_str(), text.data(), text.size())));
  if (size == text.size()) throw Refusal{ENAMETOOLONG};
  return {text.data(), size};
}

NodePointer open_node(int directory, const char* name) {
  return std::make_shared<Node>(own(openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)));
}

}  // namespace

std::string terminated(Name text) {
  if (text.find('\0') != Name::npos) throw Refusal{EINVAL};
  return std::string(text);
}

Node::Node(Descriptor handle) : handle_(std::move(handle)), first_status_(status()) {}

struct stat Node::status() const {
  struct stat found{};
  or_refuse(fstat(get(), &found));
  return found;
}

bool Node::same_as(const struct stat& other) const noexcept {
  return other.st_dev == first_status_.st_dev && other.st_ino == first_status_.st_ino;
}

std::string Node::path_of(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

Export::Export(const std::string& directory, bool read_only) : read_only_(read_only) {
  std::string action = fmt::format("cannot export {}", directory);
  try {
    root_ = std::make_shared<Node>(own(open(terminated(directory).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)));
    action += " without /proc";
    location(*root_);
  } catch (const Refusal& refusal) {
    throw system_error(action, refusal.number);
  }
}

void Export::require_writable() const {
  if (read_only_) throw Refusal{EROFS};
}

std::string Export::require_inside(const Node& node) const {
  std::string path = location(node);
  if (root_->same_as(node.first_status())) return path;
  // The root is looked up each time, since it may be renamed too.
  const std::string top = location(*root_);
  if (!path.starts_with(top == "/" ? top : top + '/')) throw Refusal{ESTALE};
  return path;
}

std::string Export::entry(const Node& directory, Name name) const {
  if (!is_plain_name(name)) throw Refusal{EINVAL};
  if (!directory.is(S_IFDIR)) throw Refusal{ENOTDIR};
  if (require_inside(directory).size() + 1 + name.size() >= PATH_MAX) throw Refusal{ENAMETOOLONG};
  return std::string(name);
}

NodePointer Export::step(const NodePointer& from, Name name) const {
  if (name != "." && name != "..") return open_node(from->get(), entry(*from, name).c_str());
  if (!from->is(S_IFDIR)) throw Refusal{ENOTDIR};
  const bool stays = name == "." || root_->same_as(from->first_status());
  NodePointer reached = stays ? from : open_node(from->get(), "..");
  // Afterwards, since `from` may be moved at any time.
  require_inside(*reached);
  return reached;
}

Export::Place Export::place_of(const Node& node) const {
  if (root_->same_as(node.first_status())) throw Refusal{EBUSY};
  const std::string path = require_inside(node);
  const std::size_t slash = path.rfind('/');
  // The path may be out of date by now, so what it leads to is checked.
  const std::string parent = path.substr(0, slash + 1);
  Place place{open_node(AT_FDCWD, parent.c_str()), path.substr(slash + 1)};
  if (!node.same_as(step(place.directory, place.name)->first_status())) throw Refusal{ENOENT};
  return place;
}

Qid Export::qid(const struct stat& status) {
  const std::uint8_t type = S_ISDIR(status.st_mode) ? Qid::directory : S_ISLNK(status.st_mode) ? Qid::symlink : 0;
  // Linux does not cache a file whose version is 0.
  const auto version = static_cast<std::uint32_t>(status.st_mtim.tv_sec ^ status.st_mtim.tv_nsec);
  return {type, version == 0 ? 1 : version, identity(status.st_dev, status.st_ino)};
}

std::uint64_t Export::identity(dev_t device, std::uint64_t inode) {
  const std::uint64_t high = inode >> kept_bits;
  if (high == 0 && device == root_->first_status().st_dev) return inode;
  const std::lock_guard lock(mutex_);
  const std::uint64_t prefix = prefixes_.try_emplace({device, high}, prefixes_.size() + 1).first->second;
  if (prefix >> (64 - kept_bits) != 0) {
    prefixes_.erase({device, high});
    throw Refusal{EOVERFLOW};
  }
  return inode ^ (high ^ prefix) << kept_bits;
}

}  // namespace yonder::ninep::server
