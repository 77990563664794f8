// What a program is told when it calls at the wrong time or from the wrong thread, and what a stall must not do.
#include <sys/mman.h>

#include <csignal>
#include <fstream>

#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Mistakes, Pair, on_every_transport());
YONDER_TEST_GROUP(Stalls, Pair, on({Transport::iwarp}));
YONDER_TEST_GROUP(FullPools, Pair, on({Transport::shm}));
YONDER_TEST_GROUP(LongLists, Pair, on({Transport::shm}));

void expect_every_call_flushed(End& end, const Remote& remote, std::string_view cause) {
  const Buffer word = end.zeros(8);
  Connection& peer = end.peer;
  for (const Error& error :
       {ending_of(peer.send("again")), ending_of(peer.read(word, remote)),
        ending_of(peer.write(word, remote).within(1s)), ending_of(peer.grant(word, Access::read)),
        ending_of(peer.batch().send(word).post()), ending_of(peer.receive())}) {
    expect_error(error, Errc::flushed);
    expect_mentions(error.what(), cause);
    EXPECT_EQ(error.scope(), Scope::connection);
  }
}

TEST_P(Mistakes, CallsAfterAMissedDeadlineAreFlushedWithTheCause) {
  settings.both(holding_nothing);
  run([](End& server) { server.offer(server.zeros(8)); },
      [](End& client) {
        const Remote remote = client.offered();
        expect_error(client.peer.send(client.zeros(large_message)).within(1ms), Errc::timed_out);
        expect_every_call_flushed(client, remote, "timed out");
        EXPECT_EQ(expect_error(client.peer.close(), Errc::timed_out).outcome(), Outcome::unknown);
      });
}

TEST_P(Mistakes, CallsAfterThePeerHasFailedAreFlushedWithTheCause) {
  settings.both(holding_nothing);
  run(
      [](End& server) {
        server.offer(server.zeros(8));
        server.serve_until("offered");
        expect_error(server.peer.send(server.zeros(large_message)).within(1ms), Errc::timed_out);
      },
      [](End& client) {
        const Remote remote = client.offered();
        client.tell("offered");
        const Error cause = client.expect_broken();
        EXPECT_EQ(ending_of(client.peer.receive()).code(), cause.code()) << "the first receive brings the news";
        expect_every_call_flushed(client, remote, cause.what());
      });
}

TEST_P(Mistakes, CallsFromAnotherThreadAreRefusedOnlyWhileTheContextRuns) {
  run(
      [](End& server) {
        EXPECT_EQ(server.peer.receive().wait().text(), "handed over");
        server.meet().closed().wait();
      },
      [](End& client) {
        std::jthread([&] { client.peer.send("handed over").wait(); }).join();
        Connection other = client.meet();
        const Buffer word = client.zeros(8);
        const auto intrude = [&] {
          const auto refused = [](const auto& call) {
            expect_mentions(expect_error(call, Errc::invalid_state).what(), "wrong thread");
          };
          refused([&] { return client.peer.send(word); });
          refused([&] { return client.peer.receive_into(word); });
          refused([&] { return client.peer.read(word, Remote()); });
          refused([&] { return client.peer.close(); });
          refused([&] { return client.context.sleep(1ms); });
          refused([&] { return client.context.poll(); });
          other = {};
        };
        bool done = false;
        client.peer.write(word.slice(0, 0), Remote()).then([&](const Result<>&) {
          std::jthread(intrude).join();
          done = true;
        });
        client.serve_until([&] { return done; });
      });
}

TEST_P(Mistakes, BothEndsSendingTooMuchBeforeTheyReceiveIsLogged) {
  settings.both(holding_nothing);
  const auto send_first = [](End& end, const std::string& name, std::string_view other) {
    const int log = memfd_create("log", 0);
    dup2(log, STDERR_FILENO);
    Results send;
    send.start(end.peer.send(end.pattern(large_message, 1)));
    std::string line;
    end.serve_until([&] { return static_cast<bool>(std::getline(std::ifstream("/proc/self/fd/2"), line)); });
    expect_mentions(line, "raise max_held_bytes");
    end.tell(name);
    end.serve_until(other);
    EXPECT_TRUE(has_pattern(end.peer.receive().wait(), 1));
    end.serve_until(send);
  };
  run([&](End& end) { send_first(end, "server logged", "client logged"); },
      [&](End& end) { send_first(end, "client logged", "server logged"); });
}

