#include "connection/protocol/managed.hpp"

#include "base/errors.hpp"
#include "connection/internals.hpp"

namespace yonder::detail::managed {
namespace {

constexpr std::uint16_t magic = 0x79d0;
/// It shares its byte with the stream window: 0, or 1 for 64 KiB and one more for each doubling. Version 1 reads
/// the whole byte as the version.
constexpr unsigned version = 2;
constexpr unsigned version_bits = 4;
constexpr unsigned window_unit_bits = 16;

}  // namespace

std::vector<std::byte> Greeting::encode() const {
  std::vector<std::byte> bytes(header_size + user_data.size());
  Writer writer(bytes.data());
  writer.put<2>(magic)
      .put<1>(std::bit_width(stream_window >> window_unit_bits) << version_bits | version)
      .put<1>(device)
      .put<2>(window);
  writer.put<1>(static_cast<unsigned>(std::countr_zero(receive_size))).put<1>(user_data.size());
  writer.put<5>(max_message_size).put<7>(heartbeat_address).put<4>(heartbeat_key).put(user_data);
  return bytes;
}

Greeting Greeting::decode(Bytes bytes) {
  Reader reader(bytes.data());
  if (bytes.size() < header_size || reader.get<std::uint16_t>() != magic) {
    throw Error(Errc::protocol, "only one end is yonder in managed mode; for other RDMA programs use plain mode");
  }
  // A later version keeps these fields, and steps down to the version of its peer.
  const auto version_and_window = reader.get<std::uint8_t>();
  if (version_and_window % (1U << version_bits) == 0)
    throw Error(Errc::protocol, "the managed handshake has version 0");
  Greeting greeting;
  greeting.stream_window =
      stream_window_for(std::uint64_t{1} << (window_unit_bits - 1 + (version_and_window >> version_bits)));
  greeting.device = reader.get<std::uint8_t>();
  greeting.window = reader.get<std::uint16_t>();
  const auto size_bits = reader.get<std::uint8_t>();
  const auto user_size = reader.get<std::uint8_t>();
  if (greeting.device >= Internals::max_devices || greeting.window == 0 || size_bits < 6 || size_bits > 20 ||
      user_size > max_private_data || user_size > bytes.size() - header_size) {
    throw Error(Errc::protocol, "the managed handshake is malformed");
  }
  greeting.receive_size = 1U << size_bits;
  greeting.max_message_size = reader.get<std::uint64_t, 5>();
  greeting.heartbeat_address = reader.get<std::uint64_t, 7>();
  greeting.heartbeat_key = reader.get<std::uint32_t>();
  const Bytes user = bytes.subspan(header_size, user_size);
  greeting.user_data.assign(user.begin(), user.end());
  return greeting;
}

std::string decode_reason(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  return printable(text.substr(0, text.find_last_not_of('\0') + 1));
}

}  // namespace yonder::detail::managed
