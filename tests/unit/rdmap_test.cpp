// Two ends of RDMAP against each other, in one thread, over streams that are cut anywhere.
#include <gtest/gtest.h>

#include "unit/rdmap_end.hpp"
#include "unit/seeded.hpp"

namespace yonder::soft::iwarp {
namespace {

using rdma::Opcode;
constexpr Access any_use = Access::read | Access::write | Access::atomic | Access::local_write;

class TwoEnds {
 public:
  explicit TwoEnds(std::uint64_t seed) : random(seed) {
    for (RdmapEnd& end : ends) end.rdmap.set_segment_size(random.coin() ? 0 : 100 + random.below(9000));
  }

  std::size_t any_size(unsigned bits) { return random.below(1U << random.below(bits + 1)); }

  RdmapEnd::Region region(RdmapEnd& end, std::size_t size, Access access = any_use) {
    const RdmapEnd::Region made = end.expose(++last_key_, size, access);
    const std::vector<std::byte> pattern = random.bytes(251);
    for (std::size_t i = 0; i < size; ++i) made.bytes[i] = pattern[i % pattern.size()];
    return made;
  }

  /// Moves a piece of any size each way, and returns whether anything moved.
  bool step() {
    bool moved = false;
    for (const std::size_t from : {0U, 1U}) {
      std::vector<std::byte> bytes = ends.at(from).output(1 + any_size(17), 1 + any_size(18));
      if (ends.at(from).error && !std::exchange(closed_.at(from), true))
        bytes = ends.at(from).rdmap.last_bytes().value_or(bytes);
      std::vector<std::byte>& stream = streams_.at(from);
      stream.insert(stream.end(), bytes.begin(), bytes.end());
      const Bytes unread = Bytes(stream).subspan(read_.at(from));
      const std::size_t taken = ends.at(1 - from).input(unread.first(std::min(unread.size(), 1 + any_size(17))));
      read_.at(from) += taken;
      moved = moved || taken > 0 || !bytes.empty();
    }
    return moved;
  }

  /// A step that moves nothing may still have let an end stop, or resume.
  void settle() {
    while (step() || step()) continue;
  }

  Seeded random;

 private:
  Terms terms(bool initiator) const {
    return {crc_, initiator, {.write = !by_read_, .read = by_read_}, reads_, reads_};
  }

  const bool crc_ = random.coin();
  const bool by_read_ = random.coin();
  const std::uint32_t reads_ = 1 + random.below(4);
  std::uint16_t last_key_ = 0;
  std::array<std::vector<std::byte>, 2> streams_;
  std::array<std::size_t, 2> read_{};
  std::array<bool, 2> closed_{};

