#include "verbs/gid.hpp"

#include "support/checks.hpp"

namespace yonder::test {
namespace {

using verbs::choose_gid;
using verbs::Selector;

SocketAddress ip(const std::string& host) { return Address{{}, host, 0}.resolve().front(); }

rdma::GidEntry gid(std::uint32_t index, const std::string& host, const std::string& type = "RoCE v2") {
  return {index, ip(host), type, "eth0"};
}

/// As a ConnectX port has it, after some addresses were removed.
std::vector<rdma::GidEntry> usual_table() {
  return {gid(0, "fe80::1", "RoCE v1"),      gid(1, "fe80::1"),
          gid(4, "192.0.2.2", "RoCE v1"),    gid(5, "192.0.2.2"),
          gid(8, "198.51.100.2", "RoCE v1"), gid(9, "198.51.100.2")};
}

TEST(Gid, TheRoutesSourceWinsOverALinkLocalFirstEntryAndGaps) {
  const auto choice = choose_gid(usual_table(), ip("192.0.2.9"), ip("192.0.2.2"), {}).value();
  EXPECT_EQ(choice.entry.index, 5U);
  expect_mentions(choice.reason, "the route to 192.0.2.9");
}

TEST(Gid, OfTwoIpv4EntriesTheRoutesSourceWinsEvenIfTheOtherIsNearer) {
  EXPECT_EQ(choose_gid(usual_table(), ip("192.0.2.9"), ip("198.51.100.2"), {}).value().entry.index, 9U);
}

TEST(Gid, TheNearestEntryIsTakenWhenTheRouteLeavesThroughAnotherDevice) {
  const auto choice = choose_gid(usual_table(), ip("198.51.100.77"), ip("203.0.113.1"), {}).value();
  EXPECT_EQ(choice.entry.index, 9U);
  expect_mentions(choice.reason, "nearest IPv4");
}

TEST(Gid, RoceV1IsTakenOnlyWithoutAV2Twin) {
  const std::vector table{gid(0, "192.0.2.2", "RoCE v1"), gid(1, "198.51.100.2")};
  EXPECT_EQ(choose_gid(table, ip("192.0.2.9"), ip("192.0.2.2"), {}).value().entry.index, 0U);
}

TEST(Gid, AnIpv6OnlyTableServesEachScopeAndRefusesIpv4) {
  const std::vector table{gid(0, "fe80::1"), gid(3, "2001:db8::2")};
  EXPECT_EQ(choose_gid(table, ip("2001:db8::9"), {}, {}).value().entry.index, 3U);
  EXPECT_EQ(choose_gid(table, ip("fe80::9"), {}, {}).value().entry.index, 0U);
  expect_mentions(expect_error(choose_gid(table, ip("192.0.2.9"), {}, {}), Errc::no_device).what(), "no IPv4");
  expect_error(choose_gid({}, ip("192.0.2.9"), {}, {}), Errc::no_device);
}

TEST(Gid, ALinkLocalEntryServesOnlyItsOwnInterface) {
  std::vector table{gid(0, "fe80::1"), gid(1, "fe80::1")};
  table[0].address.scope = 2;
  table[1].address.scope = 3;
  SocketAddress peer = ip("fe80::9");
  peer.scope = 3;
  EXPECT_EQ(choose_gid(table, peer, {}, {}).value().entry.index, 1U);
}

TEST(Gid, ANamedIndexOverridesTheRouteUnlessItIsAGapOrCannotReachThePeer) {
  const auto named = [](std::uint32_t index) {
    return choose_gid(usual_table(), ip("192.0.2.9"), ip("192.0.2.2"), index);
  };
  EXPECT_EQ(named(8).value().entry.index, 8U);
  expect_mentions(expect_error(named(2), Errc::no_device).what(), "no GID 2");
  expect_mentions(expect_error(named(1), Errc::no_device).what(), "fe80::1");
}

TEST(Selector, HasANameAndMayHaveAPortAndAGid) {
  EXPECT_EQ(Selector::parse("").name, "");
  EXPECT_FALSE(Selector::parse("mlx5_0").port);
  EXPECT_FALSE(Selector::parse("mlx5_0:2").gid);
  const Selector all = Selector::parse("mlx5_0:2:0");
  EXPECT_EQ(all.name, "mlx5_0");
  EXPECT_EQ(all.port, 2);
  EXPECT_EQ(all.gid, 0U);
}

TEST(Selector, AMalformedOneIsQuotedInTheError) {
  for (const char* text : {":1", "a:", "a:0", "a:256", "a:x", "a:1:", "a:1:-1", "a:1:2:3"}) {
    expect_mentions(expect_error([&] { return Selector::parse(text); }, Errc::invalid_argument).what(), text);
  }
}

}  // namespace
}  // namespace yonder::test
