#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/descriptor.hpp"
#include "managers.hpp"
#include "support/network.hpp"
#include "support/resources.hpp"
#include "yonder/counter.hpp"

namespace yonder::test {
namespace {

std::string socket_of(std::string_view prefix, pid_t process = getpid()) {
  return std::string(prefix) + std::to_string(process);
}

/// Empty if it cannot connect.
Descriptor open_reader(const std::string& name) {
  Descriptor reader(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  name.copy(address.sun_path, name.size());
  if (name.front() == '@') address.sun_path[0] = '\0';
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  return connect(reader.get(), reinterpret_cast<sockaddr*>(&address), size) == 0 ? std::move(reader) : Descriptor();
}

std::string read_to_end(const Descriptor& reader) {
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = read(reader.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), static_cast<std::size_t>(size));
  }
  return text;
}

bool reports_at(const std::string& name) { return read_to_end(open_reader(name)).ends_with("]}\n"); }

class StatisticsSockets : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    unsetenv("YONDER_STATS");
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string folder = "/tmp/yonder-test-XXXXXX";
};

TEST_F(StatisticsSockets, OpenByTheOptionOrTheVariableAndEndWithTheLastDomain) {
  alone([] {
    const std::string name = socket_of("@yonder-stats-");
    const Domain quiet;
    EXPECT_FALSE(open_reader(name));
    {
      const Domain first({.statistics_socket = true});
      static_cast<void>(Domain({.statistics_socket = true}));
      expect_mentions(read_to_end(open_reader(name)), R"({"version":1,"pid":)" + std::to_string(getpid()));
    }
    EXPECT_FALSE(open_reader(name));
    for (const auto& [value, opens] :
         {std::pair("1", true), {" On\r", true}, {"0", false}, {"", false}, {"/no/such/folder/", false}}) {
      setenv("YONDER_STATS", value, 1);
      const Domain domain;
      EXPECT_EQ(reports_at(name), opens) << value;
    }
  });
}

TEST_F(StatisticsSockets, NameTheCauseIfTheyCannotOpen) {
  alone([] {
    const auto open = [](std::string prefix) {
      return ending_of([&] { return Domain({.statistics_socket = true, .statistics_prefix = prefix}); });
    };
    for (const std::string& prefix : std::vector<std::string>{"", "word", "@a\nb", "@" + std::string(100, 'a')}) {
      expect_error(open(prefix), Errc::invalid_argument);
    }
    expect_mentions(open("/no/such/folder/").what(), "No such file");
  });
}

TEST_F(StatisticsSockets, AtAPathAreTheOwnersAndLeaveNothingForLong) {
  const std::string prefix = folder + "/app-";
  const auto killed = [&] {
    const Domain domain({.statistics_socket = true, .statistics_prefix = prefix});
    announce("open");
    sleep_until("never");
  };
  const auto next = [&] {
    sleep_until("open");
    umask(0);
    ASSERT_EQ(chdir(folder.c_str()), 0);
    std::ofstream("app-999999999") << "not a socket";
    setenv("YONDER_STATS", "./app-", 1);
    std::optional<Domain> domain(std::in_place);
    struct stat status{};
    ASSERT_EQ(stat(socket_of(prefix).c_str(), &status), 0);
    EXPECT_EQ(status.st_mode & 0777, 0600U);
    EXPECT_TRUE(reports_at(socket_of(prefix, process_of("killed"))));
    expect_child_passes(fork_child([&] { domain.reset(); }));
    EXPECT_TRUE(reports_at(socket_of(prefix)));

    const pid_t dead = process_of("killed");
    kill_role("killed");
    sleep_until([&] { return kill(dead, 0) != 0; });
    domain.reset();
    domain.emplace();
    ASSERT_EQ(chdir("/"), 0);
    domain.reset();
    EXPECT_EQ(entries_of(folder), std::set<std::string>{"app-999999999"});
  };
  play({{"killed", killed}, {"next", next}});
}

TEST_F(StatisticsSockets, TellAnotherUserNothing) {
  const auto owner = [] {
    const Domain domain({.statistics_socket = true});
    announce("open");
    sleep_until("stranger ended");
  };
  const auto stranger = [] {
    sleep_until("open");
    if (!become_nobody()) cannot_run("only root can become another user");
    const Descriptor reader = open_reader(socket_of("@yonder-stats-", process_of("owner")));
    ASSERT_TRUE(reader);
    EXPECT_EQ(read_to_end(reader), "");
  };
  play({{"owner", owner}, {"stranger", stranger}});
}

TEST_F(StatisticsSockets, LetStuckReadersHoldUpNothingAndHoldLittle) {
  alone([] {
    std::vector<Counter> bulk;  // So that a report is more than a socket's buffer takes.
    for (int i = 0; i < 400; ++i) bulk.emplace_back("bulk_" + std::to_string(i), std::string(1000, 'x'));
    const ManagerPair pair(address_on(Transport::iwarp), {.domain = {.statistics_socket = true}});
    const std::string name = socket_of("@yonder-stats-");
    const std::size_t descriptors = open_descriptors();
    std::vector<Descriptor> stuck;
    for (int i = 0; i < 20; ++i) {
      pollfd begun{stuck.emplace_back(open_reader(name)).get(), POLLIN, 0};
      ASSERT_EQ(poll(&begun, 1, -1), 1);
    }
    EXPECT_LE(open_descriptors(), descriptors + stuck.size() + 16);

    const ConnectionId id = pair.client.connect(pair.address).wait().connection;
    pair.client.send(id, "served").wait();
    pair.client.close(id).wait();
    const std::string report = read_to_end(open_reader(name));
    expect_mentions(report, R"("connections_made":4,"sends":1,)");
    EXPECT_TRUE(report.ends_with("]}\n"));
    EXPECT_LT(read_to_end(stuck.front()).size(), report.size() * 9 / 10) << "the oldest was not dropped";
    stuck.pop_back();  // A reader that hangs up raises no SIGPIPE.
    EXPECT_TRUE(reports_at(name));
  });
}

}  // namespace
}  // namespace yonder::test
