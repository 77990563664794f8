// Sizes past 32 bits, and one counter under two transports.
#include "support/parts.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(HugeTransfers, Pair, with_each_memory(on_every_transport()));
YONDER_TEST_GROUP(HugeOffsets, Pair, with_each_memory(on_soft_device()));
YONDER_TEST_GROUP(MixedAtomics, Pair, with_each_memory(on({Transport::iwarp, Transport::verbs})));

TEST_P(HugeTransfers, MoveTheRightBytesAroundPowersOfTwo) {
  const std::size_t half = full_size() ? 2 * gib : std::bit_floor(scaled(16 * mib));
  const std::size_t most = 2 * half + 1;
  settings.both({.max_message_size = most});
  settings.patience = full_size() ? 600s : 30s;
  run(
      [&](End& server) {
        const Buffer memory = server.zeros(most + 1);
        server.offer(memory);
        for (const std::size_t size : {half - 1, half, most}) {
          server.peer.receive().wait();
          EXPECT_TRUE(has_pattern(memory.bytes().first(size), size));
          EXPECT_EQ(peek(memory.bytes(), size), 0);
          server.peer.send("checked").wait();
        }
        EXPECT_EQ(server.peer.receive_into(memory).wait(), most);
        EXPECT_TRUE(has_pattern(memory.bytes().first(most), 1));
      },
      [&](End& client) {
        const Remote remote = client.offered();
        const Buffer memory = client.zeros(most + 1);
        for (const std::size_t size : {half - 1, half, most}) {
          const Buffer part = memory.slice(0, size);
          fill_pattern(part.bytes(), size);
          client.peer.write(part, remote, bytes_of("written")).wait();
          fill_with(part.bytes(), 0);
          client.peer.read(part, remote).wait();
          EXPECT_TRUE(has_pattern(part.bytes(), size));
          EXPECT_EQ(peek(memory.bytes(), size), 0);
          client.peer.receive().wait();
        }
        fill_pattern(memory.bytes(), 1);
        client.peer.send(memory.slice(0, most)).wait();
      });
}

// Only the touched pages are ever resident, which a NIC would not allow.
TEST_P(HugeOffsets, AreNotCutTo32Bits) {
  static constexpr std::size_t far = 4 * gib + page;
  const auto sparse = [](End& end) {
    // The address sanitizer would write a shadow for all of a pool buffer.
    if (end.memory == Memory::pool && !sanitized) return end.context.allocate(far + page);
    return end.zeros(far + page, Memory::adopted);
  };
  run(
      [&](End& server) {
        const Buffer memory = sparse(server);
        fill_with(memory.bytes().first(2 * page), 0);
        server.offer(memory);
        server.peer.receive().wait();
        EXPECT_TRUE(has_pattern(memory.bytes().last(page), 1));
        EXPECT_TRUE(is_zero(memory.bytes().first(2 * page)));
      },
      [&](End& client) {
        const Remote remote = client.offered().slice(far, page);
        const Buffer local = sparse(client).slice(far, page);
        fill_pattern(local.bytes(), 1);
        client.peer.write(local, remote).wait();
        fill_with(local.bytes(), 0);
        client.peer.read(local, remote).wait();
        EXPECT_TRUE(has_pattern(local.bytes(), 1));
        EXPECT_EQ(client.peer.fetch_add(remote, 0).wait(), word_at(local.bytes()));
        client.peer.send("done").wait();
      });
}

/// Adds to the counter that it is offered, if it is, and reports how often that worked.
void add_to_the_counter(End& client, Transport transport, std::size_t batches) {
  const std::string name(to_string(transport));
  client.peer = client.context.connect(address_on(transport, Address::parse(client.server_address()).port)).wait();
  const Message offer = client.peer.receive().wait();
  const Buffer before = client.zeros(8 * 100);
  std::size_t added = 0;
  if (client.has_atomics() && offer.size() > 0) {
    const Remote counter = Remote::decode(offer);
    for (std::size_t i = 0; i < batches; ++i, added += 100) {
      Batch batch = client.peer.batch();
      for (std::size_t k = 0; k < 100; ++k) batch.fetch_add(before.slice(8 * k, 8), counter, 1);
      batch.post().wait();
      // The shm peer is far quicker, and would otherwise be done before the other has begun.
      if (transport == Transport::shm && i % 50 == 0) std::this_thread::sleep_for(1ms);
    }
  }
  client.tell(name + " added", std::to_string(added));
  client.serve_until("server ended");
}

TEST_P(MixedAtomics, OfAShmPeerAndANetworkPeerAreExactOrRefused) {
  const Transport network = GetParam().transport;
  if (!has_ports_of_its_own(network)) return report_left_out("ports apart from TCP's");
  const std::size_t batches = scaled(network == Transport::verbs ? 200 : full_size() ? 10'000 : 2000);
  const auto server = [&](End& end) {
    end.listen(unpinned_address());
    const Buffer counter = end.zeros(8);
    std::array peers{end.meet(), end.meet()};
    bool can_mix = true;
    for (Connection& peer : peers) {
      can_mix = can_mix && peer.capabilities().host_atomics;
      Result<Grant> grant = peer.grant(counter, Access::atomic).result();
      expect_error(grant, {Errc::ok, Errc::unsupported});
      peer.send(grant ? grant->remote().encode() : std::vector<std::byte>()).wait();
      if (grant) end.grants.push_back(std::move(*grant));
    }
    const std::size_t total = std::stoul(end.serve_until("shm added")) +
                              std::stoul(end.serve_until(std::string(to_string(network)) + " added"));
    EXPECT_EQ(word_at(counter.bytes()), total);
    EXPECT_EQ(total, (can_mix ? 200 : 100) * batches);
  };
  play({role("server", server),
        role("shm peer", [&](End& end) { add_to_the_counter(end, Transport::shm, batches); }),
        role("network peer", [&](End& end) { add_to_the_counter(end, network, batches); })},
       120s);
}

}  // namespace
}  // namespace yonder::test
