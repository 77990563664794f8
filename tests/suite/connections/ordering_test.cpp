// The order in which the operations of one connection take effect.
#include "support/end.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Order, Pair, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(SoftOrder, Pair, with_every_pairing(on_soft_device()));

Memory other_than(Memory memory) { return memory == Memory::pool ? Memory::adopted : Memory::pool; }

TEST_P(Order, PutsDataBeforeItsNoticeAndNothingPastTheGrant) {
  const std::size_t rounds = scaled(full_size() ? 10'000 : 1250);
  settings.patience = full_size() ? 300s : 30s;
  static constexpr std::size_t guard = 4 * kib;
  run(
      [&](End& server) {
        const Buffer memory = server.zeros(mib + 2 * guard);
        const Buffer granted = memory.slice(guard, mib);
        server.offer(granted);
        for (std::size_t round = 0; round < rounds; ++round) {
          const Message notice = server.peer.receive().wait();
          ASSERT_TRUE(notice.is_notice());
          // The end first: it would be the last to come.
          ASSERT_TRUE(has_pattern(granted.bytes().last(64), 1, round + mib - 64));
          ASSERT_TRUE(has_pattern(granted.bytes(), 1, round));
          server.provoke(bytes_of("next"));
        }
        if (!checks_grant_bounds(server.transport)) return;
        server.expect_broken();
        EXPECT_TRUE(is_zero(memory.bytes().first(guard)));
        EXPECT_TRUE(is_zero(memory.bytes().last(guard)));
      },
      [&](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.pattern(mib + rounds, 1);
        for (std::size_t round = 0; round < rounds; ++round) {
          client.peer.write(source.slice(round, mib), remote, bytes_of("written")).wait();
          client.peer.receive().wait();
        }
        if (!checks_grant_bounds(client.transport)) return report_left_out("window bounds");
        const Remote one_more(remote.address(), mib + 1, remote.key());
        expect_access_refused(client.transport, ending_of(client.peer.write(source.slice(0, mib + 1), one_more,
                                                                            bytes_of("written"))));
      });
}

TEST_P(Order, NeverShowsACommitWordBeforeTheDataInOtherMemory) {
  const std::size_t rounds = scaled(40);
  static constexpr std::size_t size = 2 * mib;
  run(
      [&](End& server) {
        const Buffer data = server.zeros(size);
        const Buffer commit = server.zeros(8, other_than(server.memory));
        server.offer(data);
        server.offer(commit);
        for (std::size_t round = 1; round <= rounds; ++round) {
          while (peek(commit.bytes(), 0) != round) std::this_thread::yield();
          ASSERT_EQ(peek(data.bytes(), size - 1), round);
          server.context.poll();
          ASSERT_TRUE(is_filled_with(data.bytes(), static_cast<std::uint8_t>(round)));
          server.peer.send("next").wait();
        }
      },
      [&](End& client) {
        const Remote data = client.offered();
        const Remote commit = client.offered();
        const Buffer source = client.zeros(size);
        const Buffer word = client.zeros(8, Memory::pool);
        const bool atomics = client.peer.capabilities().atomics && std::endian::native == std::endian::little;
        for (std::size_t round = 1; round <= rounds; ++round) {
          fill_with(source.bytes(), static_cast<std::uint8_t>(round));
          fill_with(word.bytes().first(1), static_cast<std::uint8_t>(round));
          Results results;
          results.start(client.peer.write(source, data));
          if (atomics && round % 2 == 0) {
            results.start(client.peer.fetch_add(commit, 1));
          } else {
            results.start(client.peer.write(word, commit));
          }
          client.peer.receive().wait();
          client.serve_until(results);
          ASSERT_EQ(results.count(Errc::ok), 2U);
        }
      });
}

TEST_P(Order, LetsTheLastWriteWinAndAReadSeeIt) {
  run([](End& server) { server.offer(server.zeros(mib)); },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer large = client.pattern(mib, 1);
        const Buffer small = client.zeros(16, other_than(client.memory));
        const Buffer copy = client.zeros(32, other_than(client.memory));
        for (std::size_t round = 0; round < scaled(20); ++round) {
          fill_pattern(small.bytes(), round);
          client.context.run(when_all(client.peer.write(large, remote, {.unconfirmed = round % 2 == 0}),
                                      client.peer.write(small, remote.slice(mib - 16, 16)),
                                      client.peer.read(copy, remote.slice(mib - 32, 32))));
          ASSERT_TRUE(has_pattern(copy.bytes().first(16), 1, mib - 32));
          ASSERT_TRUE(has_pattern(copy.bytes().last(16), round));
        }
      });
}