 public:
  std::array<RdmapEnd, 2> ends{RdmapEnd(terms(true)), RdmapEnd(terms(false))};
};

bool same_bytes(Bytes one, Bytes other) { return as_text(one) == as_text(other); }

TEST(RdmapEnds, CarryOutEveryKindOfRequestBothWaysAndCompleteNoneEarly) {
  struct Copy {
    Bytes from;
    Bytes to;
  };
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    TwoEnds two(seed);
    std::array<std::vector<Copy>, 2> proved;  // For each request, what holds once it has completed.
    std::vector<Copy> sent;
    std::array<std::vector<RdmapEnd::Arrival>, 2> expected;
    std::array<std::vector<RdmapEnd::Region>, 2> receives;
    std::array<std::size_t, 2> posted{};
    std::array<std::uint64_t, 2> checked{};
    std::deque<std::uint64_t> words;
    const auto advance = [&] {
      const bool moved = two.step();
      for (const std::size_t side : {0U, 1U}) {
        for (std::uint64_t& i = checked[side]; i < two.ends[side].completed(); ++i)
          EXPECT_TRUE(same_bytes(proved[side][i].from, proved[side][i].to)) << "request " << i;
        // Late, so that messages have to wait for them.
        if (posted[side] < receives[side].size() && two.random.below(4) == 0)
          two.ends[side].post_receive(receives[side][posted[side]++]);
      }
      return moved;
    };

    for (int i = 0; i < 40; ++i) {
      const std::size_t side = two.random.below(2);
      const Opcode opcode = std::array{Opcode::send, Opcode::write, Opcode::read, Opcode::fetch_add,
                                       Opcode::compare_swap}[two.random.below(5)];
      const std::size_t size = is_atomic(opcode) ? 8 : two.any_size(18);
      const RdmapEnd::Region local = two.region(two.ends[side], size);
      const RdmapEnd::Region remote = two.region(two.ends[1 - side], size);
      Work work = work_of(opcode, remote.key);
      work.fenced = two.random.below(8) == 0;
      Copy copy{local.bytes, remote.bytes};
      if (is_atomic(opcode)) {
        const std::uint64_t before = work.compare = word_at(remote.bytes.data()).load();
        work.operand = two.random.any();
        copy.to = std::as_bytes(std::span(&words.emplace_back(before), 1));
        words.push_back(work.operand + (opcode == Opcode::fetch_add ? before : 0));
        sent.push_back({std::as_bytes(std::span(&words.back(), 1)), remote.bytes});
      } else if (opcode != Opcode::read) {
        work.has_immediate = two.random.coin();
        work.immediate = two.random.below(1U << 31);
        const bool takes_one = opcode == Opcode::send || work.has_immediate;
        work.solicited = takes_one && two.random.coin();
        const Marks marks{work.has_immediate ? std::optional(work.immediate) : std::nullopt, work.solicited,
                          opcode == Opcode::write};
        if (takes_one) expected[1 - side].push_back({static_cast<std::uint32_t>(size), Errc::ok, marks});
        if (takes_one) receives[1 - side].push_back(remote);
        if (opcode == Opcode::send) sent.push_back(std::exchange(copy, {}));
      }
      proved[side].push_back(copy);
      two.ends[side].post(work, local);
      for (std::size_t steps = two.any_size(4); steps > 0; --steps) advance();
    }
    while (advance() || posted[0] < receives[0].size() || posted[1] < receives[1].size() || advance() || advance())
      continue;

    for (const Copy& copy : sent) EXPECT_TRUE(same_bytes(copy.from, copy.to));
    for (const std::size_t side : {0U, 1U}) {
      const RdmapEnd& end = two.ends[side];
      ASSERT_FALSE(end.error) << end.error->what();
      ASSERT_EQ(checked[side], proved[side].size());
      ASSERT_TRUE(std::ranges::equal(end.arrivals, expected[side], [](const auto& one, const auto& other) {
        return one.length == other.length && one.status == other.status &&
               one.marks.immediate == other.marks.immediate && one.marks.solicited == other.marks.solicited &&
               one.marks.notice == other.marks.notice;
      }));
    }
  }
}

TEST(RdmapEnds, RefuseABadKeyRangeOrRightAndBlameThatRequest) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    TwoEnds two(seed);
    auto& [client, server] = two.ends;
    const std::uint32_t good = two.random.below(4);
    for (std::uint32_t i = 0; i < good; ++i) {
      const std::size_t size = two.any_size(16);
      client.post(work_of(Opcode::write, two.region(server, size).key), two.region(client, size));
    }
    const Opcode opcode = std::array{Opcode::write, Opcode::read, Opcode::fetch_add}[seed % 3];
    const std::size_t size = is_atomic(opcode) ? 8 : 1 + two.any_size(16);
    const std::uint64_t mistake = seed / 3 % 3;
    const RdmapEnd::Region target = two.region(server, size, mistake == 0 ? Access::local_write : any_use);
    const std::vector<std::byte> before(target.bytes.begin(), target.bytes.end());
    if (mistake == 1) server.revoke(target);
    client.post(work_of(opcode, target.key, mistake == 2 ? size : 0), two.region(client, size));
    two.settle();

    ASSERT_TRUE(server.error && client.error);
    EXPECT_EQ(client.error->code(), Errc::remote_access);
    EXPECT_EQ(client.culprit, good);
    EXPECT_EQ(client.completed(), good);
    EXPECT_TRUE(same_bytes(target.bytes, before));
  }
}

TEST(RdmapEnds, RefuseASendThatIsLongerThanItsReceive) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    TwoEnds two(seed);
    auto& [client, server] = two.ends;
    const std::size_t size = two.any_size(17);
    server.post_receive(two.region(server, size));
    client.post(work_of(Opcode::send), two.region(client, size + 1));
    two.settle();
    ASSERT_TRUE(client.error && server.arrivals.size() == 1) << seed;
    EXPECT_EQ(client.error->code(), Errc::message_too_large);
    EXPECT_EQ(server.arrivals[0].status, Errc::message_too_large);
  }
}

