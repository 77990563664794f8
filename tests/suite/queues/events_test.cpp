// Connecting bare queue pairs, and waiting for their completions.
#include <poll.h>

#include "suite/queues/queue_end.hpp"

namespace yonder::test {
namespace {

using namespace rdma;

YONDER_TEST_GROUP(QueueLinks, QueuePairs, on_every_transport());
YONDER_TEST_GROUP(SoftQueueLinks, QueuePairs, on_soft_device());
YONDER_TEST_GROUP(QueueWaits, QueuePairs, on_every_transport());
YONDER_TEST_GROUP(SoftQueueWaits, QueuePairs, on_soft_device());
YONDER_TEST_GROUP(LaneWaits, QueuePairs, on({Transport::shm}));

std::vector<std::byte> pattern_of(std::size_t size) {
  std::vector<std::byte> bytes(size);
  fill_pattern(bytes, size);
  return bytes;
}

void expect_private_data(const Event& event, std::size_t size) {
  ASSERT_GE(event.private_data.size(), size);
  EXPECT_TRUE(has_pattern(Bytes(event.private_data).first(size), size));
  EXPECT_TRUE(is_zero(Bytes(event.private_data).subspan(size)));
}

TEST_P(QueueLinks, CarryPrivateDataAndTakeReceivesBeforeTheyAreEstablished) {
  run_unconnected(
      [](QueueEnd& server) {
        Event request = server.expect_event(EventType::connect_request);
        expect_private_data(request, max_connect_data);
        Link& link = request.request.value();
        EXPECT_EQ(link.transport(), server.transport);
        EXPECT_EQ(link.peer_address().host(), host_address().host());
        server.prepare(std::move(link));
        server.post_receive(1, server.region(page).piece(0, page));
        server.pair->accept({.private_data = pattern_of(max_connect_data - 1)});
        server.expect_event(EventType::established);
        EXPECT_EQ(server.expect_completion(*server.receives, 1).length, 8U);
        EXPECT_EQ(server.pair->local_address().port, server.listener->address().port);
      },
      [](QueueEnd& client) {
        Link link = client.next_link();
        EXPECT_FALSE(link.describe().empty());
        EXPECT_EQ(link.device().attributes().soft, client.transport != Transport::verbs);
        client.prepare(std::move(link));
        QueuePair& pair = *client.pair;
        const auto too_much = pattern_of(max_connect_data + 1);
        expect_error([&] { pair.connect({.private_data = too_much}); }, Errc::invalid_argument);
        expect_error([&] { pair.accept(); }, Errc::invalid_state);
        pair.connect({.private_data = pattern_of(max_connect_data)});
        expect_private_data(client.expect_event(EventType::established), max_connect_data - 1);
        expect_error([&] { pair.connect(); }, Errc::invalid_state);
        EXPECT_EQ(pair.transport(), client.transport);
        EXPECT_EQ(client.perform(Opcode::send, client.region(page).piece(0, 8), {}), Errc::ok);
      });
}

TEST_P(SoftQueueLinks, ForShmReachAListenerOnEitherWireIfTheyFallBack) {
  run_unconnected([](QueueEnd& server) { server.meet(); },
                  [](QueueEnd& client) {
                    if (client.transport == Transport::iwarp) {
                      client.prepare(client.route(Transport::shm, {}));
                      client.pair->connect();
                      expect_error(client.expect_event(EventType::connect_failed).error, Errc::refused);
                    }
                    client.prepare(client.route(Transport::shm, {.falls_back = true}));
                    client.pair->connect();
                    client.expect_event(EventType::established);
                    EXPECT_EQ(client.pair->transport(), client.transport);
                  });
}

TEST_P(SoftQueueLinks, WaitForAListenerAsLongAsTheyAreTold) {
  run_unconnected(
      [](QueueEnd& server) {
        const SocketAddress address = server.listener->address();
        server.listener.reset();
        server.tell("gone");
        server.serve_until("dialling");
        server.listener.emplace(server.engine, server.transport, address, listener_tag);
        server.meet();
      },
      [](QueueEnd& client) {
        client.serve_until("gone");
        client.prepare(client.route(client.transport, {.listener_wait = 30ms}));
        client.pair->connect();
        expect_error(client.expect_event(EventType::connect_failed).error, Errc::refused);
        client.prepare(client.route(client.transport, {.listener_wait = 1h}));
        client.pair->connect();
        client.tell("dialling");
        client.expect_event(EventType::established);
      });
}

TEST_P(QueueLinks, AreRejectedWithDataOrByTheirDestruction) {
  run_unconnected(
      [](QueueEnd& server) {
        server.next_link().reject(pattern_of(max_reject_data));
        server.next_link();
      },
      [](QueueEnd& client) {
        for (const std::size_t size : {max_reject_data, std::size_t{0}}) {
          client.prepare(client.next_link());
          client.post_receive(1, client.region(page).piece(0, page));
          client.pair->connect();
          const Event failed = client.expect_event(EventType::connect_failed);
          EXPECT_EQ(failed.tag, pair_tag);
          expect_error(failed.error, Errc::rejected);
          expect_private_data(failed, size);
          client.expect_completion(*client.receives, 1, Errc::flushed);
        }
      });
}

TEST_P(QueueLinks, TimeOutWhenTheListenerDoesNotAnswer) {
  run_unconnected(just_serve, [](QueueEnd& client) {
    client.prepare(client.next_link());
    const auto start = Clock::now();
    client.pair->connect({.timeout = 100ms});
    expect_error(client.expect_event(EventType::connect_failed).error, Errc::timed_out);
    EXPECT_GE(Clock::now() - start, 100ms);
    expect_within(start, limit(1s));
  });
}

TEST_P(QueueLinks, SurviveAQueuePairThatCouldNotBeMade) {
  run_unconnected([](QueueEnd& server) { server.meet(); },
                  [](QueueEnd& client) {
                    Link link = client.next_link();
                    const Device device = link.device();
                    const ProtectionDomain domain(device);
                    CompletionQueue queue(client.engine, device, 8);
                    const QueueLimits too_deep{.send_depth = device.attributes().limits.queue_depth + 1};
                    const Error error =
                        expect_error([&] { return QueuePair(domain, std::move(link), queue, queue, 1, too_deep); },
                                     Errc::invalid_argument);
                    expect_mentions(error.what(), "send_depth");
                    client.prepare(std::move(link));
                    client.pair->connect();
                    client.expect_event(EventType::established);
                  });
}

TEST_P(QueueLinks, DisconnectAfterCompletedSendsAndFlushInOrder) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page);
        for (std::uint64_t id = 0; id < 20; ++id) server.post_receive(id, region.piece(id * 8, 8));
        server.tell("posted");
        expect_error(server.expect_event(EventType::disconnected).error, Errc::closed);
        for (std::uint64_t id = 0; id < 20; ++id) {
          server.expect_completion(*server.receives, id, id < 10 ? Errc::ok : Errc::flushed);
        }
        server.post_receive(20, region.piece(0, 8));
        server.expect_completion(*server.receives, 20, Errc::flushed);
      },
      [](QueueEnd& client) {
        const Piece piece = client.region(page).piece(0, 8);
        client.serve_until("posted");
        for (std::uint64_t id = 0; id < 10; ++id) client.post({.id = id, .signalled = id == 9}, piece);
        client.expect_completion(*client.sends, 9);
        client.pair->disconnect();
        client.pair->disconnect();
        expect_error(client.expect_event(EventType::disconnected).error, Errc::closed);
        client.serve_until("server done");
        EXPECT_TRUE(client.events.empty());
      });
}

