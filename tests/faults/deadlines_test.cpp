// With `survive_deadlines`, an operation that a stopped peer holds up ends at once, alone, and lets go of its
// buffer.
#include <sys/mman.h>

#include <ranges>
#include <thread>

#include "support/end.hpp"

namespace yonder::test {
namespace {

class Surviving : public Pair {
 protected:
  /// More than the kernel's buffers and the send queue take.
  static constexpr std::size_t beyond_buffers = 40 * mib;

  Surviving() {
    settings.client.survive_deadlines = true;
    settings.client.max_message_size = settings.server.connection.max_message_size = beyond_buffers;
  }
};

YONDER_TEST_GROUP(Deadlines, Surviving, with_each_memory(on_soft_device()));
YONDER_TEST_GROUP(DeadlinesAnywhere, Surviving, on_every_transport());

enum class Cut : std::uint8_t { deadline, stop_token, abandonment };
constexpr std::array every_cut{Cut::deadline, Cut::stop_token, Cut::abandonment};

/// Ends an operation that cannot finish, and gives its error if it has one.
template <class T>
Error cut_short(End& end, Cut how, Operation<T> operation) {
  const auto start = Clock::now();
  Error error(Errc::cancelled, "abandoned");
  const std::stop_source stop;
  if (how == Cut::deadline) {
    error = expect_error(std::move(operation).within(20ms), Errc::timed_out);
  } else if (how == Cut::stop_token) {
    end.context.sleep(20ms).then([stop](const Result<>&) { std::stop_source(stop).request_stop(); });
    error = expect_error(std::move(operation).until(stop.get_token()), Errc::cancelled);
  } else {
    EXPECT_FALSE(std::get<0>(end.context.run(when_any(std::move(operation), end.context.sleep(20ms)))));
  }
  expect_within(start, limit(5s));
  EXPECT_EQ(error.scope(), Scope::operation);
  EXPECT_EQ(end.peer.state(), State::connected);
  return error;
}

/// Memory that is taken back after its operation: adopted memory is unmapped, and pool memory is overwritten.
class Lent {
 public:
  Lent(End& end, std::size_t size, std::size_t seed = 0) {
    if (end.memory == Memory::adopted) mapping_.emplace(size);
    buffer = mapping_ ? end.context.adopt(mapping_->bytes()) : end.context.allocate(size);
    fill_pattern(buffer.bytes(), seed);
  }
  Lent(const Lent&) = delete;
  Lent& operator=(const Lent&) = delete;
  ~Lent() { EXPECT_TRUE(is_filled_with(buffer.bytes(), 0xff)); }

  void take_back() {
    if (!mapping_) return fill_with(buffer.bytes(), 0xff);
    buffer = {};
    mapping_->protect(PROT_NONE);
  }

 private:
  std::optional<Mapping> mapping_;

