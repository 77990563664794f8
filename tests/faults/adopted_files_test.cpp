// Files in memory that a program adopts by their descriptor.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "faults/holdings.hpp"
#include "support/network.hpp"
#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(AdoptedFiles, Pair, on_every_transport());
YONDER_TEST_GROUP(AdoptedFilesOnShm, Pair, on({Transport::shm}));

File memory_file(std::size_t size, int seals = F_SEAL_SHRINK, unsigned flags = 0) {
  File file(memfd_create("adopted", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags), "memfd_create");
  must(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  must(fcntl(file.get(), F_ADD_SEALS, seals), "seal");
  return file;
}

File file_in_dev_shm(std::size_t size) {
  File file(open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), "open");
  must(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  return file;
}

/// Its line in the process's map, or nothing.
std::string adopted_mapping() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:adopted") != line.npos || line.find("/dev/shm/#") != line.npos) return line;
  }
  return {};
}

bool maps_an_adopted_file() { return !adopted_mapping().empty(); }

void read_until_mapped(End& client, const Remote& remote) {
  while (!maps_an_adopted_file()) client.peer.read(client.zeros(8), remote.slice(0, 8)).wait();
}

TEST_P(AdoptedFiles, AreTheFilesOwnBytesAsSourceAndAsTarget) {
  static constexpr std::size_t offset = page + 24;
  static constexpr std::size_t size = mib + 3;
  run(
      [](End& server) {
        const File file = memory_file(offset + size + page);
        const Mapping own(file.get(), offset + size + page, PROT_READ | PROT_WRITE);
        fill_pattern(own.bytes().subspan(offset, size), 1);
        const Buffer buffer = server.domain.adopt_file(file.get(), offset, size);
        server.offer(buffer);
        server.peer.receive().wait();
        EXPECT_TRUE(has_pattern(own.bytes().subspan(offset, size), 2));
        EXPECT_TRUE(is_zero(own.bytes().first(offset)) && is_zero(own.bytes().last(page)));
        for (const std::size_t length : {std::size_t{8}, 4 * kib, size})
          server.peer.send(buffer.slice(0, length)).wait();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer local = client.domain.adopt_file(memory_file(size).get(), 0, size);
        client.peer.read(local, remote).wait();
        EXPECT_TRUE(has_pattern(local.bytes(), 1));
        fill_pattern(local.bytes(), 2);
        client.peer.write(local, remote, bytes_of("written")).wait();
        for (int i = 0; i < 3; ++i) EXPECT_TRUE(has_pattern(client.peer.receive().wait(), 2));
      });
}

void expect_direct_access(End& client) {
  const Remote remote = client.offered();
  read_until_mapped(client, remote);
  const Buffer copy = client.zeros(remote.size());
  freeze("server");
  expect_success(client.peer.write(client.pattern(remote.size(), 1), remote).within(limit(5s)));
  expect_success(client.peer.read(copy, remote).within(limit(5s)));
  expect_success(client.peer.fetch_add(remote.slice(0, 8), 0).within(limit(5s)));
  thaw("server");
  EXPECT_TRUE(has_pattern(copy.bytes(), 1));
  client.peer.send("done").wait();
  client.peer.receive().wait();
  client.serve_until([] { return !maps_an_adopted_file(); });
}

void offer_until_done(End& server, Buffer buffer) {
  server.offer(buffer);
  server.peer.receive().wait();
  EXPECT_TRUE(has_pattern(buffer.bytes(), 1));
  server.grants.clear();
  buffer = {};
  server.peer.send("let go").wait();
}

TEST_P(AdoptedFilesOnShm, AreReachedWhileTheirOwnerIsFrozenAndUnmappedOnceItLetsGo) {
  settings.client.keepalive = 0ms;
  run(
      [](End& server) {
        offer_until_done(server, server.domain.adopt_file(memory_file(2 * mib).get(), 8, mib));
        offer_until_done(server,
                         server.domain.adopt_file(file_in_dev_shm(mib).get(), 0, mib, {.allow_unsealed = true}));
      },
      [](End& client) {
        for (int kind = 0; kind < 2; ++kind) expect_direct_access(client);
      });
}

