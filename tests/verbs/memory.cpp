// Regions, windows and locked memory.
#include <sys/mman.h>
#include <sys/resource.h>

#include <set>
#include <thread>

#include "loopback.hpp"
#include "support/network.hpp"
#include "support/resources.hpp"

namespace yonder::test {
namespace {

void with_each_grant_method(FunctionView<void(Loopback&)> body) {
  alone([&] {
    for (const GrantMethod method : {GrantMethod::registration, GrantMethod::window}) {
      if (method == GrantMethod::window && on_siw()) continue;
      SCOPED_TRACE(method == GrantMethod::window ? "windows" : "registrations");
      Loopback loop({.grants = method});
      loop.connect();
      body(loop);
    }
  });
}

/// siw does not pass on why its peer ended a connection.
void expect_key_is_dead(Loopback& loop, std::uint32_t key) {
  EXPECT_EQ(loop.write_with(key, page, 8), on_siw() ? Errc::flushed : Errc::remote_access);
  EXPECT_TRUE(is_zero(loop.server.memory.bytes().subspan(page, 8)));
}

TEST(Lab, AWindowNeverRepeatsAKeyOverMoreBindsThanEightBitsCount) {
  with_each_grant_method([](Loopback& loop) {
    rdma::MemoryWindow window(loop.domain);
    std::set<std::uint32_t> keys;
    for (int round = 0; round < 300; ++round) {
      ASSERT_TRUE(keys.insert(loop.bind(window, 0, 2 * page)).second) << round;
      if (round % 100 == 99) {
        EXPECT_EQ(loop.write_with(window.remote_key(), 0, 8), Errc::ok);
      }
      if (!loop.server.pair->invalidate(window, 71)) loop.expect_completion(loop.server, 71);
    }
    expect_key_is_dead(loop, window.remote_key());
  });
}

TEST(Lab, AnyThreadCanRevokeAWindow) {
  with_each_grant_method([](Loopback& loop) {
    rdma::MemoryWindow window(loop.domain);
    EXPECT_EQ(loop.write_with(loop.bind(window, 0, 2 * page), 0, 8), Errc::ok);
    std::thread([&] { window.revoke(); }).join();
    expect_key_is_dead(loop, window.remote_key());
  });
}

TEST(Lab, RevokingARegionEndsItsWindows) {
  with_each_grant_method([](Loopback& loop) {
    rdma::MemoryWindow window(loop.domain);
    loop.bind(window, 0, 2 * page);
    loop.server.memory.revoke();
    expect_key_is_dead(loop, window.remote_key());
  });
}

TEST(Lab, AWindowDiesWithItsQueuePairAndCanBeBoundToTheNext) {
  with_each_grant_method([](Loopback& loop) {
    rdma::MemoryWindow window(loop.domain);
    rdma::MemoryWindow left_alone(loop.domain);
    loop.bind(window, 0, 2 * page);
    loop.bind(left_alone, 0, 2 * page);
    loop.server.pair.reset();
    loop.expect_event(1, EventType::disconnected);
    loop.connect();
    EXPECT_EQ(loop.write_with(loop.bind(window, 0, page), 0, 8), Errc::ok);
    expect_key_is_dead(loop, left_alone.remote_key());
  });
}

TEST(Lab, EmptyAndReadOnlyMemoryCanBeRegisteredAndBound) {
  with_each_grant_method([](Loopback& loop) {
    rdma::MemoryWindow window(loop.domain);
    const rdma::MemoryRegion nothing(loop.domain, Bytes(), every_right);
    EXPECT_EQ(loop.write_with(nothing.remote_key(), 0, 0), Errc::ok);
    EXPECT_EQ(loop.write_with(loop.bind(window, 0, 0), 0, 0), Errc::ok);
    window.revoke();

    const Mapping constant(page);
    fill_pattern(constant.bytes(), 7);
    constant.protect(PROT_READ);
    const rdma::MemoryRegion region(loop.domain, constant.bytes(), Access::none);
    ASSERT_TRUE(loop.server.pair->bind(window, region, constant.bytes(), Access::read, 0));
    const Piece into = loop.client.memory.piece(0, page);
    loop.client.post({.opcode = Opcode::read,
                      .remote_key = window.remote_key(),
                      .remote_address = region.address(),
                      .local = {&into, 1}});
    loop.expect_completion(loop.client, 0);
    EXPECT_TRUE(has_pattern(loop.client.memory.bytes().first(page), 7));
  });
}

TEST(Lab, TheLockedMemoryErrorNamesTheCallTheDeviceTheRequestTheLimitAndTheFix) {
  alone([] {
    set_limit(RLIMIT_MEMLOCK, 64 * kib);
    ASSERT_TRUE(become_nobody());
    const rdma::Device device = rdma::Device::verbs().front();
    const rdma::ProtectionDomain domain(device);
    const Mapping memory(gib);
    const Error error = expect_error([&] { return rdma::MemoryRegion(domain, memory.bytes(), Access::write); },
                                     Errc::limit_reached);
    for (const char* part : {"ibv_reg_mr", device.attributes().name.c_str(), "1073741824", "64 KiB", "ulimit -l"}) {
      expect_mentions(error.what(), part);
    }
  });
}

TEST(LabSiw, WindowsAreRefusedByName) {
  alone([] {
    const auto make = [] { return rdma::ProtectionDomain(rdma::Device::verbs().front(), GrantMethod::window); };
    expect_mentions(expect_error(make, Errc::unsupported).what(), "siw0");
  });
}

}  // namespace
}  // namespace yonder::test
