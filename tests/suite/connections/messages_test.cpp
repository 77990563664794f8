// Sends and receives, in both wire modes.
#include "support/end.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(MessageBytes, Pair, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(Messages, Pair, on_every_transport());

/// Around each size at which a message may change its way: inline, in the Message itself, in a receive, fetched.
constexpr std::array<std::size_t, 20> sizes{0,    1,    7,    8,    63,   64,   65,     96,     97,      255,
                                            2040, 2048, 2049, 8184, 8192, 8193, 65'535, 65'537, mib + 3, 4 * mib};

void expect_message(End& end, std::size_t size, std::size_t seed) {
  const Message message = end.peer.receive().wait();
  EXPECT_EQ(message.size(), size);
  EXPECT_TRUE(has_pattern(message, seed)) << "message " << seed;
  EXPECT_FALSE(message.is_notice());
}

TEST_P(MessageBytes, ArriveIntactAtEverySize) {
  run(
      [](End& server) {
        const Buffer room = server.zeros(4 * mib + 2);
        for (const std::size_t size : sizes) {
          expect_message(server, size, size);
          fill_with(room.bytes().first(size + 2), 0);
          EXPECT_EQ(server.peer.receive_into(room.slice(1, size)).wait(), size);
          EXPECT_TRUE(has_pattern(room.bytes().subspan(1, size), size));
          EXPECT_EQ(peek(room.bytes(), 0) + peek(room.bytes(), size + 1), 0);
        }
      },
      [](End& client) {
        const Buffer room = client.zeros(4 * mib + 3);
        for (const std::size_t size : sizes) {
          const Buffer message = room.slice(3, size);
          fill_pattern(message.bytes(), size);
          client.peer.send(message).wait();
          client.peer.send(message).wait();
        }
      });
}

TEST_P(Messages, GiveUpTheirBuffersToBeSentOn) {
  run(
      [](End& server) {
        for (const std::size_t size : sizes) {
          Message message = server.peer.receive().wait();
          const std::byte* before = message.bytes().data();
          for (const Domain& domain : {Domain(), server.domain})
            EXPECT_NE(Message(message).take_buffer(domain).data(), before);
          const Buffer taken = message.take_buffer(server.domain);
          EXPECT_EQ(taken.data() == before, size > 96);
          EXPECT_EQ(message.size(), 0);
          server.peer.send(taken).wait();
        }
      },
      [](End& client) {
        for (const std::size_t size : sizes) {
          client.peer.send(client.pattern(size, size)).wait();
          expect_message(client, size, size);
        }
      });
}

