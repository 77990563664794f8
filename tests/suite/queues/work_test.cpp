// Work requests on bare queues, and how they fail.
#include "suite/queues/queue_end.hpp"

namespace yonder::test {
namespace {

using namespace rdma;

YONDER_TEST_GROUP(QueueWork, QueuePairs, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(QueueKeys, QueuePairs, with_each_memory(on_every_transport()));
YONDER_TEST_GROUP(Queues, QueuePairs, on_every_transport());
YONDER_TEST_GROUP(SoftQueues, QueuePairs, on_soft_device());

TEST_P(QueueWork, GathersSendsAndScattersThemIntoReceives) {
  static constexpr std::array<std::uint32_t, 4> sizes{0, 6, 3000, 600'000};
  run(
      [](QueueEnd& server) {
        for (const std::uint32_t size : sizes) {
          const MemoryRegion& region = server.region(mib);
          const std::array pieces{region.piece(900'000, 2), Piece{}, region.piece(0, 800'000)};
          const ReceiveRequest request{.id = size, .local = pieces};
          EXPECT_EQ(server.pair->post_receive({&request, 1}).count, 1U);
          server.tell("posted " + std::to_string(size));
          const Completion completion = server.expect_completion(*server.receives, size);
          EXPECT_EQ(completion.opcode, Opcode::receive);
          ASSERT_EQ(completion.length, size);
          if (size == 0) continue;
          EXPECT_TRUE(has_pattern(region.bytes().subspan(900'000, 2), 1));
          EXPECT_TRUE(has_pattern(region.bytes().first(size - 2), 1, 2));
          EXPECT_TRUE(is_zero(region.bytes().subspan(size - 2, 100)));
        }
      },
      [](QueueEnd& client) {
        const MemoryRegion& region = client.pattern(mib, 1, Access::none);
        for (const std::uint32_t size : sizes) {
          const std::array pieces{region.piece(0, size / 3), Piece{.address = 1, .key = 1},
                                  region.piece(size / 3, size - size / 3)};
          const SendRequest request{.id = size, .local = pieces};
          client.serve_until("posted " + std::to_string(size));
          EXPECT_EQ(client.pair->post_send({&request, 1}).count, 1U);
          EXPECT_EQ(client.expect_completion(*client.sends, size).opcode, Opcode::send);
        }
      });
}

TEST_P(QueueWork, CompletesAChainInOrderAndOnlyWhereSignalled) {
  run([](QueueEnd& server) { server.tell("region", server.region(mib)); },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const MemoryRegion& source = client.pattern(mib, 1);
        const MemoryRegion& copy = client.region(mib, Access::local_write);
        const std::array gathered{source.piece(0, 7), source.piece(7, mib - 7)};
        const std::array scattered{copy.piece(mib - 100, 100), copy.piece(0, 5), copy.piece(5, mib - 105)};
        const auto request = [&](std::uint64_t id, Opcode opcode, std::span<const Piece> local) {
          return SendRequest{.id = id,
                             .opcode = opcode,
                             .signalled = id != 1,
                             .remote_key = target.key,
                             .remote_address = target.address,
                             .local = local};
        };
        const std::array chain{request(1, Opcode::write, gathered), request(2, Opcode::read, scattered),
                               request(3, Opcode::write, {}), request(4, Opcode::read, {})};
        EXPECT_EQ(client.pair->post_send(chain).count, chain.size());
        for (std::uint64_t id = 2; id <= 4; ++id) client.expect_completion(*client.sends, id);
        EXPECT_TRUE(has_pattern(copy.bytes().last(100), 1));
        EXPECT_TRUE(has_pattern(copy.bytes().first(mib - 100), 1, 100));
      });
}

TEST_P(QueueKeys, CarryAtomicsOnAlignedWordsOnly) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page);
        server.tell("region", region);
        server.serve_until("client done");
        EXPECT_EQ(word_at(region.bytes()), server.domain->capabilities().atomics ? 9U : 0U);
        EXPECT_TRUE(is_zero(region.bytes().subspan(8)));
      },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const MemoryRegion& before = client.region(page);
        const Piece piece = before.piece(0, 8);
        SendRequest swap{.id = 1,
                         .opcode = Opcode::compare_swap,
                         .remote_key = target.key,
                         .remote_address = target.address,
                         .local = {&piece, 1},
                         .operand = 9,
                         .compare = 5};
        if (!client.domain->capabilities().atomics) {
          EXPECT_EQ(client.pair->post_send({&swap, 1}).error, Errc::unsupported);
          report_left_out("atomics");
          return;
        }
        EXPECT_EQ(client.perform(Opcode::fetch_add, piece, target, 5), Errc::ok);
        client.post(swap, piece);
        client.expect_completion(*client.sends, 1);
        EXPECT_EQ(word_at(before.bytes()), 5U);
        // The post may refuse it, or the target.
        swap.remote_address += 12;
        swap.compare = 0;
        if (client.pair->post_send({&swap, 1}).count == 1) {
          EXPECT_NE(client.next_completion(*client.sends).status, Errc::ok);
        }
      });
}

TEST_P(QueueKeys, NameARegionByAChosenAddress) {
  if (!takes_chosen_addresses(GetParam().transport)) return report_left_out("chosen addresses");
  static constexpr std::uint64_t chosen = std::uint64_t{0xabc} << 32;
  run(
      [](QueueEnd& server) {
        const Bytes memory = server.region(2 * page).bytes().last(page);
        const MemoryRegion region(*server.domain, memory, every_access, chosen);
        EXPECT_EQ(region.address(), chosen);
        server.tell("region", region);
        server.serve_until("client done");
        EXPECT_TRUE(is_zero(memory.first(100)));
        EXPECT_TRUE(has_pattern(memory.subspan(100, 50), 1, 8));
      },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const MemoryRegion from_zero(*client.domain, client.pattern(page, 1).bytes(), Access::none, 0);
        EXPECT_EQ(client.perform(Opcode::write, {8, 50, from_zero.local_key()}, {chosen + 100, target.key}),
                  Errc::ok);
      });
}

