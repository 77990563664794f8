// Memory that is read-only, cut short or forbidden, and memory that must be given back.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>

#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/system.hpp"
#include "yonder/rdma.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(BadMemory, Pair, on_soft_device());
YONDER_TEST_GROUP(FreedMemory, Pair, on({Transport::shm}));
YONDER_TEST_GROUP(NoSharedMemory, Pair, on({Transport::shm}));
YONDER_TEST_GROUP(ClosedConnections, Pair, on({Transport::iwarp}));

/// As a sandbox does, for this thread and those that it starts.
void filter_system_calls(std::span<sock_filter> steps) {
  const sock_fprog program{static_cast<unsigned short>(steps.size()), steps.data()};
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

void deny_system_call(std::uint32_t number, std::uint32_t error) {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  filter_system_calls(steps);
}

void expect_writes_refused(End& client, const Remote& remote, std::size_t size) {
  const Mapping memory(size);
  fill_pattern(memory.bytes(), 1);
  std::byte* const middle = memory.bytes().data() + size / page / 2 * page;
  must(mprotect(middle, page, PROT_READ), "mprotect");
  const Buffer buffer = client.domain.adopt(memory.bytes());
  expect_harmless(client.peer.grant(buffer, Access::write), Errc::invalid_argument);
  expect_harmless(client.domain.share(buffer, Access::atomic), Errc::invalid_argument);
  expect_harmless(client.peer.receive_into(buffer), Errc::invalid_argument);
  expect_mentions(expect_error(client.peer.read(buffer, remote.slice(0, size)), Errc::invalid_argument).what(),
                  "read-only");
  const rdma::ProtectionDomain protection(rdma::Device::soft());
  for (const Access access : {Access::local_write, Access::write}) {
    expect_error([&] { return rdma::MemoryRegion(protection, memory.bytes(), access); }, Errc::invalid_argument);
  }

  expect_success([&] { return rdma::MemoryRegion(protection, memory.bytes(), Access::read); });
  expect_success(client.peer.grant(buffer, Access::read));
  expect_success(client.peer.write(buffer, remote));
  must(mprotect(middle, page, PROT_READ | PROT_WRITE), "mprotect");
  fill_with(memory.bytes(), 0);
  expect_success(client.peer.read(buffer, remote.slice(0, size)));
  EXPECT_TRUE(has_pattern(memory.bytes(), 1));
}

TEST_P(BadMemory, ThatIsReadOnlyInAnyPartMayBeReadButNotWritten) {
  run([](End& server) { server.offer(server.zeros(mib)); },
      [](End& client) {
        const Remote remote = client.offered();
        for (const bool old_kernel : {false, true}) {
          if (old_kernel) deny_system_call(SYS_ioctl, ENOTTY);
          for (const std::size_t size : {std::size_t{page}, 20 * kib, mib}) {
            SCOPED_TRACE(std::to_string(size) + (old_kernel ? " bytes, with no PROCMAP_QUERY" : " bytes"));
            expect_writes_refused(client, remote, size);
          }
        }
      });
}

void map_zeros_there(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  auto* const start = static_cast<char*>(fault->si_addr) - reinterpret_cast<std::uintptr_t>(fault->si_addr) % page;
  // The sanitizers' own mmap is not safe in a handler.
  syscall(SYS_mmap, start, page, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

TEST_P(BadMemory, OfATruncatedFileReachesTheApplicationsHandlerWhileItIsAway) {
  run(
      [](End& server) {
        struct sigaction action{};
        action.sa_flags = SA_SIGINFO;
        action.sa_sigaction = map_zeros_there;
        must(sigaction(SIGBUS, &action, nullptr), "sigaction");
        const File file(memfd_create("truncated", 0), "memfd_create");
        must(ftruncate(file.get(), page), "ftruncate");
        const Mapping memory(file.get(), page, PROT_READ | PROT_WRITE);
        fill_with(memory.bytes(), 1);
        server.offer(server.domain.adopt(memory.bytes()), Access::read);
        must(ftruncate(file.get(), 0), "ftruncate");
        server.tell("truncated");
        server.stay_away_until("read");
        server.grants.clear();
      },
      [](End& client) {
        const Remote remote = client.offered();
        client.serve_until("truncated");
        const Buffer local = client.pattern(64, 1);
        expect_success(client.peer.read(local, remote.slice(0, 64)));
        EXPECT_TRUE(is_zero(local.bytes()));
        client.tell("read");
      });
}

TEST_P(FreedMemory, DoesNotCountAgainstTheLimitOnFileSizes) {
  alone([] {
    set_limit(RLIMIT_FSIZE, 64 * mib);
    const Domain domain({.max_unused_bytes = 0});
    for (std::size_t size = mib; size <= 60 * mib; size += mib) EXPECT_EQ(domain.allocate(size).size(), size);
    expect_mentions(expect_error([&] { return domain.allocate(80 * mib); }, Errc::limit_reached).what(),
                    "ulimit -f");
  });
}

TEST_P(FreedMemory, IsUnmappedByAPeerThatIsIdle) {
  constexpr std::size_t size = 256 * mib;
  const auto has_it_mapped = [] {
    return std::ranges::any_of(shared_mappings(), [](Bytes mapping) { return mapping.size() >= size; });
  };
  settings.both({.keepalive = short_keepalive()});
  run(
      [](End& server) {
        server.offer(server.domain.allocate(size));
        server.serve_until("written");
        server.grants.clear();
        server.domain.trim();
      },
      [&](End& client) {
        client.peer.write(client.zeros(8), client.offered()).wait();
        EXPECT_TRUE(has_it_mapped());
        client.tell("written");
        client.serve_until([&] { return !has_it_mapped(); });
        EXPECT_EQ(client.peer.state(), State::connected);
      });
}

std::size_t anonymous_bytes() {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word && word != "RssAnon:";) continue;
  status >> kibibytes;
  return kibibytes * kib;
}

TEST_P(ClosedConnections, GiveTheirBuffersBack) {
  alone([] {
    Context context;
    Listener listener = context.listen(address_on(Transport::iwarp));
    std::vector<Connection> all;
    std::vector<std::vector<char>> between;  // So that the heap cannot simply shrink.
    const std::array<std::byte, 4 * kib> message{};
    for (int i = 0; i < 40; ++i) {
      all.push_back(context.connect(listener.address()).wait());
      Batch batch = all.back().batch();
      for (int sent = 0; sent < 64; ++sent) batch.send(message);
      all.push_back(listener.accept().wait());
      batch.post().wait();
      for (int received = 0; received < 64; ++received) all.back().receive().wait();
      between.emplace_back(64 * kib);
    }
    const std::size_t open = anonymous_bytes();
    all.clear();
    if (sanitized) return;  // Their allocators keep what is freed, and a shadow of it.
    // The buffers' touched pages come to about twice this. The allocator alone gives back none of them.
    constexpr std::size_t least = 2 * mib;
    const auto deadline = Clock::now() + limit(5s);
    while (anonymous_bytes() + least > open && Clock::now() < deadline) context.sleep(1ms).wait();
    EXPECT_LE(anonymous_bytes() + least, open);
  });
}

// Linux allows it with MSG_TRUNC, but valgrind reports it.
TEST_P(ClosedConnections, NeverReceiveIntoANullBuffer) {
  alone([] {
    constexpr std::uint32_t buffer = offsetof(seccomp_data, args) + 8;
    std::array<sock_filter, 8> steps{
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_recvfrom, 0, 5), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, buffer),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, buffer + 4),
         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
    filter_system_calls(steps);
    Context context;
    Listener listener = context.listen(address_on(Transport::iwarp));
    Connection client = context.connect(listener.address()).wait();
    Connection server = listener.accept().wait();
    server.send("unread").wait();
    expect_success(client.close());
    expect_success(server.closed());
  });
}

