// How connections end: by a close, by destruction and by a peer's death.
#include <thread>

#include "support/end.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Closing, Pair, on_every_transport());
YONDER_TEST_GROUP(DeadPeers, Pair, with_each_memory(on_every_transport()));

std::size_t size_of_message(std::size_t i) { return i % 50 == 49 ? large_message : 1 + i % 200; }

void receive_all_then_the_end(End& server, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const Message message = server.peer.receive().wait();
    ASSERT_EQ(message.size(), size_of_message(i));
    ASSERT_TRUE(has_pattern(message, i));
  }
  expect_error(server.peer.receive(), Errc::closed);
  expect_success(server.peer.closed());
}

TEST_P(Closing, DeliversAThousandMessagesThatWereOnlyStarted) {
  run([](End& server) { receive_all_then_the_end(server, 1000); },
      [](End& client) {
        Results sends;
        for (std::size_t i = 0; i < 1000; ++i) sends.start(client.peer.send(client.pattern(size_of_message(i), i)));
        client.peer.close().wait();
        client.serve_until(sends);
        EXPECT_EQ(sends.count(Errc::ok), 1000U);
      });
}

TEST_P(Closing, DeliversEverySendThoughTheSenderThenExits) {
  play({role("server",
             [](End& server) {
               server.listen();
               server.peer = server.meet();
               server.serve_until("client ended");
               receive_all_then_the_end(server, 15);
             }),
        role("client", [](End& client) {
          client.peer = client.meet();
          for (std::size_t i = 0; i < 15; ++i) client.peer.send(client.pattern(size_of_message(i), i)).wait();
          client.peer.close().wait();
        })});
}

TEST_P(Closing, LosesNothingThoughTheReceiverIsBusyBetweenTheNewsAndTheLastCompletion) {
  static constexpr std::size_t connections = 48;
  static constexpr std::size_t messages = 8;
  run_unconnected(
      [](End& server) {
        std::vector<Connection> peers;
        while (peers.size() < connections) peers.push_back(server.meet());
        server.tell("accepted");
        server.stay_away_until("closed");
        // One turn sees the disconnects, but only some of the completions. Then it works past the time for a flush.
        server.context.poll();
        std::this_thread::sleep_for(600ms);
        for (Connection& peer : peers) {
          server.peer = std::move(peer);
          receive_all_then_the_end(server, messages);
        }
      },
      [](End& client) {
        std::vector<Connection> peers;
        while (peers.size() < connections) peers.push_back(client.meet());
        client.serve_until("accepted");
        Results results;
        for (Connection& peer : peers) {
          for (std::size_t i = 0; i < messages; ++i)
            results.start(peer.send(client.pattern(size_of_message(i), i)));
          results.start(peer.close());
        }
        client.serve_until(results);
        EXPECT_EQ(results.count(Errc::ok), connections * (messages + 1));
        client.tell("closed");
      });
}

TEST_P(Closing, IsOrderlyAtBothEndsThoughThePeerDestroysItsContextOnTheNews) {
  static constexpr int rounds = 3;
  settings.server.manual_accept = true;
  run_unconnected(
      [](End& server) {
        for (int i = 0; i < rounds; ++i) {
          std::optional<Context> own(std::in_place, server.domain);
          Connection peer = own->accept(server.listener->next_request().wait()).wait();
          expect_error(peer.receive(), Errc::closed);
          own.reset();
          EXPECT_EQ(peer.state(), State::closed);
        }
      },
      [](End& client) {
        for (int i = 0; i < rounds; ++i) expect_success(client.meet().close());
      });
}

TEST_P(Closing, HappensInTheBackgroundWhenAnIdleConnectionIsDestroyed) {
  run([](End& server) { receive_all_then_the_end(server, 100); },
      [](End& client) {
        for (std::size_t i = 0; i < 100; ++i) client.peer.send(client.pattern(size_of_message(i), i)).wait();
        client.peer = {};
      });
}