struct Misuse {
  Opcode opcode;
  Access granted;
  std::uint64_t offset = 0;
  std::uint32_t key_change = 0;
};

TEST_P(QueueKeys, ThatAreWrongStopBothEndsAndFlushTheRest) {
  static constexpr std::array misuses{
      Misuse{Opcode::write, every_access, 0, 0x55},  Misuse{Opcode::read, every_access, 0, 0x55},
      Misuse{Opcode::write, Access::read},           Misuse{Opcode::read, Access::write},
      Misuse{Opcode::write, every_access, page - 7}, Misuse{Opcode::read, every_access, UINT64_MAX}};
  run_unconnected(
      [](QueueEnd& server) {
        for (std::size_t i = 0; i < misuses.size(); ++i) {
          server.meet();
          const MemoryRegion& region = server.pattern(page, 1, misuses.at(i).granted);
          server.post_receive(7, server.region(page).piece(0, page));
          server.tell("region " + std::to_string(i), region);
          server.expect_completion(*server.receives, 7, Errc::flushed);
          EXPECT_FALSE(server.expect_event(EventType::disconnected).in_completion);
          EXPECT_TRUE(has_pattern(region.bytes(), 1));
        }
      },
      [](QueueEnd& client) {
        for (std::size_t i = 0; i < misuses.size(); ++i) {
          SCOPED_TRACE(i);
          const Misuse& misuse = misuses.at(i);
          client.meet();
          const Target target = client.serve_until("region " + std::to_string(i));
          const MemoryRegion& local = client.region(page);
          client.post({.id = 1,
                       .opcode = misuse.opcode,
                       .remote_key = target.key ^ misuse.key_change,
                       .remote_address = target.address + misuse.offset},
                      local.piece(0, 8));
          // siw checks a Read's key only when it answers, and takes later Sends meanwhile.
          const bool fenced = misuse.opcode == Opcode::read && client.transport == Transport::verbs;
          client.post({.id = 2, .signalled = false, .fenced = fenced}, local.piece(8, 8));
          const Completion refused = client.next_completion(*client.sends);
          EXPECT_EQ(refused.id, 1U);
          expect_access_refused(client.transport, Error(refused.status, {}));
          client.expect_completion(*client.sends, 2, Errc::flushed);
          const Event ended = client.expect_event(EventType::disconnected);
          expect_access_refused(client.transport, ending_of(ended.error));
          EXPECT_EQ(ended.in_completion, client.transport != Transport::verbs);
          client.post({.id = 3}, local.piece(0, 8));
          client.expect_completion(*client.sends, 3, Errc::flushed);
          EXPECT_TRUE(is_zero(local.bytes()));
        }
      });
}