struct Ban {
  void (*impose)();
  const char* cause;
};

constexpr std::array bans{Ban{[] { deny_system_call(SYS_memfd_create, EPERM); }, "memfd_create"},
                          Ban{[] { deny_system_call(SYS_memfd_create, ENOSYS); }, "memfd_create"},
                          Ban{[] { set_limit(RLIMIT_FSIZE, mib); }, "ulimit -f"}};

/// The ban comes before the process's first domain.
Role under(const Ban& ban, const Role& role) {
  return {role.name, [=] {
            ban.impose();
            role.body();
          }};
}

TEST_P(NoSharedMemory, MakesAClientTakeIwarpAndSayWhy) {
  for (const Ban& ban : bans) {
    const auto serve = [](End& server) {
      server.listen(unpinned_address());
      echo_for_everyone(server);
      server.serve_until("client ended");
    };
    const auto visit = [&](End& client) {
      client.peer = client.meet();
      EXPECT_NE(client.peer.transport(), Transport::shm);
      expect_mentions(client.peer.transport_reason(), ban.cause);
      expect_echoes(client, client.peer, 10);
    };
    play({role("server", serve), under(ban, role("client", visit))});
  }
}

TEST_P(NoSharedMemory, LeavesAListenerItsOtherTransports) {
  for (const Ban& ban : bans) {
    const auto serve = [&](End& server) {
      expect_mentions(ending_of([&] { return server.context.listen(address_on(Transport::shm)); }).what(),
                      ban.cause);
      server.listen(unpinned_address());
      EXPECT_EQ(std::ranges::count(server.listener->transports(), Transport::shm), 0);
      echo_for_everyone(server);
      server.serve_until("client ended");
    };
    const auto visit = [](End& client) {
      client.peer = client.meet();
      expect_echoes(client, client.peer, 10);
    };
    play({under(ban, role("server", serve)), role("client", visit)});
  }
}

}  // namespace
}  // namespace yonder::test