TEST_P(QueueLinks, KeepAliveWhatTheyWereMadeFrom) {
  run([](QueueEnd& server) { server.expect_event(EventType::disconnected); },
      [](QueueEnd& client) {
        client.post_receive(1, client.region(page).piece(0, 8));
        client.engine = Engine();
        client.domain.reset();
        client.sends.reset();
        client.device.reset();
        client.pair->disconnect();
        Completion flushed{};
        sleep_until([&] { return client.receives->poll({&flushed, 1}) == 1; });
        EXPECT_EQ(flushed.status, Errc::flushed);
      });
}

/// Sends one message each time that it is asked to.
void send_on_request(QueueEnd& client) {
  const Piece piece = client.region(page).piece(0, 8);
  for (const char* const step : {"send 1", "send 2", "send 3"}) {
    client.serve_until(step);
    EXPECT_EQ(client.perform(Opcode::send, piece, {}), Errc::ok);
  }
}

bool becomes_readable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd watched{.fd = descriptor, .events = POLLIN, .revents = 0};
  return poll(&watched, 1, static_cast<int>(timeout.count())) == 1;
}

TEST_P(QueueWaits, OnAChannelEndOnceForEachArming) {
  settings.channel = true;
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page);
        for (std::uint64_t id = 1; id <= 3; ++id) server.post_receive(id, region.piece(id * 8, 8));
        server.receives->arm();
        EXPECT_FALSE(server.channel->wait(5ms));
        announce("send 1");
        EXPECT_EQ(server.channel->wait(), receives_tag);
        server.expect_completion(*server.receives, 1);

        announce("send 2");
        Completion second{};
        server.serve_until([&] { return server.receives->poll({&second, 1}) == 1; });
        EXPECT_FALSE(server.channel->wait(5ms));
        EXPECT_FALSE(becomes_readable(server.channel->descriptor(), 0ms));

        server.receives->arm();
        announce("send 3");
        EXPECT_TRUE(becomes_readable(server.channel->descriptor(), limit(5s)));
        EXPECT_EQ(server.channel->wait(0ms), receives_tag);
        server.expect_completion(*server.receives, 3);
      },
      send_on_request);
}

