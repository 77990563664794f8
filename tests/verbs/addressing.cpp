// No InfiniBand port is at hand, so these check the attributes that the device would be given.
#include "verbs/addressing.hpp"

#include "support/checks.hpp"

namespace yonder::test {
namespace {

using verbs::address_vector;
using verbs::choose_exit;

rdma::Gid gid_of(const std::string& host) { return rdma::Gid::of(Address{{}, host, 0}.resolve().front()); }

rdma::PortAttributes port_with(const std::string& link_layer,
                               const std::vector<std::pair<std::string, std::string>>& gids) {
  rdma::PortAttributes port{.number = 2, .active = true, .link_layer = link_layer, .mtu = 2048, .gids = {}};
  for (const auto& [host, type] : gids) {
    port.gids.push_back({static_cast<std::uint32_t>(port.gids.size()), gid_of(host).address(), type, ""});
  }
  return port;
}

rdma::PortAttributes infiniband_port() {
  rdma::PortAttributes port = port_with("InfiniBand", {{"fe80::2:c903:0:1", "InfiniBand"}});
  port.lid = 0x10;
  port.lmc = 2;
  return port;
}

rdma::PortAttributes roce_port() {
  return port_with("Ethernet", {{"fe80::1", "RoCE v1"},
                                {"fe80::1", "RoCE v2"},
                                {"2001:db8::1", "RoCE v2"},
                                {"192.0.2.2", "RoCE v1"},
                                {"192.0.2.2", "RoCE v2"}});
}

TEST(Addressing, InsideAnInfiniBandSubnetPacketsGoByLidFromTheLidThatThePathBitsChoose) {
  const verbs::Exit exit = choose_exit(infiniband_port(), {.port = 2, .source_path_bits = 3}, {});
  EXPECT_EQ(exit.lid, 0x13);
  for (const rdma::Gid gid : {rdma::Gid{}, gid_of("fe80::2:c903:0:2")}) {
    const ibv_ah_attr path = address_vector(exit, {0x21, gid}, {.service_level = 5});
    EXPECT_EQ(path.dlid, 0x21);
    EXPECT_EQ(path.src_path_bits, 3);
    EXPECT_EQ(path.sl, 5);
    EXPECT_EQ(path.port_num, 2);
    EXPECT_EQ(path.is_global, 0);
  }
}

TEST(Addressing, InfiniBandAddsAHeaderForAnotherSubnetAGroupAChosenGidOrAPortThatNeedsOne) {
  const verbs::Exit plain = choose_exit(infiniband_port(), {}, {});
  verbs::Exit needy = plain;
  needy.needs_header = true;
  const rdma::Endpoint near{0x21, gid_of("fe80::2")};
  const std::vector<std::pair<verbs::Exit, rdma::Endpoint>> cases{
      {plain, {0x21, gid_of("fec0:0:0:1::2")}},
      {plain, {0xc001, gid_of("ff12:401b:ffff::1")}},
      {choose_exit(infiniband_port(), {.gid_index = 0}, {}), near},
      {needy, near}};
  for (const auto& [exit, peer] : cases) {
    const ibv_ah_attr path = address_vector(exit, peer, {});
    EXPECT_EQ(path.is_global, 1) << peer.to_string();
    EXPECT_EQ(path.dlid, peer.lid);
    EXPECT_EQ(verbs::gid_from(path.grh.dgid), peer.gid);
  }
}

TEST(Addressing, RoceTakesTheVersion2GidThatSuitsThePeer) {
  EXPECT_EQ(choose_exit(roce_port(), {}, {}).gid.index, 4U);
  for (const auto& [host, index] : std::vector<std::pair<std::string, int>>{{"192.0.2.9", 4},
                                                                            {"2001:db8::9", 2},
                                                                            {"fe80::9", 1},
                                                                            {"239.1.2.3", 4},
                                                                            {"ff02::1", 1},
                                                                            {"ff05::1", 2}}) {
    const verbs::Exit exit = choose_exit(roce_port(), {.hop_limit = 9}, gid_of(host));
    const ibv_ah_attr path = address_vector(exit, {0, gid_of(host)}, {.traffic_class = 104});
    EXPECT_EQ(path.is_global, 1);
    EXPECT_EQ(path.grh.sgid_index, index) << host;
    EXPECT_EQ(path.grh.hop_limit, 9);
    EXPECT_EQ(path.grh.traffic_class, 104);
  }
}

TEST(Addressing, WhatAPortCannotAddressIsRefusedByName) {
  const auto expect_refused = [](const rdma::PortAttributes& port, const rdma::Path& path,
                                 const rdma::Endpoint& peer, std::string_view cause) {
    const auto attempt = [&] { return address_vector(choose_exit(port, path, {}), peer, {}); };
    expect_mentions(expect_error(attempt, Errc::invalid_argument).what(), cause);
  };
  expect_refused(infiniband_port(), {.source_path_bits = 4}, {1}, "LMC of 2 allows at most 3");
  expect_refused(infiniband_port(), {}, {0, gid_of("fe80::2")}, "needs a LID");
  expect_refused(infiniband_port(), {}, {7, gid_of("ff12::1")}, "multicast");
  expect_refused(roce_port(), {.source_path_bits = 1}, {}, "source_path_bits");
  expect_refused(roce_port(), {.gid_index = 7}, {}, "no GID 7");
  expect_refused(roce_port(), {}, {1}, "needs a GID");
  expect_refused(roce_port(), {}, {0, gid_of("2001:db8::9")}, "other IP version");
}

TEST(Addressing, ATimeOutGetsTheNearestCodeAndNeverTheOneForNoLimit) {
  EXPECT_EQ(verbs::acknowledgement_timeout(67ms), 14);
  EXPECT_EQ(verbs::acknowledgement_timeout(1250ms), 18);
  EXPECT_EQ(verbs::acknowledgement_timeout(0ms), 1);
  EXPECT_EQ(verbs::acknowledgement_timeout(24h), 31);
}

}  // namespace
}  // namespace yonder::test
