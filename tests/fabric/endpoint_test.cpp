#include <random>

#include "fabric/node.hpp"

namespace yonder::test {
namespace {

constexpr std::string_view sample_endpoint = "001a:a1b203:5c01d2:00000000000000000000ffffc0000207";

TEST(EndpointText, HasTheFieldsOfTheStockPingpongPrograms) {
  const Endpoint endpoint{0x1a, rdma::Gid::of({.ip = {192, 0, 2, 7}}), 0xa1b203, 0x5c01d2};
  EXPECT_EQ(endpoint.to_string(), sample_endpoint);
  EXPECT_EQ(Endpoint::parse(sample_endpoint).gid.address().host(), "192.0.2.7");
}

TEST(EndpointText, ParsesBackToTheSameEndpoint) {
  std::mt19937 random(1);
  const auto below = [&](std::uint32_t limit) { return static_cast<std::uint32_t>(random() % limit); };
  for (int i = 0; i < 500; ++i) {
    Endpoint endpoint{static_cast<std::uint16_t>(below(1 << 16)), {}, below(1 << 24), below(1 << 24)};
    for (std::uint8_t& byte : endpoint.gid.bytes) byte = static_cast<std::uint8_t>(below(256));
    EXPECT_TRUE(Endpoint::parse(endpoint.to_string()) == endpoint) << endpoint.to_string();
    EXPECT_TRUE(rdma::Gid::of(endpoint.gid.address()) == endpoint.gid);
  }
}

TEST(EndpointText, IsReadAsPeopleSaveIt) {
  const std::string saved = "\xef\xbb\xbf\r\n  001A:A1B203:5C01D2:00000000000000000000FFFFC0000207 \r\n\r\n";
  EXPECT_EQ(Endpoint::parse(saved).to_string(), sample_endpoint);
}

TEST(EndpointText, NamesTheTextAndTheFieldThatIsMistyped) {
  const auto refusal = [](std::string_view text) {
    return std::string(expect_error([&] { return Endpoint::parse(text); }, Errc::invalid_argument).what());
  };
  for (const auto& [place, field] :
       {std::pair{0U, "LID must"}, {6U, "number must"}, {13U, "PSN must"}, {30U, "GID must"}}) {
    std::string text(sample_endpoint);
    for (const char letter : {'g', '-', '+', ' '}) {
      text[place] = letter;
      expect_mentions(refusal(text), field);
    }
    text.erase(place, 1);
    expect_mentions(refusal(text), field);
    expect_mentions(refusal(text), text);
  }
  expect_mentions(refusal(" \n"), "empty");
  expect_mentions(refusal("127.0.0.1:7471"), "4 fields, not 2");
  expect_mentions(refusal("\x1b[2J"), "\\x1b[2J");
  EXPECT_LT(refusal(std::string(mib, '0')).size(), 200U);
}

TEST(DatagramView, FindsTheSenderInEitherKindOfHeader) {
  // A RoCE v2 packet from 192.168.0.1, behind bytes that look like the start of an IPv6 header.
  std::array<std::uint8_t, 43> buffer{0x60};
  std::ranges::copy(std::array<std::uint8_t, 20>{0x45, 0,    0,   0x73, 0, 0, 0x40, 0,   0x40, 0x11,
                                                 0xb8, 0x61, 192, 168,  0, 1, 192,  168, 0,    199},
                    &buffer[20]);
  const Bytes bytes = std::as_bytes(std::span(buffer));
  Completion completion{};
  completion.opcode = Opcode::receive;
  completion.length = 42;
  completion.has_header = true;
  EXPECT_EQ(rdma::Datagram(completion, bytes).sender.gid.address().host(), "192.168.0.1");
  EXPECT_EQ(rdma::Datagram(completion, bytes).payload.size(), 2U);

  buffer = {0x60, 0, 0, 0, 0, 0, 0, 0, 0xfe, 0x80};
  buffer[20] = 0x45;
  EXPECT_EQ(rdma::Datagram(completion, bytes).sender.gid.address().host(), "fe80::4500:0");

  completion.has_header = false;
  EXPECT_TRUE(rdma::Datagram(completion, bytes).header.empty());
  expect_error([&] { return rdma::Datagram(completion, bytes.first(41)); }, Errc::invalid_argument);
  completion.status = Errc::flushed;
  expect_error([&] { return rdma::Datagram(completion, bytes); }, Errc::invalid_argument);
}

}  // namespace
}  // namespace yonder::test