TEST_P(Order, KeepsAFencedWriteBehindAnEarlierRead) {
  static constexpr std::size_t size = 4 * mib;
  run([](End& server) { server.offer(server.pattern(size, 1)); },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer copy = client.zeros(size);
        const Buffer tail = client.zeros(64, Memory::pool);
        for (std::size_t round = 0; round < scaled(10); ++round) {
          fill_pattern(tail.bytes(), round + 2, size - 64);
          client.context.run(when_all(client.peer.read(copy, remote),
                                      client.peer.write(tail, remote.slice(size - 64, 64), {.fenced = true})));
          ASSERT_TRUE(has_pattern(copy.bytes().last(64), round + 1, size - 64));
        }
      });
}

TEST_P(Order, PutsUnconfirmedWritesBeforeALaterSend) {
  run(
      [](End& server) {
        const Buffer memory = server.zeros(100 * 5000);
        server.offer(memory);
        server.peer.receive().wait();
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer reused = client.zeros(5000);
        for (std::size_t offset = 0; offset < remote.size(); offset += 5000) {
          fill_pattern(reused.bytes(), 1, offset);
          client.peer.write(reused, remote.slice(offset, 5000), {.unconfirmed = true}).wait();
        }
        client.peer.send("written").wait();
      });
}

TEST_P(Order, LetsTheOthersFinishWhenOneOf64IsCancelled) {
  static constexpr std::size_t size = 64 * kib;
  static constexpr std::size_t victim = 40;
  settings.both({.send_depth = 16});
  run(
      [](End& server) {
        const Buffer memory = server.zeros(64 * size);
        server.offer(memory);
        const bool skipped = server.serve_until("ended") == "not started";
        for (std::size_t i = 0; i < 64; ++i) {
          const Bytes part = memory.bytes().subspan(i * size, size);
          EXPECT_TRUE(i == victim && skipped ? is_zero(part) : has_pattern(part, 1, i * size)) << "write " << i;
        }
        server.expect_working();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.pattern(64 * size, 1);
        const std::stop_source stop;
        Results writes;
        for (std::size_t i = 0; i < 64; ++i) {
          Operation<> write = client.peer.write(source.slice(i * size, size), remote.slice(i * size, size));
          writes.start(i == victim ? std::move(write).until(stop.get_token()) : std::move(write));
        }
        stop.request_stop();
        client.serve_until(writes);
        const bool skipped = errc_of(writes[victim]) != Errc::ok;
        if (skipped) expect_harmless(writes[victim], Errc::cancelled);
        EXPECT_EQ(writes.count(Errc::ok), skipped ? 63U : 64U);
        client.tell("ended", skipped ? "not started" : "written");
        client.expect_working();
      });
}

TEST_P(SoftOrder, StoresTheLastByteOfAWriteLast) {
  const std::size_t rounds = scaled(200);
  const auto size_in = [](std::size_t round) { return 2 + round * round * 7; };
  run(
      [&](End& server) {
        const Buffer memory = server.zeros(size_in(rounds));
        server.offer(memory);
        for (std::size_t round = 1; round <= rounds; ++round) {
          const Bytes written = memory.bytes().first(size_in(round));
          while (peek(written, written.size() - 1) != round) std::this_thread::yield();
          for (const std::size_t offset : {written.size() - 2, written.size() / 2, std::size_t{0}}) {
            ASSERT_EQ(peek(written, offset), round) << "byte " << offset << " of " << written.size();
          }
          server.peer.send("next").wait();
        }
      },
      [&](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.zeros(size_in(rounds));
        for (std::size_t round = 1; round <= rounds; ++round) {
          const Buffer part = source.slice(0, size_in(round));
          fill_with(part.bytes(), static_cast<std::uint8_t>(round));
          client.peer.write(part, remote).wait();
          client.peer.receive().wait();
        }
      });
}

}  // namespace
}  // namespace yonder::test