 public:
  Buffer buffer;
};

/// On shm, only adopted memory needs its owner.
Buffer owned_by_a_peer(End& server, std::size_t size) { return server.zeros(size, Memory::adopted); }

TEST_P(Deadlines, DropTheLateResponsesOfReadsAndAtomicsAndSpareTheOthers) {
  run(
      [](End& server) {
        const Buffer memory = owned_by_a_peer(server, beyond_buffers);
        fill_pattern(memory.bytes().subspan(8), 1, 8);
        server.offer(memory);
        server.expect_working();
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer patient = client.zeros(mib);
        std::deque<Lent> lent;
        Results others;
        freeze("server");
        for (const Cut how : every_cut) {
          lent.emplace_back(client, 100);
          cut_short(client, how, client.peer.read(lent.back().buffer, remote));
          lent.back().take_back();
          others.start(client.peer.read(patient, remote.slice(8, mib)));
          cut_short(client, how, client.peer.fetch_add(remote, 1));
        }
        lent.emplace_back(client, beyond_buffers);
        EXPECT_EQ(cut_short(client, Cut::deadline, client.peer.read(lent.back().buffer, remote)).outcome(),
                  Outcome::unknown);
        lent.back().take_back();
        thaw("server");
        EXPECT_LE(client.peer.fetch_add(remote, 0).wait(), every_cut.size());
        client.serve_until(others);
        EXPECT_EQ(others.count(Errc::ok), every_cut.size());
        EXPECT_TRUE(has_pattern(patient.bytes(), 1, 8));
        client.expect_working();
      });
}

void revoke_after_a_message(End& server) {
  Grant& grant = server.offer(owned_by_a_peer(server, 16 * mib));
  server.peer.receive().wait();
  grant.revoke().wait();
  server.expect_working();
}

/// Starts `next` while a read that has run out of time is still with the server.
Results start_behind_a_late_read(End& client, FunctionView<Operation<>()> next) {
  const Remote remote = client.offered();
  const Buffer into = client.zeros(16 * mib);
  freeze("server");
  cut_short(client, Cut::deadline, client.peer.read(into, remote));
  Results results;
  results.start(next());
  thaw("server");
  return results;
}

TEST_P(Deadlines, KeepAMessageBehindALateReadSoThatItsKeyCanBeRevoked) {
  run(revoke_after_a_message, [](End& client) {
    const Results sent = start_behind_a_late_read(client, [&] { return client.peer.send("done with it"); });
    client.expect_working();
  });
}

TEST_P(Deadlines, KeepTheEndOfAConnectionBehindALateRead) {
  run(
      [](End& server) {
        Grant& grant = server.offer(owned_by_a_peer(server, 16 * mib));
        expect_error(server.peer.receive(), Errc::closed);
        grant.revoke().wait();
      },
      [](End& client) {
        const Results closed = start_behind_a_late_read(client, [&] { return client.peer.close(); });
        client.serve_until(closed);
        expect_success(closed[0]);
      });
}

TEST_P(Deadlines, KeepAGatheredSendInPlainModeBehindALateRead) {
  settings.client.mode = settings.server.connection.mode = Mode::plain;
  run(revoke_after_a_message, [](End& client) {
    const std::array pieces{client.zeros(100), client.zeros(100)};
    const Results sent = start_behind_a_late_read(client, [&] { return client.peer.send(pieces); });
    client.expect_working();
  });
}

TEST_P(Deadlines, LeaveNoHoleInABatchThatTheStandbyThreadIsSending) {
  static constexpr std::size_t writes = 200;
  static constexpr std::size_t size = 32 * kib;
  settings.context.standby = Standby::always;
  run([](End& server) { server.offer(owned_by_a_peer(server, writes * size)); },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer source = client.zeros(size);
        const Buffer placed = client.zeros(writes * size);
        for (std::size_t round = 1; round <= scaled(40); ++round) {
          fill_with(source.bytes(), static_cast<std::uint8_t>(round));
          Batch batch = client.peer.batch();
          for (std::size_t i = 0; i < writes; ++i) batch.write(source, remote.slice(i * size, size));
          std::stop_source stop;
          Results written;
          written.start(batch.post().until(stop.get_token()));
          std::this_thread::sleep_for(round % 20 * 100us);
          stop.request_stop();
          client.serve_until(written);
          client.peer.read(placed, remote).wait();
          const auto is_new = [&](std::size_t i) { return placed.data()[i * size] == source.data()[0]; };
          ASSERT_TRUE(std::ranges::is_partitioned(std::views::iota(0UL, writes), is_new)) << "round " << round;
        }
      });
}

TEST_P(Deadlines, EndAWriteEarlyWithOnlyItsOwnBytesPlacedAndBeforeLaterOnes) {
  for (const Cut how : every_cut) {
    run(
        [](End& server) {
          const Buffer memory = owned_by_a_peer(server, beyond_buffers);
          server.offer(memory);
          EXPECT_EQ(server.peer.receive().wait().text(), "later");
          EXPECT_TRUE(has_pattern(memory.bytes().first(100), 2));
          const Bytes rest = memory.bytes().subspan(100);
          const std::size_t placed = strnlen(text_of(rest).data(), rest.size());
          EXPECT_LT(placed, 16 * mib);
          EXPECT_TRUE(has_pattern(rest.first(placed), 1, 100));
          EXPECT_TRUE(is_zero(rest.subspan(placed)));
        },
        [how](End& client) {
          const Remote remote = client.offered();
          Lent source(client, beyond_buffers, 1);
          freeze("server");
          const Error error = cut_short(client, how, client.peer.write(source.buffer, remote, bytes_of("notice")));
          EXPECT_TRUE(how == Cut::abandonment || error.outcome() == Outcome::unknown);
          source.take_back();
          thaw("server");
          client.peer.write(client.pattern(100, 2), remote, bytes_of("later")).wait();
        });
  }
}

TEST_P(Deadlines, FinishAWriteFromACopyOnceItsNoticeIsPosted) {
  run(
      [](End& server) {
        const Buffer memory = owned_by_a_peer(server, 20 * mib);
        server.offer(memory);
        EXPECT_TRUE(server.peer.receive().wait().is_notice());
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
        server.expect_working();
      },
      [](End& client) {
        const Remote remote = client.offered();
        Lent source(client, 20 * mib, 1);
        freeze("server");
        cut_short(client, Cut::deadline, client.peer.write(source.buffer, remote, bytes_of("notice")));
        source.take_back();
        thaw("server");
        client.expect_working();
      });
}

/// Sends to a stopped peer until one has not even started, and checks that all before it arrive whole.
void send_until_refused(End& client, std::size_t size, std::size_t most) {
  std::deque<Lent> lent;
  std::size_t started = 0;
  client.expect_working();
  freeze("server");
  for (std::size_t late = 0; started < most && late < 3; ++started) {
    Lent& message = lent.emplace_back(client, size, started);
    const Result<> sent = client.peer.send(message.buffer).within(size > mib ? 300ms : 10ms).result();
    message.take_back();
    if (sent) continue;
    EXPECT_EQ(expect_error(sent, Errc::timed_out).scope(), Scope::operation);
    if (sent.error().outcome() == Outcome::not_started) break;
    ++late;
  }
  thaw("server");
  client.peer.send(std::to_string(started)).wait();
  client.peer.close().wait();
}

void expect_whole_messages(End& server, std::size_t size) {
  server.expect_working();
  for (std::size_t count = 0;; ++count) {
    const Message message = server.peer.receive().wait();
    if (message.size() != size) {
      EXPECT_EQ(message.text(), std::to_string(count));
      return;
    }
    EXPECT_TRUE(has_pattern(message, count));
  }
}

TEST_P(Deadlines, DeliverWholeEachSendThatHadStartedAndNoOther) {
  for (const std::size_t size : {std::size_t{20}, 8 * kib, large_message, 3 * mib, beyond_buffers}) {
    run([size](End& server) { expect_whole_messages(server, size); },
        [size](End& client) { send_until_refused(client, size, size > 3 * mib ? 1 : 1000); });
  }
}

TEST_P(Deadlines, DoSoInPlainModeToo) {
  settings.both({.mode = Mode::plain, .receive_depth = 4, .receive_size = mib, .survive_deadlines = true});
  run([](End& server) { expect_whole_messages(server, mib); },
      [](End& client) { send_until_refused(client, mib, 1000); });
}

TEST_P(Deadlines, KeepALargeMessageThatWasLandingForALaterReceive) {
  run(
      [](End& server) {
        for (std::size_t i = 0; i < every_cut.size(); ++i) {
          const Buffer message = server.zeros(beyond_buffers, Memory::adopted);
          fill_pattern(message.bytes(), i);
          server.serve_until("ready " + std::to_string(i));
          Results sent;
          sent.start(server.peer.send(message));
          server.context.poll();
          server.tell("sending " + std::to_string(i));
          server.serve_until(sent);
          expect_success(sent[0]);
        }
      },
      [](End& client) {
        const Buffer room = client.zeros(beyond_buffers);
        for (std::size_t i = 0; i < every_cut.size(); ++i) {
          Lent first(client, beyond_buffers);
          client.tell("ready " + std::to_string(i));
          client.stay_away_until("sending " + std::to_string(i));
          freeze("server");
          EXPECT_EQ(cut_short(client, every_cut.at(i), client.peer.receive_into(first.buffer)).outcome(),
                    Outcome::not_started);
          first.take_back();
          thaw("server");
          // Each deadline is far too short for the whole of it.
          Result<std::size_t> size;
          while (!(size = client.peer.receive_into(room).within(200us).result())) {
            ASSERT_EQ(size.error().code(), Errc::timed_out);
          }
          EXPECT_EQ(size.value_or(0), beyond_buffers);
          EXPECT_TRUE(has_pattern(room.bytes(), i));
        }
      });
}

TEST_P(Deadlines, StopTheConnectionIfThePoolHasNoRoomForTheCopy) {
  settings.domain.max_pool_bytes = 32 * mib;
  run([](End& server) { server.offer(owned_by_a_peer(server, 20 * mib)); },
      [](End& client) {
        const Remote remote = client.offered();
        Lent source(client, 20 * mib);
        const std::vector<Buffer> rest = client.fill_pool();
        freeze("server");
        const Error error = expect_error(client.peer.write(source.buffer, remote, bytes_of("notice")).within(20ms),
                                         Errc::timed_out);
        source.take_back();
        expect_mentions(error.what(), "max_pool_bytes");
        EXPECT_EQ(client.peer.state(), State::error);
        thaw("server");
      });
}

TEST_P(Deadlines, LeaveAFetchedMessageForTheNextReceiveThoughThePoolIsFull) {
  settings.domain.max_pool_bytes = 32 * mib;
  settings.client.max_held_bytes = 0;
  run([](End& server) { server.peer.send(owned_by_a_peer(server, 4 * mib)).wait(); },
      [](End& client) {
        const Buffer room = client.zeros(4 * mib);
        const std::vector<Buffer> rest = client.fill_pool();
        client.serve_until([&] { return client.peer.statistics().receive_queue == 1; });
        freeze("server");
        cut_short(client, Cut::deadline, client.peer.receive_into(room));
        thaw("server");
        EXPECT_EQ(client.peer.receive_into(room).wait(), 4 * mib);
      });
}

TEST_P(DeadlinesAnywhere, SpareTheConnectionJustWhereItsCapabilitiesSaySo) {
  run([](End& server) { EXPECT_FALSE(server.peer.capabilities().survives_deadlines); },
      [](End& client) {
        const bool survives = client.peer.capabilities().survives_deadlines;
        EXPECT_EQ(survives, client.transport != Transport::verbs);
        const Buffer message = client.zeros(beyond_buffers);
        client.serve_until("server done");
        freeze("server");
        expect_error(client.peer.send(message).within(300ms), Errc::timed_out);
        EXPECT_EQ(client.peer.state(), survives ? State::connected : State::error);
        thaw("server");
      });
}

}  // namespace
}  // namespace yonder::test
