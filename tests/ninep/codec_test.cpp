#include "ninep/codec.hpp"

#include <gtest/gtest.h>

#include "support/checks.hpp"
#include "unit/seeded.hpp"
#include "yonder/ninep/server.hpp"

namespace yonder::ninep {
namespace {

template <class Body>
std::vector<std::byte> encoded(Type type, const Body& body) {
  std::vector<std::byte> message(encoded_size(body));
  EXPECT_EQ(encode(type, body, message.data()), message.size());
  return message;
}

/// Gives every field a random value.
class Filler {
 public:
  void fill(Name& name) { name = as_text(some_bytes()); }
  void fill(Bytes& data) { data = some_bytes(); }
  void fill(std::vector<Name>& names) {
    names.resize(random_.below(most_walked + 1));
    for (Name& name : names) fill(name);
  }
  template <class T>
  void fill(T& value) {
    if constexpr (std::is_class_v<T>) {
      std::apply([&](auto&... field) { (fill(field), ...); }, value.fields());
    } else {
      value = static_cast<T>(random_.any());
    }
  }

 private:
  Bytes some_bytes() { return Bytes(noise_).subspan(random_.below(32), random_.below(12)); }

  Seeded random_{9};
  std::vector<std::byte> noise_ = random_.bytes(64);
};

void expect_only_the_whole_is_taken(const std::vector<std::byte>& whole) {
  for (std::size_t size = 0; size <= whole.size() + 1; ++size) {
    std::vector<std::byte> other = whole;
    other.resize(size);
    if (size >= 4) Encoder(other.data()).put(static_cast<std::uint32_t>(size));
    test::expect_error([&] { return decode_request(other); }, size == whole.size() ? Errc::ok : Errc::protocol);
  }
}

template <class... Requests>
void check_each(Filler& filler, std::type_identity<std::variant<Unsupported, Requests...>> /*all*/) {
  const auto check = [&]<class T>(T request) {
    filler.fill(request);
    const std::vector<std::byte> message = encoded(T::type, request);
    EXPECT_TRUE(encoded(T::type, std::get<T>(decode_request(message))) == message);
    expect_only_the_whole_is_taken(message);
  };
  (check(Requests{}), ...);
}

TEST(NinepCodec, EachRequestSurvivesTheWireAndIsRefusedIfCutOrPadded) {
  Filler filler;
  for (int round = 0; round < 3; ++round) check_each(filler, std::type_identity<Request>());
}

TEST(NinepCodec, AVersionHasTheBytesThatLinuxSends) {
  using namespace std::string_view_literals;
  std::vector<std::byte> message = encoded(Type::version, Tversion{131096, dialect});
  set_tag(message.data(), no_tag);
  EXPECT_EQ(as_text(message), "\x15\0\0\0\x64\xff\xff\x18\0\x02\0\x08\0009P2000.L"sv);
}

TEST(NinepNetwork, HoldsTheAddressesWithItsPrefix) {
  const auto holds = [](const char* network, const char* address) {
    return Network::parse(network).contains(Network::parse(address).address);
  };
  EXPECT_TRUE(holds("192.0.2.64/26", "192.0.2.127"));
  EXPECT_FALSE(holds("192.0.2.64/26", "192.0.2.128"));
  EXPECT_FALSE(holds("192.0.2.1", "192.0.2.0"));
  EXPECT_TRUE(holds("0.0.0.0/0", "192.0.2.1"));
  EXPECT_FALSE(holds("0.0.0.0/0", "::1"));
  EXPECT_TRUE(holds("2001:DB8::/32", "2001:db8:ffff::1"));
  EXPECT_FALSE(holds("2001:db8::/33", "2001:db8:ffff::1"));
  for (const char* wrong : {"", "/8", "192.0.2", "192.0.2.0/", "192.0.2.0/33", "::/129", "::/-1", "host/8"}) {
    test::expect_error([&] { return Network::parse(wrong); }, Errc::invalid_argument);
  }
}

}  // namespace
}  // namespace yonder::ninep