TEST_P(QueueWaits, OnTheEnginesDescriptorEndWithACompletionOrAWake) {
  run(
      [](QueueEnd& server) {
        Engine& engine = server.engine;
        for (std::uint64_t id = 1; id <= 3; ++id) {
          server.post_receive(id, server.region(page).piece(0, 8));
          announce("send " + std::to_string(id));
          Completion completion{};
          while (engine.poll() || server.receives->poll({&completion, 1}) == 0) {
            if (!engine.arm()) continue;
            ASSERT_TRUE(becomes_readable(engine.descriptor(), limit(5s)));
            engine.disarm();
          }
          EXPECT_EQ(completion.id, id);
        }
        const auto start = Clock::now();
        std::jthread([&engine] { engine.wake(); }).join();
        engine.wait(limit(10s));
        expect_within(start, limit(5s));
      },
      send_on_request);
}

TEST_P(QueueWaits, SeeCoalescedPostsAfterAFlush) {
  settings.engine.coalesce = true;
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page);
        for (std::uint64_t id = 0; id < 50; ++id) server.post_receive(id, region.piece(id * 8, 8));
        server.tell("posted");
        for (std::uint64_t id = 0; id < 50; ++id) server.expect_completion(*server.receives, id);
        EXPECT_TRUE(has_pattern(region.bytes().first(400), 1));
      },
      [](QueueEnd& client) {
        const MemoryRegion& region = client.pattern(page, 1);
        client.serve_until("posted");
        for (std::uint64_t id = 0; id < 50; ++id) {
          client.post({.id = id}, region.piece(id * 8, 8));
          if (id == 25) client.engine.flush();
        }
        // The rest is left to the standby thread.
        sleep_until("server done");
      });
}

TEST_P(QueueWaits, OfSharedQueuesLetAnyThreadPostAndPoll) {
  static constexpr std::size_t threads = 3;
  const std::size_t each = scaled(3000);
  settings.engine.threading = Threading::shared;
  run(
      [&](QueueEnd& server) {
        const MemoryRegion& region = server.region(threads * each * 8);
        server.tell("region", region);
        server.serve_until("client done");
        EXPECT_TRUE(has_pattern(region.bytes().first(threads * each * 8), 1));
      },
      [&](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const MemoryRegion& source = client.pattern(threads * each * 8, 1);
        std::vector<std::atomic<int>> completed(threads * each);
        std::atomic<std::size_t> total = 0;
        const auto work = [&](std::size_t next) {
          while (total < completed.size()) {
            const Piece piece = source.piece(next * 8, 8);
            const SendRequest write{.id = next,
                                    .opcode = Opcode::write,
                                    .remote_key = target.key,
                                    .remote_address = target.address + next * 8,
                                    .local = {&piece, 1}};
            if (next < completed.size() && client.pair->post_send({&write, 1}).count == 1) {
              next += threads;
              continue;
            }
            std::array<Completion, 8> taken{};
            const std::size_t count = client.sends->poll(taken);
            for (const Completion& one : std::span(taken).first(count)) {
              completed.at(one.id) += one.status == Errc::ok ? 1 : 100;
            }
            total += count;
            if (count == 0) std::this_thread::yield();
          }
        };
        {
          const std::array all{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)};
        }
        EXPECT_EQ(std::count(completed.begin(), completed.end(), 1), std::ssize(completed));
      });
}

