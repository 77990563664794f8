#include "dropin/system/sysfs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <charconv>
#include <filesystem>
#include <map>

#include "dropin/objects.hpp"

namespace yonder::dropin::sysfs {
namespace {

using Kind = Node::Kind;
using Tree = std::map<std::string, Node>;

constexpr std::string_view class_folder = "/sys/class/infiniband";
constexpr std::string_view device_folder = "/dev/infiniband";
constexpr std::string_view memfd_prefix = "yonder:";

/// Until then, no descriptor needs a look. Relaxed: whoever has the descriptor has synchronised with its opener.
std::atomic<bool> any_opened = false;

/// As the kernel writes a GID or GUID.
std::string in_groups(Bytes bytes) {
  std::string text;
  for (Reader reader(bytes.data()); text.size() * 2 < bytes.size() * 5;) {
    text += fmt::format("{:04x}:", reader.get<std::uint16_t>());
  }
  text.pop_back();
  return text;
}

/// The formats are those of Linux's Documentation/ABI/stable/sysfs-class-infiniband.
Tree make_tree() {
  Tree tree;
  const auto add = [&](std::string path, Kind kind, const std::string& text = {}) {
    tree[path] = {kind, path, kind == Kind::file ? text + '\n' : text};
    for (path.erase(path.rfind('/')); is_claimed(path.c_str()); path.erase(path.rfind('/'))) {
      tree[path] = {Kind::folder, path, {}};
    }
  };
  const ibv_device& device = *the_device();
  const auto file = [&](std::string_view name, const std::string& text) {
    add(fmt::format("{}/{}", device.ibdev_path, name), Kind::file, text);
  };
  add(fmt::format("{}/{}", device_folder, device.dev_name), Kind::device);

  const ibv_device_attr whole = describe_device();
  file("node_type", "1: CA");
  file("node_desc", "yonder's soft device");
  file("fw_ver", whole.fw_ver);
  file("node_guid", in_groups(std::as_bytes(std::span(&whole.node_guid, 1))));
  file("sys_image_guid", in_groups(std::as_bytes(std::span(&whole.sys_image_guid, 1))));
  file("device/numa_node", "-1");

  const rdma::PortAttributes port = rdma::Device::soft().ports().front();
  file("ports/1/state", port.active ? "4: ACTIVE" : "1: DOWN");
  file("ports/1/phys_state", port.active ? "5: LinkUp" : "3: Disabled");
  file("ports/1/link_layer", "Ethernet");
  file("ports/1/rate", "2.5 Gb/sec (1X SDR)");
  file("ports/1/cap_mask", fmt::format("{:#010x}", port_capabilities));
  file("ports/1/pkeys/0", fmt::format("{:#x}", the_partition_key));
  for (const char* name : {"ports/1/lid", "ports/1/sm_lid"}) file(name, "0x0");
  for (const char* name : {"ports/1/lid_mask_count", "ports/1/sm_sl"}) file(name, "0");
  for (const rdma::GidEntry& gid : port.gids) {
    // An address's label, such as eth0:1, is no interface.
    const std::string interface = gid.interface.substr(0, gid.interface.find(':'));
    const rdma::Gid value = rdma::Gid::of(gid.address);
    file(fmt::format("ports/1/gids/{}", gid.index), in_groups(std::as_bytes(std::span(value.bytes))));
    file(fmt::format("ports/1/gid_attrs/types/{}", gid.index), "RoCE v2");
    file(fmt::format("ports/1/gid_attrs/ndevs/{}", gid.index), interface);
    // A NIC's port has one interface, and scripts take the first that they find.
    if (gid.index == 0) add(fmt::format("{}/device/net/{}", device.ibdev_path, interface), Kind::folder);
  }
  file(fmt::format("ports/1/gids/{}", port.gids.size()), in_groups(std::array<std::byte, 16>{}));
  return tree;
}

/// Takes the first name off a path, past slashes and dots.
std::string_view take_name(std::string_view& path) noexcept {
  for (;;) {
    path.remove_prefix(std::min(path.size(), path.find_first_not_of('/')));
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(name.size());
    if (name != ".") return name;
  }
}

bool is_under(std::string_view path, std::string_view folder) noexcept {
  while (!folder.empty()) {
    if (take_name(path) != take_name(folder)) return false;
  }
  return true;
}

/// Empty unless it is one of ours.
std::string_view path_of(int descriptor, std::span<char> room) noexcept {
  std::array<char, 32> link{"/proc/self/fd/"};
  std::to_chars(&link[std::strlen(link.data())], &link.back(), descriptor);
  const ssize_t size = readlink(link.data(), room.data(), room.size());
  std::string_view target(room.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
  for (const std::string_view part : {std::string_view("/memfd:"), memfd_prefix}) {
    if (!target.starts_with(part)) return {};
    target.remove_prefix(part.size());
  }
  return target.substr(0, target.rfind(" (deleted)"));
}

Node node_at(const std::filesystem::path& given) {
  const Uncancellable uncancellable;
  std::string path = given.lexically_normal();
  if (path.size() > 1 && path.back() == '/') path.pop_back();
  if (!is_claimed(path.c_str())) return {Kind::outside, path, {}};
  Tree tree = make_tree();
  return std::move(tree[path]);
}

}  // namespace

const char* Node::stand_in() const noexcept {
  switch (kind) {
    case Kind::file: return "/proc/version";
    case Kind::folder: return "/proc";
    case Kind::device: return "/dev/null";
    case Kind::outside: return path.c_str();
    case Kind::missing: break;
  }
  return "/proc/self/missing/file";
}

ino_t Node::inode() const noexcept { return std::hash<std::string>()(path) >> 1 | 1; }

int Node::open(int flags) const noexcept {
  const auto refuse = [](int error) { return errno = error, -1; };
  if (kind != Kind::file && kind != Kind::folder) return ::open(stand_in(), flags & ~O_CREAT, 0);
  if ((flags & O_ACCMODE) != O_RDONLY) return refuse(kind == Kind::file ? EACCES : EISDIR);
  if ((flags & O_DIRECTORY) != 0 && kind == Kind::file) return refuse(ENOTDIR);
  const Uncancellable uncancellable;
  std::array<char, 250> name{};
  path.copy(&name[memfd_prefix.copy(name.data(), name.size())], name.size() - memfd_prefix.size() - 1);
  any_opened.store(true, std::memory_order_relaxed);
  const int file = memfd_create(name.data(), MFD_ALLOW_SEALING | ((flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0));
  if (file < 0) return file;
  if (pwrite(file, text.data(), text.size(), 0) >= 0 && fcntl(file, F_ADD_SEALS, F_SEAL_WRITE) == 0) return file;
  const int error = errno;
  close(file);
  return refuse(error);
}

bool is_claimed(const char* path) noexcept {
  return path != nullptr && *path == '/' && (is_under(path, class_folder) || is_under(path, device_folder));
}

std::optional<Node> find(int folder, const char* path) noexcept {
  const bool relative = path == nullptr || *path != '/';
  if (relative ? folder < 0 || !any_opened.load(std::memory_order_relaxed) : !is_claimed(path)) return {};
  const int error = errno;
  std::array<char, 300> room;
  const std::string_view start = relative ? path_of(folder, room) : "/";
  std::optional<Node> found;
  try {
    if (!start.empty()) found = node_at(std::filesystem::path(start) / (path == nullptr ? "" : path));
  } catch (...) {
    report_failure();
    found.emplace();
  }
  errno = error;
  return found;
}

dirent* entry_of(const Node& folder, std::size_t index) noexcept {
  static std::mutex mutex;
  static auto& entries = *new std::map<std::string, dirent>;
  const Uncancellable uncancellable;
  try {
    std::vector<std::pair<std::string, Node>> names{{".", folder}, {"..", folder}};
    for (auto& [path, node] : make_tree()) {
      const std::size_t slash = path.rfind('/');
      if (path.compare(0, slash, folder.path) == 0) names.emplace_back(path.substr(slash + 1), std::move(node));
    }
    if (index >= names.size()) return nullptr;
    const auto& [name, node] = names[index];
    const std::lock_guard lock(mutex);
    const auto [place, is_new] = entries.try_emplace(folder.path + '/' + name);
    dirent& entry = place->second;
    if (!is_new) return &entry;
    entry.d_ino = node.inode();
    entry.d_reclen = sizeof(entry);
    entry.d_type = node.kind == Kind::folder ? DT_DIR : node.kind == Kind::file ? DT_REG : DT_CHR;
    name.copy(entry.d_name, sizeof(entry.d_name) - 1);
    return &entry;
  } catch (...) {
    report_failure();
    return nullptr;
  }
}

}  // namespace yonder::dropin::sysfs