TEST_P(MessageBytes, AreGatheredFromAnyNumberOfPieces) {
  static constexpr std::array<std::size_t, 4> counts{1, 4, 5, 40};
  static constexpr std::array<std::size_t, 3> lengths{3, 300, 30'000};
  run(
      [](End& server) {
        const Buffer room = server.zeros(2 * mib);
        for (const std::size_t count : counts) {
          for (const std::size_t length : lengths) {
            EXPECT_EQ(server.peer.receive_into(room).wait(), count * length);
            EXPECT_TRUE(has_pattern(room.bytes().first(count * length), count));
          }
        }
      },
      [](End& client) {
        const Buffer room = client.zeros(2 * mib);
        for (const std::size_t count : counts) {
          for (const std::size_t length : lengths) {
            std::vector<Buffer> pieces;
            for (std::size_t i = 0; i < count; ++i) {
              pieces.push_back(room.slice((count - i) * (length + 1), length));
              fill_pattern(pieces.back().bytes(), count, i * length);
            }
            client.peer.send(pieces).wait();
          }
        }
      });
}

TEST_P(MessageBytes, KeepTheirOrderWhenLargeAndSmallAreInFlight) {
  const std::size_t count = scaled(1000);
  const auto size_of = [](std::size_t i) { return i % 7 == 3 ? large_message + i : i % 300; };
  run(
      [&](End& server) {
        const Buffer room = server.zeros(2 * large_message);
        for (std::size_t i = 0; i < count; ++i) {
          ASSERT_EQ(server.peer.receive_into(room).wait(), size_of(i));
          ASSERT_TRUE(has_pattern(room.bytes().first(size_of(i)), 1, i));
        }
      },
      [&](End& client) {
        const Buffer source = client.pattern(2 * large_message, 1);
        Results sends;
        for (std::size_t i = 0; i < count; ++i) sends.start(client.peer.send(source.slice(i, size_of(i))));
        client.serve_until(sends);
        EXPECT_EQ(sends.count(Errc::ok), count);
      });
}

TEST_P(Messages, OfPlainBytesAreCopiedBeforeTheCallReturns) {
  run(
      [](End& server) {
        for (const std::size_t size : sizes) expect_message(server, size, size);
      },
      [](End& client) {
        for (const std::size_t size : sizes) {
          std::vector<std::byte> bytes(size);
          fill_pattern(bytes, size);
          Operation<> send = client.peer.send(bytes);
          fill_with(bytes, 0);
          send.wait();
        }
      });
}

TEST_P(Messages, ThatDoNotFitStayForTheNextReceive) {
  static constexpr std::array<std::size_t, 2> small_and_large{100, large_message};
  run(
      [](End& server) {
        for (const std::size_t size : small_and_large) {
          const Buffer room = server.zeros(size);
          expect_harmless(server.peer.receive_into(room.slice(0, size - 1)), Errc::message_too_large);
          EXPECT_EQ(peek(room.bytes(), size - 1), 0);
          expect_message(server, size, 1);
        }
      },
      [](End& client) {
        for (const std::size_t size : small_and_large) client.peer.send(client.pattern(size, 1)).wait();
      });
}

TEST_P(Messages, GoToWaitingReceivesInOrder) {
  run(
      [](End& server) {
        std::string order;
        for (const char receive : {'1', '2', '3'}) {
          server.peer.receive().then([&order, receive](const Result<Message>& message) {
            order += receive + std::string(message.value().text().substr(0, 1));
          });
        }
        server.tell("waiting");
        server.serve_until([&order] { return order.size() == 6; });
        EXPECT_EQ(order, "1a2b3c");
      },
      [](End& client) {
        client.serve_until("waiting");
        client.context.run(when_all(client.peer.send("a"), client.peer.send(std::string(large_message, 'b')),
                                    client.peer.send("c")));
      });
}

TEST_P(Messages, ThatAreHeldDoNotStallThePeerAndOutliveTheConnection) {
  settings.both({.receive_depth = 4});
  run(
      [](End& server) {
        std::vector<Message> held(60);
        for (Message& message : held) message = server.peer.receive().wait();
        server.peer.closed().wait();
        server.peer = {};
        std::jthread([moved = std::move(held)]() mutable {
          for (std::size_t i = 0; i < moved.size(); ++i) EXPECT_TRUE(has_pattern(moved[i], i));
          moved.clear();
        }).join();
      },
      [](End& client) {
        for (std::size_t i = 0; i < 60; ++i) client.peer.send(client.pattern(1 + i * i * 5, i)).wait();
        client.peer.close().wait();
      });
}

TEST_P(Messages, FlowBothWaysAtOnceThroughTheSmallestQueues) {
  settings.both({.send_depth = 1, .receive_depth = 1, .receive_size = 64, .list_length = 1});
  const auto exchange = [](End& end) {
    const Buffer source = end.pattern(500, 1);
    Results sends;
    for (std::size_t i = 0; i < scaled(400); ++i) sends.start(end.peer.send(source.slice(0, i * 37 % 200)));
    for (std::size_t i = 0; i < scaled(400); ++i) expect_message(end, i * 37 % 200, 1);
    end.serve_until(sends);
    EXPECT_TRUE(sends.failures().empty());
  };
  run(exchange, exchange);
}

TEST_P(Messages, PassBetweenEndsWithDifferentOptions) {
  settings.server.connection = {.send_depth = 3, .receive_depth = 2, .receive_size = 64 * kib};
  settings.client = {.send_depth = 500, .receive_depth = 9, .receive_size = 128};
  run(
      [](End& server) {
        for (std::size_t i = 0; i < sizes.size(); ++i) server.peer.send(server.peer.receive().wait()).wait();
      },
      [](End& client) {
        for (const std::size_t size : sizes) {
          client.peer.send(client.pattern(size, size)).wait();
          expect_message(client, size, size);
        }
      });
}

TEST_P(Messages, InPlainModeArriveOneForOne) {
  settings.both({.mode = Mode::plain, .receive_depth = 16, .receive_size = 10'000});
  run(
      [](End& server) {
        const Buffer room = server.zeros(10'000, Memory::adopted);
        for (std::size_t i = 0; i < 101; ++i) {
          server.peer.send(room.slice(0, server.peer.receive_into(room).wait())).wait();
        }
        expect_error(server.peer.receive(), Errc::closed);
      },
      [](End& client) {
        for (std::size_t i = 0; i < 101; ++i) {
          const Buffer message = client.pattern(i * 100, i);
          const std::array halves{message.slice(0, i * 50), message.slice(i * 50, i * 50)};
          client.peer.send(halves).wait();
          expect_message(client, i * 100, i);
        }
        client.peer.close().wait();
      });
}

TEST_P(Messages, InPlainModeEndTheConnectionIfTheyExceedTheReceive) {
  settings.both({.mode = Mode::plain, .receive_depth = 4, .receive_size = 100});
  run([](End& server) { expect_error(server.peer.receive(), Errc::message_too_large); },
      [](End& client) {
        // Whether the sender hears of it before its Send completes depends on the wire.
        static_cast<void>(client.peer.send(client.pattern(101, 1)).result());
        EXPECT_FALSE(client.peer.receive().result());
      });
}

TEST_P(Messages, InPlainModeGoWithReadsAndWrites) {
  settings.both({.mode = Mode::plain, .receive_depth = 4});
  run(
      [](End& server) {
        const Buffer memory = server.zeros(large_message);
        server.offer(memory);
        EXPECT_EQ(server.peer.receive().wait().text(), "written");
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
      },
      [](End& client) {
        const Remote offered = client.offered();
        const Remote remote(offered.address(), offered.size(), offered.key());
        client.peer.write(client.pattern(large_message, 1), remote, bytes_of("written")).wait();
        const Buffer copy = client.zeros(large_message);
        client.peer.read(copy, remote).wait();
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
      });
}

TEST_P(Messages, AndTransfersAreCounted) {
  run(
      [](End& server) {
        server.offer(server.zeros(1000));
        expect_message(server, 10, 1);
        expect_message(server, large_message, 2);
        const Statistics counted = server.peer.statistics();
        EXPECT_EQ(counted.receives, 2U);
        EXPECT_EQ(counted.bytes_in, 10 + large_message);
        EXPECT_EQ(counted.reads + counted.writes + counted.atomics + counted.errors, 0U);
      },
      [](End& client) {
        const Remote remote = client.offered();
        client.peer.write(client.zeros(300), remote).wait();
        client.peer.read(client.zeros(50), remote).wait();
        client.peer.read(client.zeros(50), remote).wait();
        client.peer.send(client.pattern(10, 1)).wait();
        client.peer.send(client.pattern(large_message, 2)).wait();
        expect_error(client.peer.receive().within(1ms), Errc::timed_out);
        const Statistics counted = client.peer.statistics();
        const std::vector<std::uint64_t> operations{counted.sends, counted.receives, counted.writes, counted.reads,
                                                    counted.errors};
        EXPECT_EQ(operations, (std::vector<std::uint64_t>{2, 1, 1, 2, 1}));
        EXPECT_EQ(counted.bytes_out, 310 + large_message);
        EXPECT_EQ(counted.bytes_in, 100 + remote.encode().size());
      });
}

}  // namespace
}  // namespace yonder::test
