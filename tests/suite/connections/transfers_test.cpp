// Reads, writes and atomics: what they move, and what they refuse.
#include <fcntl.h>
#include <sys/mman.h>

#include "support/end.hpp"
#include "support/system.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Transfers, Pair, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(LaneTransfers, Pair, with_every_pairing(on({Transport::shm})));
YONDER_TEST_GROUP(Atomics, Pair, with_each_memory(on_every_transport()));
YONDER_TEST_GROUP(Mappings, Pair, on_every_transport());

void offer_zeros_then_work(End& server) {
  const Buffer memory = server.zeros(256);
  server.offer(memory);
  server.expect_working();
  server.serve_until("client done");
  EXPECT_TRUE(is_zero(memory.bytes()));
}

void write_and_read_back(End& client) {
  const Remote remote = client.offered();
  const Buffer source = client.zeros(remote.size());
  const Buffer copy = client.zeros(remote.size());
  for (const std::size_t size : {1, 2, 7, 8, 9, 64, 65, 1000, 4096, 8193, 65'535, 65'536, 65'537, 1'048'581}) {
    const std::size_t offset = 1 + size % 13;
    const std::size_t around = offset + size + 16;
    fill_pattern(source.bytes().subspan(5, size), size);
    client.peer.write(source.slice(5, size), remote.slice(offset, size)).wait();
    client.peer.read(copy.slice(3, around), remote).wait();
    EXPECT_TRUE(is_zero(copy.bytes().first(3 + offset)));
    EXPECT_TRUE(has_pattern(copy.bytes().subspan(3 + offset, size), size));
    EXPECT_TRUE(is_zero(copy.bytes().subspan(3 + offset + size, 64)));
    fill_with(copy.bytes().first(3 + around), 0);
    client.peer.write(copy.slice(0, around), remote).wait();
  }
}

TEST_P(Transfers, MoveExactlyTheirBytesAtEverySizeAndAlignment) {
  run([](End& server) { server.offer(server.zeros(mib + 200)); }, write_and_read_back);
}

TEST_P(LaneTransfers, MoveTheirBytesFromEveryWordOfACacheLine) {
  static constexpr std::size_t size = 64 * kib + 8;
  run(
      [](End& server) {
        server.offer(server.zeros(size + 64));
        for (std::size_t offset = 0; offset < 64; offset += 8)
          EXPECT_TRUE(has_pattern(server.peer.receive().wait(), offset));
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer memory = client.zeros(size + 64);
        const Buffer copy = client.zeros(size);
        for (std::size_t offset = 0; offset < 64; offset += 8) {
          const Buffer source = memory.slice(offset, size);
          fill_pattern(source.bytes(), offset);
          client.peer.write(source, remote.slice(offset, size)).wait();
          client.peer.read(copy, remote.slice(offset, size)).wait();
          EXPECT_TRUE(has_pattern(copy.bytes(), offset));
          client.peer.send(source).wait();
        }
      });
}

TEST_P(Transfers, MoveTheirBytesWithChecksumsOn) {
  settings.client.tuning.crc = GetParam().client == Memory::pool;
  settings.server.connection.tuning.crc = !settings.client.tuning.crc || GetParam().server == Memory::pool;
  run([](End& server) { server.offer(server.zeros(mib + 200)); }, write_and_read_back);
}

TEST_P(Transfers, ThatSucceededAreInThePeersMemory) {
  run(
      [](End& server) {
        const Buffer memory = server.zeros(2 * mib);
        server.offer(memory);
        // A look before the library is entered, where it could catch up on bytes that are still on their way.
        sleep_until("written");
        EXPECT_NE(peek(memory.bytes(), memory.size() - 1), 0);
        server.context.poll();
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
      },
      [](End& client) {
        const Remote remote = client.offered();
        client.peer.write(client.pattern(2 * mib, 1), remote).wait();
        announce("written");
      });
}

TEST_P(Transfers, TakeListsOfRangesWithOneResultAndOneNotice) {
  static constexpr std::size_t count = 300;
  static constexpr std::size_t length = 777;
  settings.both({.send_depth = 16});
  run(
      [](End& server) {
        const std::array halves{server.zeros(count / 2 * length), server.zeros(count / 2 * length)};
        for (const Buffer& half : halves) server.offer(half);
        const Message notice = server.peer.receive().wait();
        EXPECT_TRUE(notice.is_notice());
        EXPECT_EQ(notice.text(), "all there");
        for (std::size_t i = 0; i < count; ++i) {
          ASSERT_TRUE(has_pattern(halves.at(i % 2).bytes().subspan(i / 2 * length, length), 1, i * length));
        }
        server.expect_working();
      },
      [](End& client) {
        const Remote even = client.offered();
        const Remote odd = client.offered();
        const auto ranges_of = [&](const Buffer& local) {
          std::vector<Range> ranges;
          for (std::size_t i = 0; i < count; ++i) {
            ranges.push_back(
                {local.slice(i * length, length), (i % 2 == 0 ? even : odd).slice(i / 2 * length, length)});
          }
          return ranges;
        };
        const Buffer copy = client.zeros(count * length);
        client.peer.write(ranges_of(client.pattern(count * length, 2))).wait();
        client.peer.read(ranges_of(copy)).wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 2));
        client.peer.write(ranges_of(client.pattern(count * length, 1)), bytes_of("all there")).wait();
        client.expect_working();
      });
}