TEST_P(QueueKeys, OfARevokedRegionOrAnotherProtectionDomainOpenNothing) {
  run(
      [](QueueEnd& server) {
        MemoryRegion& region = server.region(page);
        server.tell("region", region);
        server.serve_until("used");
        region.revoke();
        EXPECT_TRUE(region.idle());
        server.tell("revoked");
        server.expect_event(EventType::disconnected);
        server.meet();
        const MemoryRegion foreign(ProtectionDomain(*server.device), page, every_access);
        server.tell("foreign", foreign);
        server.serve_until("client done");
      },
      [](QueueEnd& client) {
        const Piece piece = client.region(page).piece(0, 8);
        const Target target = client.serve_until("region");
        EXPECT_EQ(client.perform(Opcode::write, piece, target), Errc::ok);
        client.tell("used");
        client.serve_until("revoked");
        expect_access_refused(client.transport, Error(client.perform(Opcode::write, piece, target), {}));
        client.meet();
        expect_access_refused(client.transport,
                              Error(client.perform(Opcode::read, piece, client.serve_until("foreign")), {}));
      });
}

TEST_P(QueueKeys, OfLocalPiecesAreCheckedToo) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.pattern(2 * page, 1);
        server.tell("region", region);
        for (int i = 0; i < 2; ++i) {
          server.serve_until("failed " + std::to_string(i));
          server.meet();
        }
        server.serve_until("client done");
        EXPECT_TRUE(has_pattern(region.bytes(), 1));
      },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const MemoryRegion& source_only = client.region(page, Access::none);
        const Piece wrong_key{source_only.address(), 8, source_only.local_key() ^ 0x55};
        EXPECT_EQ(client.perform(Opcode::write, wrong_key, target), Errc::local_access);
        client.tell("failed 0");
        client.meet();
        EXPECT_EQ(client.perform(Opcode::write, source_only.piece(page - 7, 8), target), Errc::local_access);
        client.tell("failed 1");
        client.meet();
        EXPECT_EQ(client.perform(Opcode::read, source_only.piece(0, 8), target), Errc::local_access);
        EXPECT_TRUE(is_zero(source_only.bytes()));
      });
}

void bind(QueueEnd& end, MemoryWindow& window, const MemoryRegion& region, std::size_t offset) {
  if (!end.pair->bind(window, region, region.bytes().subspan(offset, 64), Access::write, 5)) {
    EXPECT_EQ(end.expect_completion(*end.sends, 5).opcode, Opcode::bind);
  }
}

TEST_P(QueueKeys, OfAWindowChangeWithEachBindAndEndWithIt) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page, Access::local_write);
        MemoryWindow window(*server.domain);
        bind(server, window, region, 0);
        const std::uint32_t first_key = window.remote_key();
        server.tell("first", Target{region.address(), first_key});
        server.serve_until("first used");
        if (!server.pair->invalidate(window, 6)) server.expect_completion(*server.sends, 6);
        bind(server, window, region, 64);
        EXPECT_NE(window.remote_key(), first_key);
        server.tell("second", Target{region.address() + 64, window.remote_key()});
        server.expect_event(EventType::disconnected);
        window.revoke();
        EXPECT_TRUE(window.idle());
        EXPECT_TRUE(has_pattern(region.bytes().first(128), 1));
        EXPECT_TRUE(is_zero(region.bytes().subspan(128)));
      },
      [](QueueEnd& client) {
        const MemoryRegion& source = client.pattern(page, 1);
        const Target first = client.serve_until("first");
        EXPECT_EQ(client.perform(Opcode::write, source.piece(0, 64), first), Errc::ok);
        client.tell("first used");
        const Target second = client.serve_until("second");
        EXPECT_EQ(client.perform(Opcode::write, source.piece(64, 64), second), Errc::ok);
        expect_access_refused(
            client.transport,
            Error(client.perform(Opcode::write, source.piece(7, 64), {second.address, first.key}), {}));
      });
}

