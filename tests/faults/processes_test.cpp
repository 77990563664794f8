// Forks, kills, users, namespaces and sandboxes.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <latch>
#include <thread>

#include "support/network.hpp"
#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Processes, Pair, on_every_transport());
YONDER_TEST_GROUP(NoPrivileges, Pair, with_each_memory(on_soft_device()));
YONDER_TEST_GROUP(Sandboxes, Pair, with_each_memory(on({Transport::shm})));

// A check of the harness, which matters under the address sanitizer.
TEST(ForkedChildren, AreNotBlamedForWhatOnlyAThreadOfTheirParentPointsTo) {
  alone([] {
    std::latch holding(1);
    std::latch forked(1);
    const std::jthread holder([&] {
      const std::string held(page, 'x');
      holding.count_down();
      forked.wait();
      EXPECT_EQ(held.back(), 'x');
    });
    holding.wait();
    expect_child_passes(fork_child([] {}));
    forked.count_down();
  });
}

TEST_P(Processes, ThatForkKeepTheirTrafficWhileTheChildHasItsOwn) {
  run_unconnected(echo_for_everyone, [](End& client) {
    client.peer = client.meet();
    const Buffer adopted = client.zeros(large_message, Memory::adopted);
    client.grants.push_back(client.peer.grant(client.zeros(page), all_rights).wait());
    auto inherited = std::make_unique<Context>();
    expect_echoes(client, client.peer, 10);
    const std::string address = client.server_address();
    for (const bool tidy : {false, true}) {
      const pid_t child = fork_child([&] {
        EXPECT_FALSE(inherited->domain() == Domain::process_default());
        if (tidy) {
          client.peer = {};
          client.grants.clear();
          inherited.reset();
        }
        End own(client.settings, client.transport, Memory::pool);
        own.peer = own.context.connect(address).wait();
        expect_echoes(own, own.peer, 20);
      });
      expect_echoes(client, client.peer, 50);
      expect_child_passes(child);
      // After a fork, a store must not move the page from under a device.
      fill_pattern(adopted.bytes(), tidy ? 1 : 2);
      client.peer.send(adopted).wait();
      EXPECT_TRUE(has_pattern(client.peer.receive().wait(), tidy ? 1 : 2));
    }
  });
}

TEST_P(Processes, ThatDieAreMissedAndFreeTheirPortThoughTheirChildLives) {
  run(
      [](End& server) {
        server.expect_working();
        fork_child([] {
          announce("child lives");
          sleep_until("never");
        });
      },
      [](End& client) {
        client.expect_working();
        client.serve_until("child lives");
        kill_role("server");
        const auto start = Clock::now();
        expect_error(client.expect_broken(), Errc::peer_lost);
        expect_within(start, limit(1s));
        expect_success([&] { return client.context.listen(client.server_address()); });
      });
}

TEST_P(Processes, ThatWereKilledCanListenOnTheirPortAgainAtOnce) {
  const auto first = [](End& end) {
    end.listen(has_ports_of_its_own(end.transport) ? unpinned_address() : "");
    echo_for_everyone(end);
    end.context.run();
  };
  const auto second = [](End& end) {
    end.serve_until("first ended");
    end.listener = end.context.listen(end.server_address());
    end.tell("restarted");
    end.context.run(echo(end.meet()));
  };
  const auto client = [](End& end) {
    const std::string address = address_on(end.transport, Address::parse(end.server_address()).port);
    Connection old = end.context.connect(address).wait();
    expect_echoes(end, old, 1);
    kill_role("first");
    end.stay_away_until("restarted");
    end.peer = end.context.connect(address).wait();
    expect_echoes(end, end.peer, 10);
    end.peer.close().wait();
  };
  play({role("first", first), role("second", second), role("client", client)});
}

/// Moves the peer's pattern of 1 MiB both ways, with a peer that does the same.
void exchange_memory(End& end) {
  end.offer(end.pattern(mib, 1));
  const Remote remote = end.offered();
  const Buffer copy = end.zeros(mib);
  end.peer.read(copy, remote).wait();
  EXPECT_TRUE(has_pattern(copy.bytes(), 1));
  end.peer.write(copy, remote).wait();
  end.expect_working();
}

