// What only a device profile can show. profiles_test.py runs these.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "loopback.hpp"
#include "support/end.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Profiled, Pair, on({Transport::verbs}));

std::uint64_t ask_profile(const char* function) {
  return reinterpret_cast<std::uint64_t (*)()>(dlsym(RTLD_DEFAULT, function))();
}
std::uint64_t memory_calls() { return ask_profile("yonder_profile_system_calls"); }

/// Each message differs from the one before in its first and last byte, and is answered.
void send_numbered(End& client, const Buffer& message, int count) {
  for (int i = 0; i < count; ++i) {
    message.bytes().front() = message.bytes().back() = static_cast<std::byte>(i);
    client.peer.send(message).wait();
    client.peer.receive().wait();
  }
}

void receive_numbered(End& server, std::size_t size, int count) {
  for (int i = 0; i < count; ++i) {
    const Message message = server.peer.receive().wait();
    ASSERT_EQ(message.size(), size);
    ASSERT_EQ(message.bytes().front(), static_cast<std::byte>(i));
    ASSERT_EQ(message.bytes().back(), static_cast<std::byte>(i));
    server.peer.send(Bytes()).wait();
  }
}

TEST_P(Profiled, SendingFromThePoolRegistersNothingInTheSteadyState) {
  static constexpr std::array sizes{std::size_t{8}, 3 * kib, 9 * kib, 64 * kib, mib};
  constexpr int count = 32;  // The warm-up has to use each place for a large message once.
  run(
      [](End& server) {
        for (const std::size_t size : sizes) {
          for (int round = 0; round < 2; ++round) receive_numbered(server, size, count);
        }
      },
      [](End& client) {
        for (const std::size_t size : sizes) {
          const Buffer message = client.zeros(size);
          send_numbered(client, message, count);
          const std::uint64_t before = memory_calls();
          send_numbered(client, message, count);
          EXPECT_EQ(memory_calls(), before) << size;
        }
      });
}

TEST_P(Profiled, AnIdleConnectionFreesItsStagingBuffers) {
  settings.domain.grants = GrantMethod::registration;
  run([](End& server) { receive_numbered(server, large_message, 1); },
      [](End& client) {
        send_numbered(client, client.zeros(large_message), 1);
        const std::uint64_t before = memory_calls();
        client.serve_until([&] { return memory_calls() > before; });
      });
}

TEST_P(Profiled, AGrantThatIsARegistrationTakesAFewCallsAndANewKey) {
  static constexpr std::size_t count = 1200;
  run(just_serve, [](End& client) {
    const std::vector<std::byte> constant(page);
    const Buffer buffer = client.context.adopt(constant);
    std::map<std::uint32_t, std::size_t> last_use;
    const std::uint64_t before = memory_calls();
    for (std::size_t i = 0; i < count; ++i) {
      const auto [use, fresh] = last_use.emplace(client.peer.grant(buffer, Access::read).wait().remote().key(), i);
      ASSERT_TRUE(fresh || i - std::exchange(use->second, i) > 1024) << i;
    }
    EXPECT_LE(memory_calls() - before, 3 * count);
  });
}

Task<> grant_and_revoke(Connection& peer, Buffer buffer, std::size_t count, Remote& last) {
  for (std::size_t i = 0; i < count; ++i) {
    Grant grant = co_await peer.grant(buffer, Access::read | Access::write);
    EXPECT_NE(grant.remote().key(), last.key());
    last = grant.remote();
    co_await grant.revoke();
  }
}

TEST_P(Profiled, ARevokedWindowServesTheNextGrantAndItsOldKeyIsDead) {
  run(
      [](End& server) {
        const Buffer buffer = server.zeros(page);
        Remote last;
        // The first 1,024 grants take turns among a few windows, so that no key repeats.
        server.context.run(grant_and_revoke(server.peer, buffer, 1400, last));
        const std::uint64_t before = memory_calls();
        server.context.run(grant_and_revoke(server.peer, buffer, 300, last));
        EXPECT_EQ(memory_calls() == before, server.peer.capabilities().private_grants);
        server.peer.send(last.encode()).wait();
        EXPECT_FALSE(server.peer.receive().result());
      },
      [](End& client) {
        const Remote dead = Remote::decode(client.peer.receive().wait());
        EXPECT_FALSE(client.peer.read(client.zeros(page), dead).result());
      });
}

