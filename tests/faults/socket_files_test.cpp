// shm through a socket file: between namespaces and users, and what becomes of the file.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>
#include <fstream>

#include "support/network.hpp"
#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

class SharedFolder : public Pair {
 protected:
  SharedFolder() {
    if (mkdtemp(folder.data()) == nullptr) must(-1, "mkdtemp");
    must(chmod(folder.c_str(), 0755), "chmod");
    path = folder + "/s";
    address = "shm://" + path;
  }
  ~SharedFolder() override { std::filesystem::remove_all(folder); }

  [[nodiscard]] File bound_socket(int type) const {
    File made(socket(AF_UNIX, type, 0), "socket");
    sockaddr_un name{AF_UNIX, {}};
    path.copy(name.sun_path, path.size());
    must(bind(made.get(), reinterpret_cast<sockaddr*>(&name), sizeof(name)), "bind");
    return made;
  }

  static Role as_nobody(const Role& role) {
    return {role.name, [=] {
              if (!become_nobody()) cannot_run("only root can start a process of another user");
              role.body();
            }};
  }

  std::string folder = "/tmp/yonder-test-XXXXXX";
  std::string path;
  std::string address;
};

YONDER_TEST_GROUP(SocketFiles, SharedFolder, on({Transport::shm}));

TEST_P(SocketFiles, JoinProcessesThatHaveNoNetworkAndGoWithTheListener) {
  const auto isolated = [](const Role& role) {
    return Role{role.name, [=] {
                  enter_namespaces(CLONE_NEWNET | CLONE_NEWIPC);
                  role.body();
                }};
  };
  const auto serve = [&](End& server) {
    server.listen(address);
    EXPECT_EQ(server.listener->address(), address);
    EXPECT_EQ(server.listener->transports(), std::vector{Transport::shm});
    server.peer = server.meet();
    server.listener.reset();
    EXPECT_TRUE(entries_of(folder).empty());
    server.offer(server.pattern(mib, 1));
    server.serve_until("client ended");
  };
  const auto use = [&](End& client) {
    client.peer = client.meet();
    EXPECT_EQ(client.peer.peer_name(), address);
    const Buffer copy = client.zeros(mib);
    client.peer.read(copy, client.offered()).wait();
    EXPECT_TRUE(has_pattern(copy.bytes(), 1));
    expect_mentions(expect_error(client.context.connect(address), Errc::refused).what(), path);
  };
  play({isolated(role("server", serve)), isolated(role("client", use))});
}

TEST_P(SocketFiles, AreReplacedOnlyIfTheyAreStale) {
  alone([&] {
    Context context;
    const auto expect_taken = [&] {
      expect_error([&] { return context.listen(address); }, Errc::address_in_use);
      EXPECT_EQ(entries_of(folder).size(), 1U);
    };
    std::ofstream(path) << "precious";
    expect_taken();
    std::filesystem::remove(path);
    std::filesystem::create_symlink("nowhere", path);
    expect_taken();
    std::filesystem::remove(path);
    {
      const File foreign = bound_socket(SOCK_STREAM);
      must(listen(foreign.get(), 1), "listen");
      expect_taken();
      expect_error(context.connect(address), Errc::protocol);
    }
    expect_error(context.connect(address), Errc::refused);
    std::optional<Listener> first = context.listen(address);
    expect_taken();
    expect_success(context.connect(address));

    std::filesystem::remove(path);
    Listener second = context.listen(address);
    first.reset();
    expect_child_passes(fork_child([&] { const Listener inherited = std::move(second); }));
    expect_success(context.connect(address));
  });
}