/// Posts 40 receives that the client's sends then complete, while nothing polls their queue.
void let_receives_pile_up(QueueEnd& server) {
  const MemoryRegion& region = server.region(page);
  for (std::uint64_t id = 0; id < 40; ++id) server.post_receive(id, region.piece(id * 8, 8));
  server.tell("posted");
}

void send_forty(QueueEnd& client) {
  const Piece piece = client.region(page).piece(0, 8);
  client.serve_until("posted");
  for (int i = 0; i < 40 && client.perform(Opcode::send, piece, {}) == Errc::ok;) ++i;
  client.tell("sent");
}

TEST_P(QueueWaits, LearnOfAnOverrunAsADeviceError) {
  settings.completion_depth = 4;
  run(
      [](QueueEnd& server) {
        let_receives_pile_up(server);
        const auto reported = [&server](EventType type) {
          return std::ranges::find(server.events, type, &Event::type);
        };
        server.serve_until([&] {
          return reported(EventType::device_error) != server.events.end() &&
                 reported(EventType::disconnected) != server.events.end();
        });
        expect_error(reported(EventType::device_error)->error, Errc::device_failure);
      },
      send_forty);
}

// Beside a queue pair with small messages, each poll moves one record, so the last one finds the lane full.
TEST_P(LaneWaits, EndOnceThePeerMakesRoomForALongSend) {
  settings.engine.standby = Standby::off;
  run(
      [](QueueEnd& server) {
        server.memory = Memory::adopted;
        server.post_receive(1, server.region(mib).piece(0, mib));
        const auto sends = std::move(server.sends);
        const auto receives = std::move(server.receives);
        const auto streaming = std::move(server.pair);
        server.meet();
        server.tell("region", server.region(page));
        server.serve_until("go away");
        announce("away");
        sleep_until("armed");
        server.expect_completion(*receives, 1);
        server.serve_until("sent");
      },
      [](QueueEnd& client) {
        client.memory = Memory::adopted;
        const Piece whole = client.pattern(mib, 1).piece(0, mib);
        const Piece word = client.region(page).piece(0, 8);
        const auto sends = std::move(client.sends);
        const auto receives = std::move(client.receives);
        const auto streaming = std::move(client.pair);
        client.meet();
        const Target target = client.serve_until("region");
        for (int i = 0; i < 100; ++i) EXPECT_EQ(client.perform(Opcode::read, word, target), Errc::ok);
        announce("go away");
        sleep_until("away");
        const SendRequest send{.id = 2, .local = {&whole, 1}};
        EXPECT_EQ(streaming->post_send({&send, 1}).count, 1U);
        const int descriptor = client.engine.descriptor();
        while (!client.engine.arm()) continue;
        announce("armed");
        EXPECT_TRUE(becomes_readable(descriptor, limit(5s)));
        client.engine.disarm();
        client.expect_completion(*sends, 2);
        announce("sent");
      });
}

TEST_P(SoftQueueWaits, SeeActivityWhileTheyServeAPeerThoughNothingCompletes) {
  run(
      [](QueueEnd& server) {
        server.memory = Memory::adopted;  // On shm, a peer reaches pool memory with no help.
        server.tell("region", server.region(page));
        server.serve_until("reading");
        const std::uint64_t before = server.engine.activity();
        server.serve_until([&] { return server.engine.activity() != before; });
        Completion none{};
        EXPECT_EQ(server.receives->poll({&none, 1}) + server.sends->poll({&none, 1}), 0U);
        server.tell("seen");
      },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const Piece piece = client.region(page).piece(0, 8);
        client.tell("reading");
        while (!announced("seen")) ASSERT_EQ(client.perform(Opcode::read, piece, target), Errc::ok);
      });
}

TEST_P(SoftQueueWaits, LoseNothingWhenTheirQueueGrows) {
  settings.completion_depth = 4;
  run(
      [](QueueEnd& server) {
        EXPECT_TRUE(server.receives->grow(40));
        let_receives_pile_up(server);
        server.serve_until("sent");
        EXPECT_TRUE(server.receives->grow(100));
        EXPECT_FALSE(server.receives->grow(UINT32_MAX));
        for (std::uint64_t id = 0; id < 40; ++id) server.expect_completion(*server.receives, id);
      },
      send_forty);
}

}  // namespace
}  // namespace yonder::test