TEST_P(Queues, CopyInlinedBytesDuringThePostAndMayWorkWithinTheCall) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page);
        server.post_receive(1, region.piece(0, 100));
        server.tell("region", region);
        EXPECT_EQ(server.expect_completion(*server.receives, 1).length, 32U);
        EXPECT_TRUE(has_pattern(region.bytes().first(32), 1));
        EXPECT_TRUE(has_pattern(region.bytes().subspan(200, 32), 1));
      },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        ASSERT_GE(client.pair->limits().inline_size, 32U);
        std::array<std::byte, 32> bytes{};
        fill_pattern(bytes, 1);
        const Piece piece{.address = reinterpret_cast<std::uintptr_t>(bytes.data()), .length = 32};
        const SendRequest write{.opcode = Opcode::write,
                                .signalled = false,
                                .inlined = true,
                                .remote_key = target.key,
                                .remote_address = target.address + 200,
                                .local = {&piece, 1}};
        client.post(write, piece);
        client.post({.id = 2, .inlined = true}, piece);
        fill_with(bytes, 0);
        client.expect_completion(*client.sends, 2);
      });
}

TEST_P(Queues, SayWhichRequestDidNotFit) {
  run([](QueueEnd& server) { server.tell("region", server.region(page)); },
      [](QueueEnd& client) {
        const Target target = client.serve_until("region");
        const QueueLimits limits = client.pair->limits();
        EXPECT_GE(limits.send_depth, client.settings.limits.send_depth);
        const std::vector<Piece> pieces(limits.send_list_length + 1, client.region(page).piece(0, 8));
        SendRequest write{
            .opcode = Opcode::write, .remote_key = target.key, .remote_address = target.address, .local = pieces};
        EXPECT_EQ(client.pair->post_send({&write, 1}).error, Errc::invalid_argument);

        // Unsignalled requests keep their entries.
        write.signalled = false;
        write.local = write.local.first(1);
        const Posted sent = client.pair->post_send(std::vector(4 * limits.send_depth, write));
        EXPECT_EQ(sent.error, Errc::queue_full);
        EXPECT_GE(sent.count, limits.send_depth);
        const ReceiveRequest receive{.local = write.local};
        const Posted received = client.pair->post_receive(std::vector(4 * limits.receive_depth, receive));
        EXPECT_EQ(received.error, Errc::queue_full);
        EXPECT_GE(received.count, limits.receive_depth);
      });
}

TEST_P(Queues, FailAReceiveThatIsTooShortAndWriteNothingPastIt) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(page);
        server.post_receive(1, region.piece(0, 100));
        server.post_receive(2, region.piece(100, 200));
        server.tell("posted");
        server.expect_completion(*server.receives, 1, Errc::message_too_large);
        server.expect_completion(*server.receives, 2, Errc::flushed);
        EXPECT_TRUE(is_zero(region.bytes().subspan(100)));
      },
      [](QueueEnd& client) {
        client.serve_until("posted");
        client.post({.id = 1}, client.pattern(page, 1).piece(0, 101));
        client.expect_event(EventType::disconnected);
      });
}

TEST_P(SoftQueues, KeepASendThatFindsNoReceiveUntilThereIsOne) {
  run(
      [](QueueEnd& server) {
        const MemoryRegion& region = server.region(mib);
        server.serve_until("sent");
        const auto later = Clock::now() + 30ms;
        server.serve_until([later] { return Clock::now() > later; });
        for (const std::uint32_t size : {10, 1'000'000, 20}) {
          server.post_receive(size, region.piece(0, mib));
          EXPECT_EQ(server.expect_completion(*server.receives, size).length, size);
          EXPECT_TRUE(has_pattern(region.bytes().first(size), 1, size % 100));
        }
      },
      [](QueueEnd& client) {
        const MemoryRegion& region = client.pattern(mib, 1);
        for (const std::uint32_t size : {10, 1'000'000, 20})
          client.post({.id = size}, region.piece(size % 100, size));
        client.tell("sent");
        for (const std::uint32_t size : {10, 1'000'000, 20}) client.expect_completion(*client.sends, size);
      });
}

TEST_P(Queues, StopWhenASendFindsNoReceiveInTime) {
  settings.tuning = {.rnr_retry_count = 1, .receive_wait = 20ms};
  run(just_serve, [](QueueEnd& client) {
    const Piece piece = client.region(page).piece(0, 8);
    client.post({.id = 1}, piece);
    const Error error = ending_of(client.expect_event(EventType::disconnected).error);
    // An iWARP NIC may only close the stream.
    if (client.device->attributes().soft) expect_error(error, Errc::receiver_not_ready);
    EXPECT_EQ(client.next_completion(*client.sends).id, 1U);
    client.post({.id = 2}, piece);
    client.expect_completion(*client.sends, 2, Errc::flushed);
  });
}

}  // namespace
}  // namespace yonder::test