// Only an administrator can give a host huge pages.
TEST_P(AdoptedFilesOnShm, OfHugePagesWorkOrElseSayThatThereAreNone) {
  const auto huge_file = [] { return memory_file(4 * mib, F_SEAL_SHRINK, MFD_HUGETLB); };
  std::ifstream counts("/proc/meminfo");
  std::size_t free_pages = 0;
  for (std::string word; counts >> word && word != "HugePages_Free:";) continue;
  if (counts >> free_pages; free_pages == 0) {
    return alone(
        [&] { expect_error([&] { return Domain().adopt_file(huge_file().get(), 0, mib); }, Errc::out_of_memory); });
  }
  settings.client.keepalive = 0ms;
  run(
      [&](End& server) {
        offer_until_done(server, server.domain.adopt_file(huge_file().get(), 2 * mib + page, mib));
      },
      expect_direct_access);
}

TEST_P(AdoptedFilesOnShm, KeepTheOrderOfOperationsWhileTheyAreHandedOver) {
  static constexpr std::size_t files = 12;
  static constexpr std::size_t steps = 50;
  run(
      [](End& server) {
        for (std::size_t i = 0; i < files; ++i)
          server.offer(server.domain.adopt_file(memory_file(page).get(), 0, page));
      },
      [](End& client) {
        std::vector<Remote> remotes;
        while (remotes.size() < files) remotes.push_back(client.offered().slice(0, 8));
        const Buffer written = client.zeros(8 * files * steps);
        const Buffer seen = client.zeros(written.size());
        Results results;
        for (std::size_t i = 0; i < files * steps; ++i) {
          set_word(written.bytes(), i + 1, 8 * i);
          results.start(client.peer.write(written.slice(8 * i, 8), remotes[i % files], {.fenced = true}));
          results.start(client.peer.read(seen.slice(8 * i, 8), remotes[i % files]));
          client.context.poll();
        }
        client.serve_until(results);
        EXPECT_TRUE(results.failures().empty() && std::ranges::equal(seen.bytes(), written.bytes()));
      });
}

TEST_P(AdoptedFilesOnShm, AreServedByTheirOwnerToAPeerThatIsOutOfDescriptors) {
  run([](End& server) { server.offer(server.domain.adopt_file(memory_file(mib).get(), 0, mib)); },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.pattern(mib, 1);
        const Buffer copy = client.zeros(mib);
        const std::size_t descriptors = open_descriptors();
        set_limit(RLIMIT_NOFILE, 0);
        for (int i = 0; i < 20; ++i) expect_success(client.peer.write(source, remote));
        expect_success(client.peer.read(copy, remote));
        set_limit(RLIMIT_NOFILE, descriptors + 100);
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
      });
}

const Mapping* stalling_source = nullptr;

TEST_P(AdoptedFilesOnShm, AreNotRevokedWhileAPeerIsInsideAWrite) {
  run(
      [](End& server) {
        const Buffer buffer = server.domain.adopt_file(memory_file(page).get(), 0, page);
        Grant& grant = server.offer(buffer);
        server.serve_until("stalled");
        expect_error(grant.revoke().within(10ms), Errc::timed_out);
        announce("go on");
        server.grants.clear();
        EXPECT_TRUE(has_pattern(buffer.bytes(), 1)) << "the destructor waits for the write";
      },
      [](End& client) {
        const Remote remote = client.offered();
        read_until_mapped(client, remote);
        const Mapping memory(page);
        fill_pattern(memory.bytes(), 1);
        const Buffer source = client.domain.adopt(memory.bytes());
        stalling_source = &memory;
        signal(SIGSEGV, [](int) {
          announce("stalled");
          sleep_until("go on");
          stalling_source->protect(PROT_READ);
        });
        memory.protect(PROT_NONE);
        expect_success(client.peer.write(source, remote));
        expect_error(client.peer.write(source, remote), Errc::remote_access);
      });
}