TEST(RdmapEnds, DropAllOfAMessageThatFoundNoReceiveAndItsImmediateData) {
  TwoEnds two(1);
  auto& [client, server] = two.ends;
  server.drops = true;
  Work marked = work_of(Opcode::send);
  marked.has_immediate = true;
  client.post(marked, two.region(client, 200'000));
  two.settle();
  server.post_receive(two.region(server, 8));
  client.post(work_of(Opcode::send), two.region(client, 8));
  two.settle();
  EXPECT_EQ(server.dropped, 1U);
  ASSERT_EQ(server.arrivals.size(), 1U);
  EXPECT_FALSE(server.arrivals[0].marks.immediate);
}

TEST(RdmapEnds, CarryTheStreamWholeHoweverItIsCutReadAndWithdrawn) {
  for (std::uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    TwoEnds pair(seed);
    auto& [sender, receiver] = pair.ends;
    std::vector<std::byte> sent;
    for (int i = 0; i < 6; ++i) {
      const RdmapEnd::Region source = pair.region(sender, 1 + pair.any_size(17));
      Work write = work_of(Opcode::write, device::stream_key, device::stream_start + sent.size());
      write.needs_proof = false;
      sender.post(write, source);
      sent.insert(sent.end(), source.bytes.begin(), source.bytes.end());
    }
    std::vector<std::byte> got;
    while (got.size() < sent.size() && !receiver.error) {
      for (std::uint32_t steps = pair.random.below(10); steps > 0; --steps) pair.step();
      const RdmapEnd::Region room = pair.region(receiver, 1 + pair.any_size(16));
      const std::size_t told = receiver.stream_reads;
      const bool at_once = receiver.stream.begin_read({0, static_cast<std::uint32_t>(room.bytes.size()), room.key});
      for (std::uint32_t steps = pair.random.below(20); steps > 0; --steps) pair.step();
      const std::uint32_t landed = receiver.stream.withdraw_read();
      EXPECT_EQ(receiver.stream_reads - told, !at_once && landed == room.bytes.size() ? 1U : 0U);
      got.insert(got.end(), room.bytes.begin(), room.bytes.begin() + landed);
      receiver.revoke(room);
    }
    EXPECT_TRUE(same_bytes(got, sent)) << "with seed " << seed;
  }
}

TEST(RdmapEnds, RefuseAStreamThatSkipsOrExceedsItsLimit) {
  for (const bool skips : {false, true}) {
    TwoEnds pair(1);
    auto& [sender, receiver] = pair.ends;
    sender.post(work_of(Opcode::write, device::stream_key, device::stream_start + (skips ? 1 : 0)),
                pair.region(sender, 2 << 20));
    while (!receiver.error) pair.step();
    EXPECT_LE(receiver.buffered.size(), skips ? 0U : 1U << 20);
  }
}

TEST(RdmapEnds, KeepCopiedAndTakenSendsInOrderWithPostedOnes) {
  RdmapEnd client({.initiator = true, .ready_by = {.write = true}});
  RdmapEnd server({});
  server.input(client.output(100));
  std::array<char, 3> rest{'f', 'i', 'x'};
  device::Step send{};
  send.flags.prefixed = true;
  std::memcpy(&send.prefix, "pre-", sizeof(send.prefix));
  send.data = std::as_writable_bytes(std::span(rest)).data();
  send.size = rest.size();
  ASSERT_TRUE(client.rdmap.copy(send));
  client.post(work_of(Opcode::send), client.expose(1, 5, any_use));
  EXPECT_FALSE(client.rdmap.copy(send)) << "it would overtake";

  const std::vector<std::byte> bytes = client.output(100);
  std::ranges::copy(bytes, server.rdmap.decoder().space()[1].begin());
  server.rdmap.decoder().received(bytes.size());
  const std::optional<Bytes> first = server.rdmap.peek_send();
  ASSERT_TRUE(first);
  EXPECT_EQ(as_text(*first), "pre-fix");
  server.rdmap.skip_send(*first);
  server.post_receive(server.expose(1, 8, any_use));
  server.input({});
  ASSERT_EQ(server.arrivals.size(), 1U);
  EXPECT_EQ(server.arrivals[0].length, 5U);
}

}  // namespace
}  // namespace yonder::soft::iwarp
