#include "cli/stats/sockets.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>

#include "base/descriptor.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli::stats {
namespace {

/// Ample for the 16,384 connections of several listeners.
constexpr std::size_t largest_report = 128 << 20;

std::vector<std::string> abstract_listeners() {
  std::ifstream table("/proc/net/unix");
  if (!table) throw_errno("cannot list sockets: /proc/net/unix");
  std::vector<std::string> names;
  for (std::string line; std::getline(table, line);) {
    // The name is the last column, and none before it has an @. Accepted sockets repeat their listener's.
    if (const std::size_t at = line.find(" @"); at != line.npos) names.push_back(line.substr(at + 1));
  }
  return names;
}

std::vector<std::string> socket_files(const std::string& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (std::error_code gone; entry.is_socket(gone)) names.push_back(folder + entry.path().filename().string());
  }
  if (error) throw std::system_error(error, "cannot list " + folder);
  return names;
}

}  // namespace

std::vector<ProgramSocket> find_sockets(const std::string& prefix) {
  std::vector<ProgramSocket> found;
  for (const std::string& name :
       prefix.starts_with('@') ? abstract_listeners() : socket_files(prefix.substr(0, prefix.rfind('/') + 1))) {
    if (!name.starts_with(prefix)) continue;
    std::uint64_t pid = 0;
    const auto [end, error] = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), pid);
    const std::string_view suffix(end);
    const bool namesake = suffix.starts_with('.') && suffix.find_first_not_of("0123456789", 1) == suffix.npos;
    if (error == std::errc{} && (suffix.empty() || namesake)) found.push_back({pid, name});
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::optional<std::string> read_socket(const std::string& name, std::chrono::nanoseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const Descriptor reader(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot make a socket");
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (name.size() >= sizeof(address.sun_path)) throw std::runtime_error("the name is too long for a Unix socket");
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  if (connect(reader.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())) != 0) {
    if (errno == ECONNREFUSED || errno == ENOENT || errno == EACCES) return {};
    if (errno == EAGAIN) throw std::runtime_error("it takes no more readers; the program may be stopped");
    throw_errno("cannot connect");
  }
  ucred owner{};
  socklen_t size = sizeof(owner);
  checked(getsockopt(reader.get(), SOL_SOCKET, SO_PEERCRED, &owner, &size), "cannot tell whose socket it is");
  if (owner.uid != geteuid() && geteuid() != 0) return {};

  std::string text;
  std::array<char, 64 << 10> piece{};
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    pollfd readable{reader.get(), POLLIN, 0};
    if (left.count() <= 0 || checked(poll(&readable, 1, static_cast<int>(left.count())), "cannot wait") == 0) {
      throw std::runtime_error(fmt::format(
          "no whole report within {}; the program may be stopped, or raise --timeout", format_duration(timeout)));
    }
    const ssize_t taken = read(reader.get(), piece.data(), piece.size());
    // A program that ends while we wait in its backlog resets us.
    if (taken < 0 && errno == ECONNRESET && text.empty()) return {};
    if (checked(taken, "cannot read") == 0) return text;
    text.append(piece.data(), static_cast<std::size_t>(taken));
    if (text.size() > largest_report) {
      throw std::runtime_error(fmt::format("the report is longer than {}", format_size(largest_report)));
    }
  }
}

}  // namespace yonder::cli::stats