TEST_P(Transfers, BeyondTheQueueDepthWaitTheirTurn) {
  settings.both({.send_depth = 4});
  const std::size_t count = scaled(2000);
  run([&](End& server) { server.offer(server.pattern(count * 100, 1)); },
      [&](End& client) {
        const Remote remote = client.offered();
        const Buffer copy = client.zeros(count * 100);
        Results reads;
        for (std::size_t i = 0; i < count; ++i) {
          reads.start(client.peer.read(copy.slice(i * 100, 100), remote.slice(i * 100, 100)));
        }
        client.serve_until(reads);
        EXPECT_EQ(reads.count(Errc::ok), count);
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
      });
}

TEST_P(Transfers, RunBothWaysAtOnce) {
  const auto exchange = [](End& end) {
    const std::size_t size = scaled(8 * mib);
    const Buffer inbox = end.zeros(size);
    const Buffer source = end.pattern(size, 1);
    const Buffer copy = end.zeros(size);
    end.offer(inbox, Access::write);
    end.offer(source, Access::read);
    const Remote their_inbox = end.offered();
    const Remote their_source = end.offered();
    end.context.run(when_all(end.peer.read(copy, their_source), end.peer.write(source, their_inbox, bytes_of("in")),
                             end.peer.receive()));
    EXPECT_TRUE(has_pattern(copy.bytes(), 1));
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  };
  run(exchange, exchange);
}

TEST_P(Transfers, OfZeroBytesSucceedEvenWithANullPointer) {
  run(
      [](End& server) {
        server.offer(server.zeros(0));
        server.offer(server.context.adopt(std::span<std::byte>()));
        server.offer(server.zeros(8));
        for (int i = 0; i < 5; ++i) EXPECT_EQ(server.peer.receive().wait().size(), 0U);
        EXPECT_EQ(server.peer.receive_into(Buffer()).wait(), 0U);
        EXPECT_TRUE(server.peer.receive().wait().is_notice());
        const Message gathered = server.peer.receive().wait();
        EXPECT_EQ(gathered.size(), 8U);
        EXPECT_TRUE(has_pattern(gathered, 1));
        server.expect_working();
      },
      [](End& client) {
        Connection& peer = client.peer;
        const std::array remotes{client.offered(), client.offered(), client.offered(), Remote()};
        const Buffer bytes = client.pattern(8, 1);
        const std::array empties{Buffer(), client.zeros(0), client.context.adopt(std::span<std::byte>()),
                                 bytes.slice(8, 0)};
        for (const Buffer& empty : empties) {
          for (const Remote& remote : remotes) {
            expect_success(peer.write(empty, remote));
            expect_success(peer.read(empty, remote));
          }
          expect_success(peer.send(empty));
        }
        expect_success(peer.send(Bytes()));
        expect_success(peer.send(std::span<const Buffer>()));
        expect_success(peer.write(std::span<const Range>()));
        expect_success(peer.read(std::span<const Range>()));
        expect_success(peer.batch().post());
        expect_success(peer.write(Buffer(), Remote(), Bytes()));
        const std::array pieces{empties[0], bytes.slice(0, 3), empties[1],
                                empties[2], bytes.slice(3, 5), empties[3]};
        expect_success(peer.send(pieces));
        const std::array ranges{Range{}, Range{bytes, remotes[2]}, Range{empties[2], remotes[1]}};
        expect_success(peer.write(ranges));
        expect_success(peer.read(ranges));
        client.expect_working();
      });
}