TEST_P(SocketFiles, GoToOneOfSeveralListenersThatStartTogether) {
  static_cast<void>(bound_socket(SOCK_SEQPACKET));
  std::vector<Role> roles;
  for (const char* name : {"a", "b", "c", "d"}) {
    roles.push_back(role(name, [this, name](End& end) {
      announce(std::string(name) + " ready");
      for (const char* other : {"a", "b", "c", "d"}) sleep_until(std::string(other) + " ready");
      const Error ending = ending_of([&] { end.listener = end.context.listen(address); });
      announce(std::string(name) + " tried", errc_of(ending) == Errc::address_in_use ? "" : "+");
      std::string winners;
      for (const char* other : {"a", "b", "c", "d"}) winners += sleep_until(std::string(other) + " tried");
      EXPECT_EQ(winners, "+");
    }));
  }
  play(roles);
}

TEST_P(SocketFiles, HavePathsOfUpTo107Bytes) {
  alone([&] {
    Context context;
    const std::string longest = address + std::string(107 - path.size(), 'x');
    const Listener listener = context.listen(longest);
    expect_success(context.connect(longest));
    expect_mentions(expect_error(context.connect(longest + 'x'), Errc::invalid_argument).what(), "107");
    expect_mentions(ending_of([&] { return context.listen(address + "/missing/s"); }).what(), "No such file");
  });
}

TEST_P(SocketFiles, LetAnotherUserInOnlyIfBothEndsExposeTheirPools) {
  constexpr DomainOptions exposed{.expose_pool_to_other_users = true};
  const auto serve = [&](End& server) {
    Context open{Domain(exposed)};
    const Listener closed = server.context.listen(address + "-closed");
    const Listener loosened = server.context.listen(address + "-loosened");
    must(chmod((path + "-loosened").c_str(), 0666), "chmod");
    const Listener by_port = open.listen(address_on(Transport::shm));
    const Listener by_path = open.listen(address);
    server.tell("listening", by_port.address());
    server.serve_until([&] { return open.poll(), announced("client ended").has_value(); });
  };
  const auto use = [&](End& client) {
    const std::string port = client.server_address();
    Context open{Domain(exposed)};
    for (const Error& error :
         {ending_of(client.context.connect(address)), ending_of(open.connect(address + "-closed")),
          ending_of(open.connect(address + "-loosened"))}) {
      expect_mentions(error.what(), "expose_pool_to_other_users");
    }
    expect_mentions(expect_error(open.connect(port), Errc::unsupported).what(), "different users");
    expect_success(open.connect(address));
  };
  play({role("server", serve), as_nobody(role("client", use))});
}

TEST_P(SocketFiles, OfAnotherUserBringNoFileThatCanShrinkIntoThisProcess) {
  settings.domain.expose_pool_to_other_users = true;
  const auto serve = [&](End& server) {
    server.listen(address);
    server.peer = server.meet();
    for (const int seals : {0, F_SEAL_SHRINK}) {
      const File file(memfd_create(seals == 0 ? "shrinkable" : "sealed", MFD_ALLOW_SEALING), "memfd_create");
      must(ftruncate(file.get(), page), "ftruncate");
      must(fcntl(file.get(), F_ADD_SEALS, seals), "seal");
      const Buffer buffer = server.domain.adopt_file(file.get(), 0, page, {.allow_unsealed = true});
      fill_pattern(buffer.bytes(), 1);
      server.offer(buffer);
    }
    server.serve_until("client ended");
  };
  const auto use = [](End& client) {
    const auto maps = [](std::string_view name) {
      std::string all;
      std::getline(std::ifstream("/proc/self/maps"), all, '\0');
      return all.find(name) != all.npos;
    };
    client.peer = client.meet();
    const std::array remotes{client.offered(), client.offered()};
    // Files are asked for one at a time, so the first has been answered once the second is mapped.
    for (const Buffer copy = client.zeros(page); !maps("memfd:sealed");) {
      for (const Remote& remote : remotes) {
        client.peer.read(copy, remote).wait();
        ASSERT_TRUE(has_pattern(copy.bytes(), 1));
      }
    }
    EXPECT_FALSE(maps("memfd:shrinkable"));
  };
  play({role("server", serve), as_nobody(role("client", use))});
}

}  // namespace
}  // namespace yonder::test
