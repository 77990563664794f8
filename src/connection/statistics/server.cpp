#include "connection/statistics/server.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <list>
#include <map>
#include <mutex>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "connection/statistics/socket_name.hpp"
#include "yonder/statistics.hpp"

namespace yonder::detail {

/// Sends each reader one report, and hangs up. Its thread sleeps until there is one, and holds no lock while it
/// sends.
class StatisticsServer {
 public:
  explicit StatisticsServer(std::string_view prefix)
      : socket_(prefix), thread_(start_thread("yonder-stats", [this] { run(); })) {}
  StatisticsServer(const StatisticsServer&) = delete;
  StatisticsServer& operator=(const StatisticsServer&) = delete;
  ~StatisticsServer() {
    stop_.raise();
    thread_.join();
  }

 private:
  /// Together they bound what stuck readers can make us hold.
  static constexpr std::size_t most_readers = 16;
  static constexpr std::chrono::seconds patience{10};

  struct Delivery {
    Descriptor socket;
    std::string report;
    Clock::time_point deadline;
    std::size_t sent = 0;

    /// Returns whether it is over.
    bool advance() noexcept {
      while (sent < report.size()) {
        const ssize_t taken = send(socket.get(), report.data() + sent, report.size() - sent, MSG_NOSIGNAL);
        if (taken < 0) return errno != EAGAIN || Clock::now() >= deadline;
        sent += static_cast<std::size_t>(taken);
      }
      return true;
    }
  };

  void run() noexcept {
    while (wait()) {
      try {
        admit();
      } catch (...) {
        log::write(log::Area::connection, log::Level::warn, "cannot report statistics: {}", current_error().what());
        // Without a free descriptor, the socket stays readable.
        if (pollfd stop{stop_.get(), POLLIN, 0}; poll(&stop, 1, 250) > 0) return;
      }
      deliveries_.remove_if([](Delivery& delivery) { return delivery.advance(); });
    }
  }

  /// Returns false once it is to stop.
  bool wait() noexcept {
    std::array<pollfd, 2 + most_readers> watched{{{stop_.get(), POLLIN, 0}, {socket_.get(), POLLIN, 0}}};
    std::size_t count = 2;
    for (const Delivery& delivery : deliveries_) watched[count++] = {delivery.socket.get(), POLLOUT, 0};
    const timespec timeout =
        deliveries_.empty() ? timespec{} : to_timespec(deliveries_.front().deadline - Clock::now());
    ppoll(watched.data(), count, deliveries_.empty() ? nullptr : &timeout, nullptr);
    return watched[0].revents == 0;
  }

  void admit() {
    const int accepted = accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return;
    Descriptor reader(accepted, "cannot accept a reader");
    // An abstract name has no permissions. Root is let in, as it is to any file.
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(reader.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
    if (peer.uid != geteuid() && peer.uid != 0) return;
    if (deliveries_.size() == most_readers) deliveries_.pop_front();
    deliveries_.push_back({std::move(reader), statistics_report(), Clock::now() + patience});
  }

  NamedSocket socket_;
  Signal stop_;
  std::list<Delivery> deliveries_;  ///< Oldest first.
  std::thread thread_;
};

namespace {

struct StatisticsServers {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<StatisticsServer>> by_prefix;
};

std::shared_ptr<StatisticsServer> server_for(std::string_view prefix) {
  auto& servers = per_process<StatisticsServers>();
  const std::lock_guard lock(servers.mutex);
  std::erase_if(servers.by_prefix, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<StatisticsServer>& known = servers.by_prefix[std::string(prefix)];
  std::shared_ptr<StatisticsServer> server = known.lock();
  if (!server) known = server = std::make_shared<StatisticsServer>(prefix);
  return server;
}

}  // namespace

std::vector<std::shared_ptr<StatisticsServer>> serve_statistics(const DomainOptions& options) {
  std::vector<std::shared_ptr<StatisticsServer>> servers;
  if (options.statistics_socket) servers.push_back(server_for(options.statistics_prefix));

  constexpr std::array<std::string_view, 5> no{"", "0", "off", "no", "false"};
  constexpr std::array<std::string_view, 4> yes{"1", "on", "yes", "true"};
  const char* variable = secure_getenv("YONDER_STATS");
  const std::string_view wish = trim(variable == nullptr ? "" : variable);
  if (find_name(no, wish)) return servers;
  try {
    servers.push_back(server_for(find_name(yes, wish) ? options.statistics_prefix : wish));
  } catch (const Error& error) {
    log::write(log::Area::connection, log::Level::error, "YONDER_STATS: {}", error.what());
  }
  return servers;
}

}  // namespace yonder::detail