// The second message gets its whole grace, though that of the first would have run out meanwhile.
TEST_P(Stalls, OfALandingMessageEachGetTheirOwnGrace) {
  settings.both(holding_nothing);
  run(
      [](End& server) {
        const Buffer room = server.zeros(large_message);
        server.serve_until([&] { return server.peer.statistics().receive_queue == 2; });
        freeze("client");
        server.context.sleep(30ms).then([](const Result<>&) { thaw("client"); });
        expect_success(server.peer.receive_into(room).within(1ms));
        freeze("client");
        const auto start = Clock::now();
        expect_error(server.peer.receive_into(room).within(1ms), Errc::timed_out);
        EXPECT_GE(Clock::now() - start, 500ms);
        thaw("client");
      },
      [](End& client) {
        Results sends;
        for (int i = 0; i < 2; ++i) sends.start(client.peer.send(client.zeros(large_message)));
        client.serve_until(sends);
      });
}

TEST_P(FullPools, HoldUpASendToAnEndThatIsNotReceivingOnlyWhileTheyAreFull) {
  settings.domain.max_pool_bytes = 32 * mib;
  run(
      [](End& server) {
        std::vector<Buffer> rest = server.fill_pool();
        server.tell("full");
        server.serve_until([&] { return server.peer.statistics().receive_queue == 1; });
        server.context.sleep(20ms).wait();
        rest.clear();
        server.serve_until("sent");
      },
      [](End& client) {
        client.serve_until("full");
        client.peer.send(client.zeros(mib)).wait();
        client.tell("sent");
      });
}

TEST_P(LongLists, GiveTheLoopTurnsAndStopWhenCancelled) {
  static constexpr std::size_t size = 16 * mib;
  run([](End& server) { server.offer(server.pattern(size, 1)); },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer copy = client.zeros(size);
        for (const std::size_t piece : {std::size_t{256}, 4 * kib, 64 * kib}) {
          fill_with(copy.bytes(), 0);
          std::vector<Range> ranges;
          for (std::size_t at = 0; at < size; at += piece)
            ranges.push_back({copy.slice(at, piece), remote.slice(at, piece)});
          const std::stop_source stop;
          Results read;
          read.start(client.peer.read(ranges).until(stop.get_token()));
          stop.request_stop();
          client.serve_until(read);
          EXPECT_EQ(expect_error(read[0], Errc::cancelled).outcome(), Outcome::unknown);
          EXPECT_TRUE(is_zero(copy.bytes().last(size / 2)));
          expect_error(client.peer.read(ranges).within(0ms), Errc::timed_out);
          client.peer.read(ranges).wait();
          EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        }
      });
}

// Such pieces are posted one by one, and each fits into the bytes that the wire may move in a turn.
TEST_P(LongLists, OfLargePiecesAreNotCopiedByTheCallThatStartsThem) {
  static constexpr std::size_t size = 16 * mib;
  settings.context.standby = Standby::off;
  run([](End& server) { server.offer(server.pattern(size, 1)); },
      [](End& client) {
        const Remote remote = client.offered();
        for (const std::size_t piece : {512 * kib, mib, size}) {
          const Buffer copy = client.zeros(size);
          std::vector<Range> ranges;
          for (std::size_t at = 0; at < size; at += piece)
            ranges.push_back({copy.slice(at, piece), remote.slice(at, piece)});
          Results read;
          read.start(client.peer.read(ranges));
          EXPECT_TRUE(is_zero(copy.bytes().last(size / 2))) << piece;
          client.serve_until(read);
          EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        }
      });
}

const Mapping* stalling_memory = nullptr;

// The target stalls on a protected page, in the middle of copying a Write straight out of the initiator's pool.
TEST_P(LongLists, OfATargetThatStallsPlaceNothingFromAfterTheWriteHasEnded) {
  settings.context.standby = Standby::off;
  run(
      [](End& server) {
        const Mapping memory(large_message);
        server.offer(server.context.adopt(memory.bytes()));
        stalling_memory = &memory;
        signal(SIGSEGV, [](int) {
          announce("stalled");
          sleep_until("reused");
          stalling_memory->protect(PROT_READ | PROT_WRITE);
        });
        memory.protect(PROT_NONE);
        server.tell("protected");
        server.expect_broken();
        EXPECT_EQ(std::ranges::count(memory.bytes(), std::byte{2}), 0);
        server.grants.clear();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.zeros(large_message);
        fill_with(source.bytes(), 1);
        client.serve_until("protected");
        Results write;
        write.start(client.peer.write(source, remote));
        client.serve_until("stalled");
        client.peer = {};
        client.serve_until(write);
        fill_with(source.bytes(), 2);
        announce("reused");
      });
}

}  // namespace
}  // namespace yonder::test
