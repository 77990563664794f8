// Channels, failures of the device, and forks.
#include <poll.h>

#include <filesystem>

#include "loopback.hpp"

namespace yonder::test {
namespace {

bool readable(int descriptor) {
  pollfd watched{descriptor, POLLIN, 0};
  return poll(&watched, 1, 0) == 1;
}

std::size_t descriptors_of(std::string_view name) {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    count += std::filesystem::read_symlink(entry, gone).string().find(name) != std::string::npos ? 1 : 0;
  }
  return count;
}

TEST(Lab, AChannelTellsOfRealAndOfFlushedCompletionsOncePerArming) {
  alone([] {
    Loopback loop;
    const rdma::Device device = rdma::Device::verbs().front();
    rdma::CompletionChannel channel(loop.engine, device);
    loop.client.queue = rdma::CompletionQueue(loop.engine, device, 512, &channel, 42);
    loop.connect();
    loop.server.post_receive(9, 0, 8);
    loop.client.queue.arm();
    loop.client.post({.id = 1});
    EXPECT_EQ(channel.wait(), 42U);
    loop.expect_completion(loop.client, 1);

    loop.client.pair->disconnect();
    EXPECT_FALSE(readable(channel.descriptor()));
    loop.client.queue.arm();
    loop.client.post({.id = 2});
    loop.client.post({.id = 3});
    EXPECT_TRUE(readable(channel.descriptor()));
    EXPECT_EQ(channel.wait(), 42U);
    EXPECT_FALSE(readable(channel.descriptor()));
  });
}

TEST(Lab, AnOverrunCompletionQueueReportsAndStopsItsQueuePairs) {
  alone([] {
    Loopback loop;
    const rdma::Device device = rdma::Device::verbs().front();
    // With a channel, the engine leaves the queue's completions where they are.
    const rdma::CompletionChannel channel(loop.engine, device);
    loop.server.queue = rdma::CompletionQueue(loop.engine, device, 2, &channel);
    loop.connect();
    for (std::uint64_t id = 0; id < 32; ++id) loop.server.post_receive(id, 0, 8);
    for (std::uint64_t id = 0; id < 32; ++id) loop.client.post({.id = id, .signalled = false});
    expect_mentions(ending_of(loop.expect_event(0, EventType::device_error).error).what(), "overran");
    loop.expect_event(2, EventType::disconnected);
    for (std::uint64_t id = 0; id < 32; ++id) EXPECT_EQ(loop.completion_of(loop.server).id, id);
  });
}

TEST(Lab, AForkedChildLosesItsParentsDescriptorsAndOpensItsOwn) {
  connected([](Loopback& loop) {
    const std::size_t contexts = descriptors_of("uverbs");
    expect_child_passes(fork_child([&] {
      EXPECT_EQ(descriptors_of("rdma_cm"), 0U);
      // What is left is librdmacm's own context, which has no queue and no region.
      EXPECT_EQ(descriptors_of("uverbs"), contexts - 1);
      Loopback own;
      own.connect();
      EXPECT_EQ(own.write_with(own.server.memory.remote_key(), 0, 8), Errc::ok);
    }));
    fill_pattern(loop.client.memory.bytes().first(page), 8);
    EXPECT_EQ(loop.write_with(loop.server.memory.remote_key(), 0, page), Errc::ok);
    EXPECT_TRUE(has_pattern(loop.server.memory.bytes().first(page), 8));
  });
}

// These leave the device changed, so their suite is the last one.
TEST(LabLast, ARemovedDeviceIsReportedAndFlushesItsQueuePairs) {
  connected([](Loopback& loop) {
    loop.client.post_receive(1, 0, 8);
    // The removal ends only once this process has closed the device.
    shell("rdma link delete ${YONDER_TEST_DEVICE}0 &");
    const Error error = expect_error(loop.expect_event(0, EventType::device_error).error, Errc::device_failure);
    expect_mentions(error.what(), "removed");
    loop.expect_event(1, EventType::disconnected);
    loop.expect_completion(loop.client, 1, Errc::flushed);
  });
  shell("while [ -e /sys/class/infiniband/${YONDER_TEST_DEVICE}0 ]; do sleep 0.1; done");
  shell("rdma link add ${YONDER_TEST_DEVICE}0 type $YONDER_TEST_DEVICE netdev eth0");
}

TEST(LabLast, APortThatGoesDownIsReportedToEveryEngineAndQueuePair) {
  connected([](Loopback& loop) {
    Loopback other;
    loop.client.post_receive(1, 0, 8);
    shell("ip link set eth0 down");
    for (Loopback* each : {&loop, &other}) {
      const Error error = expect_error(each->expect_event(0, EventType::device_error).error, Errc::device_failure);
      expect_mentions(error.what(), "port 1");
      EXPECT_EQ(error.scope(), Scope::device);
    }
    expect_error(loop.expect_event(1, EventType::disconnected).error, Errc::device_failure);
    loop.expect_completion(loop.client, 1, Errc::flushed);
    EXPECT_FALSE(rdma::Device::verbs().front().ports().front().active);
  });
}

}  // namespace
}  // namespace yonder::test