TEST_P(NoPrivileges, NorLockedMemoryAreNeededToRegisterAGibibyte) {
  const auto unprivileged = [this](const char* name) {
    return Role{name, [this, name] {
                  set_limit(RLIMIT_MEMLOCK, 64 * kib);
                  become_nobody();
                  End end(settings, GetParam().transport, GetParam().client);
                  if (name == std::string_view("server")) end.listen();
                  end.peer = end.meet();
                  const Buffer memory = end.memory == Memory::pool ? end.context.allocate(gib) : end.zeros(gib);
                  end.offer(memory);
                  const Remote last_page = end.offered().slice(gib - page, page);
                  end.peer.write(end.pattern(page, 1), last_page, bytes_of("written")).wait();
                  end.peer.receive().wait();
                  EXPECT_TRUE(has_pattern(memory.bytes().last(page), 1));
                  end.serve_until(leave_with_the_other(name));
                }};
  };
  play({unprivileged("server"), unprivileged("client")});
}

void mount_privately(const char* kind, const char* folder) {
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount(kind, folder, kind, 0, nullptr) != 0) {
    cannot_run(std::string("cannot mount ") + folder + " in a namespace");
  }
}

TEST_P(NoPrivileges, AndNoFilesAreLeftBehindByAKill) {
  alone([this] {
    static constexpr std::array folders{"/dev/shm", "/tmp", "/run", "/var/tmp"};
    enter_namespaces(CLONE_NEWNS);
    for (const char* const folder : folders) mount_privately("tmpfs", folder);
    const pid_t child = fork_child([this] {
      End end(settings, GetParam().transport, GetParam().client);
      end.listen();
      Connection near = end.context.connect(end.server_address()).wait();
      end.peer = end.meet();
      near.write(end.pattern(mib, 1), end.offer(end.zeros(mib)).remote()).wait();
      raise(SIGKILL);
    });
    int status = 0;
    must(waitpid(child, &status, 0), "waitpid");
    EXPECT_EQ(WTERMSIG(status), SIGKILL);
    for (const char* const folder : folders) EXPECT_EQ(entries_of(folder).size(), 0U) << folder;
  });
}

void visit_expecting(End& client, Transport expected) {
  client.peer = client.meet();
  EXPECT_EQ(client.peer.transport(), expected) << client.peer.transport_reason();
  exchange_memory(client);
  client.peer.close().wait();
}

void host_on_every_transport(End& server) {
  server.listen(unpinned_address());
  server.peer = server.meet();
  exchange_memory(server);
  server.peer.closed().wait();
}

TEST_P(Sandboxes, WithOtherProcessMountAndUserNamespacesStillShareMemory) {
  const Role visitor = role("client", [](End& client) { visit_expecting(client, Transport::shm); });
  const auto contained = [&visitor] {
    enter_namespaces(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS);
    expect_child_passes(fork_child([&visitor] {
      EXPECT_EQ(getpid(), 1);
      mount_privately("proc", "/proc");
      visitor.body();
    }));
    // The leak checker would need a new process, and the namespace has ended with its first.
    std::_Exit(HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  };
  play({role("server", host_on_every_transport), {"container", contained}});
}

TEST_P(Sandboxes, OfAnotherUserGetTcpAndAreToldWhy) {
  const Role visitor = role("client", [](End& client) {
    const std::string pinned = address_on(Transport::shm, Address::parse(client.server_address()).port);
    expect_mentions(ending_of(client.context.connect(pinned)).what(), "user");
    visit_expecting(client, Transport::iwarp);
    expect_mentions(client.peer.transport_reason(), "user");
  });
  const auto stranger = [&visitor] {
    if (!become_nobody()) cannot_run("only root can start a process of another user");
    visitor.body();
  };
  play({role("server", host_on_every_transport), {"stranger", stranger}});
}

/// From now on, reaching into another process kills this one.
void forbid_access_to_other_processes() {
  std::array<sock_filter, 6> program{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
                                      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
                                      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_getfd, 1, 0),
                                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                                      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog filter{.len = program.size(), .filter = program.data()};
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) != 0) {
    cannot_run("this kernel has no seccomp filters");
  }
}

TEST_P(Sandboxes, ThatForbidReachingIntoOtherProcessesStillShareMemory) {
  const auto server = [](End& end) {
    forbid_access_to_other_processes();
    host_on_every_transport(end);
  };
  const auto client = [](End& end) {
    forbid_access_to_other_processes();
    visit_expecting(end, Transport::shm);
  };
  play({role("server", server), role("client", client)});
}

}  // namespace
}  // namespace yonder::test