TEST_P(Profiled, ARevokeMayOutliveItsGrantItsConnectionAndItsContext) {
  run([](End& server) { EXPECT_FALSE(server.peer.receive().result()); },
      [](End& client) {
        const Buffer buffer = client.zeros(page);
        Grant twice = client.peer.grant(buffer, Access::write).wait();
        Grant last = client.peer.grant(buffer, Access::write).wait();
        int revoked = 0;
        const auto count = [&](const Result<>& result) { revoked += result ? 1 : 0; };
        client.context.post([&] {
          twice.revoke().then(count);
          twice.revoke().then(count);
          twice = {};
        });
        client.serve_until([&] { return revoked == 2; });
        EXPECT_EQ(client.peer.state(), State::connected);
        client.context.post([&] {
          last.revoke().then([](const Result<>&) {});
          client.peer = {};
          revoked = 3;
        });
        client.serve_until([&] { return revoked == 3; });
      });
}

TEST_P(Profiled, RegionsHaveRelaxedOrderingOnlyIfItIsAskedFor) {
  const auto relaxed = [] {
    return (ask_profile("yonder_profile_rights_seen") & IBV_ACCESS_RELAXED_ORDERING) != 0;
  };
  for (const PcieOrdering ordering : {PcieOrdering::strict, PcieOrdering::relaxed}) {
    settings.domain.pcie_ordering = ordering;
    run(just_work, [&](End& client) {
      client.expect_working();
      EXPECT_EQ(relaxed(), ordering == PcieOrdering::relaxed);
    });
  }
}

TEST_P(Profiled, APeerThatDoesNotAnswerOnVerbsIsReachedOverIwarp) {
  alone([] {
    ask_profile("yonder_profile_lose_connects");
    Context context;
    Listener listener = context.listen(Address{Transport::iwarp, host_address().host(), 0}.to_string());
    Address address = Address::parse(listener.address());
    address.transport.reset();
    ConnectionOptions options{.connect_timeout = limit(2s)};
    options.allow_shm = false;
    const Connection peer = context.connect(address.to_string(), options).wait();
    EXPECT_EQ(peer.transport(), Transport::iwarp);
    expect_mentions(peer.transport_reason(), "did not answer");
  });
}

TEST_P(Profiled, APeerThatRefusesIwarpGetsAllOfTheTimeOnVerbs) {
  alone([] {
    ask_profile("yonder_profile_lose_connects");
    Context context;
    ConnectionOptions options{.connect_timeout = 2s};
    options.allow_shm = false;
    const auto start = Clock::now();
    expect_error(context.connect(Address{{}, host_address().host(), 9}.to_string(), options), Errc::timed_out);
    EXPECT_GE(Clock::now() - start, 2s);
  });
}

TEST_P(Profiled, TheDepthThatTheDeviceReportsIsUsable) {
  alone([] {
    const std::uint32_t depth = rdma::Device::verbs().front().attributes().limits.queue_depth;
    Loopback loop({.limits = {.send_depth = depth}});
    loop.connect();
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, 8), Errc::ok);
  });
}

TEST_P(Profiled, UnreliableConnectedQueuePairsAreRefusedByNameExceptOnMlx5) {
  alone([] {
    Loopback loop;
    const auto make = [&] {
      return rdma::QueuePair(loop.domain, loop.client.queue, loop.client.queue, 1,
                             {.type = rdma::QueuePairType::unreliable});
    };
    if (rdma::Device::verbs().front().attributes().name == "mlx5") return void(make());
    expect_error(make, Errc::unsupported);
  });
}

}  // namespace
}  // namespace yonder::test