TEST_P(Transfers, WithABadArgumentAreRefusedBeforeAnythingStarts) {
  run(offer_zeros_then_work, [](End& client) {
    Connection& peer = client.peer;
    const Remote remote = client.offered();
    const Buffer fits = client.pattern(256, 1);
    const Buffer too_long = client.pattern(257, 1);
    expect_harmless(peer.write(too_long, remote), Errc::invalid_argument);
    expect_harmless(peer.read(too_long, remote), Errc::invalid_argument);
    expect_harmless(peer.write(too_long, remote, bytes_of("never")), Errc::invalid_argument);
    const std::array ranges{Range{fits, remote}, Range{too_long, remote}};
    expect_harmless(peer.write(ranges), Errc::invalid_argument);
    expect_harmless(peer.batch().write(fits, remote).send(fits).read(too_long, remote).post(),
                    Errc::invalid_argument);
    const Buffer foreign = Domain().allocate(256);
    expect_error(peer.write(foreign, remote), {Errc::invalid_argument, Errc::local_access});
    expect_error(peer.grant(foreign, Access::read), {Errc::invalid_argument, Errc::local_access});
    client.expect_working();
  });
}

TEST_P(Transfers, InABatchRunInOrderWithOneResult) {
  settings.both({.send_depth = 8});
  run(
      [](End& server) {
        const Buffer memory = server.zeros(100 * kib);
        server.offer(memory);
        EXPECT_EQ(server.peer.receive().wait().text(), "first");
        EXPECT_EQ(server.peer.receive().wait().size(), large_message);
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.pattern(100 * kib, 1);
        const Buffer copy = client.zeros(100 * kib);
        const Buffer overwritten = client.pattern(100 * kib, 2);
        Batch batch = client.peer.batch();
        batch.send(bytes_of("first")).write(overwritten, remote);
        for (std::size_t i = 0; i < 100; ++i) batch.write(source.slice(i * kib, kib), remote.slice(i * kib, kib));
        batch.send(source.slice(0, large_message)).read(copy, remote).post().wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        expect_error([&batch] { batch.post().wait(); }, Errc::invalid_state);
      });
}

