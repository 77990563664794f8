#include "connection/statistics/socket_name.hpp"

#include <dirent.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder::detail {
namespace {

/// Leaves room in sun_path for the process id, a suffix and the final zero.
constexpr std::size_t longest_prefix = sizeof(sockaddr_un::sun_path) - 12;
constexpr int most_namesakes = 100;

Descriptor make_unix_socket() {
  return {socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot make the statistics socket"};
}

/// `call` is bind or connect. Gives errno, or 0.
int use_name(decltype(connect) call, const Descriptor& socket, std::string_view name) noexcept {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t length = name.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (name.front() == '@') address.sun_path[0] = '\0';
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + length);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0 ? 0 : errno;
}

/// A killed program cannot remove its socket, so the next one with that prefix does.
void remove_dead_sockets(std::string_view prefix) {
  const std::string folder(prefix.substr(0, prefix.rfind('/') + 1));
  const std::string_view stem = prefix.substr(folder.size());
  constexpr auto close_listing = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(opendir(folder.c_str()));
  if (!listing) return;
  while (const dirent* entry = readdir(listing.get())) {
    std::string_view rest = entry->d_name;
    if (!rest.starts_with(stem)) continue;
    rest.remove_prefix(stem.size());
    const pid_t owner = parse_number<pid_t>(take_until(rest, '.')).value_or(0);
    if (owner <= 0 || (!rest.empty() && !parse_number<unsigned>(rest))) continue;
    const std::string path = folder + entry->d_name;
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0 || !S_ISSOCK(status.st_mode) || status.st_uid != geteuid()) continue;
    // A live program may be between its bind and its listen.
    if (owner != getpid() && kill(owner, 0) == 0) continue;
    if (use_name(connect, make_unix_socket(), path) == ECONNREFUSED) unlink(path.c_str());
  }
}

std::string absolute_path(const std::string& path) {
  if (path.front() == '/') return path;
  const std::unique_ptr<char, void (*)(void*)> folder(get_current_dir_name(), std::free);
  if (!folder) throw system_error("cannot find the folder of the statistics socket");
  return fmt::format("{}/{}", folder.get(), path);
}

}  // namespace

NamedSocket::NamedSocket(std::string_view prefix) : socket_(make_unix_socket()) {
  const bool abstract = prefix.starts_with('@');
  if (prefix.size() > longest_prefix || (!abstract && prefix.find('/') == std::string_view::npos) ||
      std::ranges::any_of(prefix, [](unsigned char letter) { return letter < ' '; })) {
    throw make_error(Errc::invalid_argument,
                     "'{}' is no prefix for the statistics socket: give a path with a slash, or @NAME, of up to {} "
                     "bytes",
                     printable(prefix.substr(0, 2 * longest_prefix)), longest_prefix);
  }
  if (!abstract) remove_dead_sockets(prefix);
  // Linux gives the file the socket's mode, so it is never open to others, whatever the umask.
  if (fchmod(get(), S_IRUSR | S_IWUSR) != 0) throw system_error("cannot protect the statistics socket");
  // Processes of different PID namespaces may have the same id.
  for (int namesakes = 0;; ++namesakes) {
    std::string name = fmt::format("{}{}", prefix, getpid());
    if (namesakes > 0) name += fmt::format(".{}", namesakes);
    std::string path = abstract ? "" : absolute_path(name);
    int error = use_name(bind, socket_, name);
    if (error == EADDRINUSE && namesakes + 1 < most_namesakes) continue;
    if (error == 0 && listen(get(), 64) != 0) {
      error = errno;
      if (!abstract) unlink(path.c_str());
    }
    if (error != 0) throw system_error("cannot open the statistics socket " + printable(name), error);
    path_ = std::move(path);
    return;
  }
}

NamedSocket::~NamedSocket() {
  if (!path_.empty()) unlink(path_.c_str());
}

}  // namespace yonder::detail