TEST_P(Closing, AtBothEndsTogetherNeverFailsOrHangs) {
  settings.patience = full_size() ? 300s : 60s;
  const auto close_again_and_again = [](End& end) {
    for (std::size_t i = 0; i < scaled(full_size() ? 10'000 : 1000) && !HasFailure(); ++i) {
      end.peer = end.meet();
      // After an exchange both ends close within microseconds. Without one, a close can meet the accept.
      if (i % 2 == 0) end.expect_working();
      expect_success(end.peer.close());
      EXPECT_EQ(end.peer.state(), State::closed);
    }
  };
  run_unconnected(close_again_and_again, close_again_and_again);
}

TEST_P(Closing, LetsStartedTransfersFinishAndRefusesLaterOnes) {
  run(
      [](End& server) {
        const Buffer memory = server.zeros(4 * mib, Memory::adopted);
        server.offer(memory);
        server.peer.closed().wait();
        EXPECT_TRUE(has_pattern(memory.bytes(), 1));
        expect_error(server.peer.send("late"), Errc::closed);
        expect_success(server.peer.close());
      },
      [](End& client) {
        const Remote remote = client.offered();
        const Buffer copy = client.zeros(4 * mib);
        Results results;
        results.start(client.peer.write(client.pattern(4 * mib, 1), remote));
        results.start(client.peer.read(copy, remote));
        results.start(client.peer.close());
        results.start(client.peer.close());
        EXPECT_EQ(expect_error(client.peer.write(copy, remote), Errc::closed).outcome(), Outcome::not_started);
        client.serve_until(results);
        EXPECT_EQ(results.count(Errc::ok), 4U);
        EXPECT_TRUE(has_pattern(copy.bytes(), 1));
        expect_error(client.peer.grant(copy, Access::read), Errc::closed);
        expect_error(client.peer.receive(), Errc::closed);
      });
}

TEST_P(Closing, StopsTheConnectionAtItsDeadlineButNotWhenCancelled) {
  settings.both(holding_nothing);
  run(
      [](End& server) {
        announce("away");
        server.stay_away_until("client done");
      },
      [](End& client) {
        client.serve_until("away");
        Results send;
        send.start(client.peer.send(client.pattern(large_message, 1)));
        const std::stop_source stop;
        client.context.sleep(10ms).then([&stop](const Result<>&) { stop.request_stop(); });
        expect_error(client.peer.close().until(stop.get_token()), Errc::cancelled);
        EXPECT_EQ(client.peer.state(), State::flushing);
        expect_error(client.peer.close().within(20ms), Errc::timed_out);
        client.expect_broken();
        client.serve_until(send);
        EXPECT_EQ(send.failures().size(), 1U);
      });
}

/// Checks what the callbacks report from now until the connection's end, which `finish` brings about.
void expect_reports(End& end, const std::vector<State>& states, Errc ending, FunctionView<void()> finish) {
  std::vector<State> seen;
  std::vector<Errc> endings;
  end.peer.on_state_change([&seen](State state) { seen.push_back(state); });
  end.peer.on_disconnect([&endings](const Result<>& result) { endings.push_back(errc_of(ending_of(result))); });
  finish();
  end.serve_until([&] { return !endings.empty() && !seen.empty() && seen.back() >= State::closed; });
  end.context.sleep(5ms).wait();
  EXPECT_EQ(seen, states);
  EXPECT_EQ(endings, std::vector{ending});
  end.peer = {};
}

TEST_P(Closing, ReportsEachStateAndTheEndOnceAtBothEnds) {
  const std::vector orderly{State::flushing, State::closing, State::closed};
  run([&](End& server) { expect_reports(server, orderly, Errc::ok, [] { announce("watching"); }); },
      [&](End& client) {
        client.serve_until("watching");
        expect_reports(client, orderly, Errc::ok, [&client] { client.peer.close().wait(); });
      });
}

TEST_P(Closing, ByAPeersDeathIsReportedAsAnErrorWhileIdle) {
  run(just_serve, [](End& client) {
    client.serve_until("server done");
    const auto start = Clock::now();
    expect_reports(client, {State::error}, Errc::peer_lost, [] { kill_role("server"); });
    expect_within(start, limit(1s));
  });
}

TEST_P(Closing, ByAPeersDeathStillGivesTheMessagesThatCame) {
  run(
      [](End& server) {
        const Remote remote = server.offered();
        server.peer.send("last words").wait();
        // This proves that the message has arrived.
        server.peer.write(server.zeros(8), remote).wait();
      },
      [](End& client) {
        client.offer(client.zeros(8, Memory::adopted));
        client.serve_until("server done");
        kill_role("server");
        const Error cause = expect_error(client.expect_broken(), Errc::peer_lost);
        expect_mentions(cause.what(), client.peer.peer_address().to_string());
        EXPECT_EQ(client.peer.receive().wait().text(), "last words");
        expect_error(client.peer.receive(), Errc::peer_lost);
        expect_error(client.peer.close(), Errc::peer_lost);
      });
}

TEST_P(Closing, OfTheContextLeavesHandlesSafeToUse) {
  run(
      [](End& server) {
        Connection second = server.meet();
        EXPECT_FALSE(second.receive().result());
      },
      [](End& client) {
        auto context = std::make_unique<Context>(client.domain);
        Listener listener = context->listen(address_on(client.transport));
        Connection connection = context->connect(client.server_address()).wait();
        Grant grant = connection.grant(client.zeros(8), all_rights).wait();
        Operation<Message> unstarted = connection.receive();
        connection.receive().then([](const Result<Message>&) { ADD_FAILURE() << "the callback ran"; });
        context.reset();
        EXPECT_EQ(listener.state(), State::closed);
        EXPECT_GE(connection.state(), State::closed);
        EXPECT_FALSE(unstarted.result());
        EXPECT_FALSE(connection.send("late").result());
        EXPECT_FALSE(listener.accept().result());
        expect_success(grant.revoke());
      });
}

/// Keeps 64 reads and writes in flight, each started by the callback of the one before, until it is stopped.
class Stream {
 public:
  explicit Stream(End& end) : peer_(end.meet()), local_(end.zeros(16 * kib)) {
    const Message offer = peer_.receive().wait();
    remote_ = Remote::decode(offer);
    name = text_of(peer_.private_data());
  }

  void start() {
    for (int i = 0; i < 64; ++i) next(2);
  }

  std::string name;
  bool stop = false;
  std::size_t in_flight = 0;
  std::size_t succeeded = 0;
  std::vector<Error> failures;

 private:
  /// A chain goes on from its error callback too, `retries` times.
  void next(int retries) {
    Operation<> transfer = ++in_flight % 2 == 0 ? peer_.read(local_.slice(0, 8 * kib), remote_)
                                                : peer_.write(local_.slice(8 * kib, 8 * kib), remote_);
    transfer.then([this, retries](const Result<>& result) {
      --in_flight;
      if (result) {
        ++succeeded;
        if (!stop) next(retries);
        return;
      }
      failures.push_back(result.error());
      if (retries < 2) {
        EXPECT_EQ(result.error().outcome(), Outcome::not_started);
      }
      if (retries > 0) next(retries - 1);
    });
  }

  Connection peer_;
  Buffer local_;
  Remote remote_;
};

TEST_P(DeadPeers, FailEachOperationOnceAndLeaveOtherPeersAlone) {
  const auto visitor = [this](const char* name) {
    return role(name, [name](End& end) {
      end.settings.client.private_data = bytes_of(name);
      end.peer = end.meet();
      end.offer(end.zeros(8 * kib));
      end.serve_until("server ended");
    });
  };
  const auto server = [](End& end) {
    end.listen();
    Stream first(end);
    Stream second(end);
    Stream& doomed = first.name == "doomed" ? first : second;
    Stream& spared = first.name == "doomed" ? second : first;
    doomed.start();
    spared.start();
    end.serve_until([&] { return doomed.succeeded > 64 && spared.succeeded > 64; });
    kill_role("doomed");
    const auto start = Clock::now();
    end.serve_until([&] { return doomed.in_flight == 0; });
    expect_within(start, limit(1s));
    EXPECT_EQ(doomed.failures.size(), 3 * 64U);
    for (const Error& error : doomed.failures) expect_error(error, {Errc::peer_lost, Errc::flushed});

    const std::size_t so_far = spared.succeeded;
    end.serve_until([&] { return spared.succeeded > so_far + 128 || spared.in_flight == 0; });
    spared.stop = true;
    end.serve_until([&] { return spared.in_flight == 0; });
    EXPECT_TRUE(spared.failures.empty());
  };
  play({role("server", server), visitor("doomed"), visitor("spared")});
}

}  // namespace
}  // namespace yonder::test