void read_directly_and_fail_to_write(End& client) {
  const Remote remote = client.offered();
  read_until_mapped(client, remote);
  const Buffer copy = client.zeros(page);
  client.peer.read(copy, remote).wait();
  EXPECT_TRUE(has_pattern(copy.bytes(), 1));
  expect_error(client.peer.write(copy, remote), Errc::remote_access);
}

TEST_P(AdoptedFilesOnShm, ThatAreReadOnlyAreReadDirectlyAndNeverWritten) {
  run(
      [](End& server) {
        const File file = memory_file(page);
        fill_pattern(Mapping(file.get(), page, PROT_READ | PROT_WRITE).bytes(), 1);
        const File reading(open(("/proc/self/fd/" + std::to_string(file.get())).c_str(), O_RDONLY), "open");
        const auto adopt = [&](bool read_only) {
          return server.domain.adopt_file(reading.get(), 0, page, {read_only});
        };
        expect_mentions(expect_error([&] { return adopt(false); }, Errc::invalid_argument).what(), "read_only");
        expect_harmless(server.peer.grant(adopt(true), Access::write), Errc::invalid_argument);
        server.offer(adopt(true), Access::read);
      },
      read_directly_and_fail_to_write);
}

TEST_P(AdoptedFilesOnShm, ThatAreSealedAgainstWritingAreMappedInAWayThatOldKernelsAllow) {
  run(
      [](End& server) {
        const File file = memory_file(page);
        fill_pattern(Mapping(file.get(), page, PROT_READ | PROT_WRITE).bytes(), 1);
        must(fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE), "seal");
        server.offer(server.domain.adopt_file(file.get(), 0, page, {.read_only = true}), Access::read);
        expect_mentions(adopted_mapping(), " r--p ");
      },
      read_directly_and_fail_to_write);
}

TEST_P(AdoptedFilesOnShm, ThatWillNotDoAreRefusedWithTheCauseAndLeaveNothing) {
  alone([] {
    const Domain domain;
    const auto expect_refusal = [&](int file, std::uint64_t offset, std::string_view cause) {
      expect_mentions(
          expect_error([&] { return domain.adopt_file(file, offset, page); }, Errc::invalid_argument).what(),
          cause);
    };
    expect_no_leak([&] {
      expect_refusal(-1, 0, "not open");
      expect_refusal(File(open("/dev/zero", O_RDWR), "open").get(), 0, "no memfd");
      expect_refusal(File(open("/proc/self/status", O_RDONLY), "open").get(), 0, "no memfd");
      expect_refusal(memory_file(page).get(), 1, "has 4096 bytes");
      expect_refusal(memory_file(page).get(), UINT64_MAX, "has 4096 bytes");
      expect_refusal(memory_file(page, 0).get(), 0, "F_SEAL_SHRINK");
      expect_refusal(file_in_dev_shm(page).get(), 0, "allow_unsealed");
      expect_refusal(memory_file(page, F_SEAL_SHRINK | F_SEAL_WRITE).get(), 0, "read_only");
      EXPECT_EQ(domain.adopt_file(memory_file(page).get(), 1, 2).size(), 2U);
    });
  });
}

TEST_P(AdoptedFilesOnShm, ThatDoNotFitInDevShmAreAnErrorAndNoSignal) {
  alone([] {
    enter_namespaces(CLONE_NEWNS);
    must(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
    must(mount("small", "/dev/shm", "tmpfs", 0, "size=1m"), "mount");
    const auto adopt = [] {
      return Domain().adopt_file(file_in_dev_shm(2 * mib).get(), 0, 2 * mib, {.allow_unsealed = true});
    };
    EXPECT_EQ(ending_of(adopt).native(), ENOSPC);
  });
}

}  // namespace
}  // namespace yonder::test