TEST_P(Atomics, GiveTheEarlierValue) {
  run(
      [](End& server) {
        if (!server.has_atomics()) return;
        const Buffer words = server.zeros(24);
        set_word(words.bytes(), 0x0102'0304'0506'0708, 8);
        server.offer(words, Access::atomic);
        server.serve_until("client done");
        EXPECT_EQ(word_at(words.bytes(), 8), 4U);
        EXPECT_EQ(word_at(words.bytes(), 0) | word_at(words.bytes(), 16), 0U);
      },
      [](End& client) {
        if (!client.has_atomics()) return;
        Connection& peer = client.peer;
        const Remote word = client.offered().slice(8, 16);
        EXPECT_EQ(peer.fetch_add(word, 0xff).wait(), 0x0102'0304'0506'0708U);
        EXPECT_EQ(peer.compare_swap(word, 5, 6).wait(), 0x0102'0304'0506'0807U);
        EXPECT_EQ(peer.compare_swap(word, 0x0102'0304'0506'0807, UINT64_MAX).wait(), 0x0102'0304'0506'0807U);
        EXPECT_EQ(peer.fetch_add(word, 2).wait(), UINT64_MAX);
        EXPECT_EQ(peer.statistics().atomics, 4U);
        const Buffer before = client.zeros(16);
        peer.batch()
            .fetch_add(before.slice(0, 8), word, 2)
            .compare_swap(before.slice(8, 8), word, 3, 4)
            .post()
            .wait();
        EXPECT_EQ(word_at(before.bytes(), 0), 1U);
        EXPECT_EQ(word_at(before.bytes(), 8), 3U);
      });
}

TEST_P(Atomics, OnAMisalignedOrShortWordAreRefusedBeforeTheyStart) {
  run(offer_zeros_then_work, [](End& client) {
    const Remote remote = client.offered();
    if (client.has_atomics()) {
      for (const Remote& word : {remote.slice(1, 8), remote.slice(4, 8), remote.slice(8, 7), Remote()}) {
        expect_harmless(client.peer.fetch_add(word, 1), Errc::invalid_argument);
        expect_harmless(client.peer.compare_swap(word, 0, 1), Errc::invalid_argument);
      }
      expect_harmless(client.peer.batch().fetch_add(client.zeros(4), remote, 1).post(), Errc::invalid_argument);
    }
    client.expect_working();
  });
}

File file_with_pattern(std::size_t size, std::size_t seed) {
  File file(memfd_create("data", MFD_CLOEXEC), "memfd_create");
  must(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
  fill_pattern(Mapping(file.get(), size, PROT_READ | PROT_WRITE).bytes(), seed);
  return file;
}

TEST_P(Mappings, ThatAreReadOnlyServeAsSourcesAndNothingElse) {
  run(
      [](End& server) {
        const Buffer memory = server.zeros(mib);
        server.offer(memory);
        const Buffer copy = server.zeros(mib);
        server.peer.read(copy, server.offered()).wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        EXPECT_TRUE(has_pattern(server.peer.receive().wait(), 1));
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
        server.expect_working();
      },
      [](End& client) {
        const Mapping mapping(file_with_pattern(mib, 1).get(), mib, PROT_READ);
        const Buffer constant = client.context.adopt(Bytes(mapping.bytes()));
        const Buffer declared = client.context.adopt(mapping.bytes(), {.read_only = true});
        const Remote remote = client.offered();
        for (const Buffer& source : {constant, declared}) {
          const auto refusals = {Errc::invalid_argument, Errc::local_access};
          expect_error(client.peer.read(source, remote), refusals);
          expect_error(client.peer.receive_into(source), refusals);
          expect_error(client.peer.grant(source, Access::write), refusals);
          expect_error(client.domain.share(source, Access::read | Access::atomic), refusals);
        }
        client.offer(constant, Access::read);
        client.peer.write(declared, remote).wait();
        client.peer.send(constant).wait();
        client.expect_working();
        client.grants.clear();
      });
}

TEST_P(Mappings, OfAFileTakeWritesIntoTheFile) {
  run(
      [](End& server) {
        const File file = file_with_pattern(mib, 1);
        const Mapping mapping(file.get(), mib, PROT_READ | PROT_WRITE);
        Grant& grant = server.offer(server.context.adopt(mapping.bytes()));
        server.peer.receive().wait();
        grant.revoke().wait();
        const Mapping other(file.get(), mib, PROT_READ);
        EXPECT_TRUE(has_pattern(other.bytes().first(100), 1));
        EXPECT_TRUE(has_pattern(other.bytes().subspan(100), 2));
      },
      [](End& client) {
        const Remote remote = client.offered().slice(100, mib - 100);
        client.peer.write(client.pattern(mib - 100, 2), remote, bytes_of("written")).wait();
      });
}

}  // namespace
}  // namespace yonder::test
