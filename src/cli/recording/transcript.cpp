#include "cli/recording/transcript.hpp"

#include <algorithm>
#include <random>

namespace yonder::cli::recording {
namespace {

constexpr std::uint16_t ninep_tcp_port = 564;
constexpr std::uint16_t ninep_rdma_port = 5640;

std::chrono::microseconds time_now() {
  return std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
}

/// A Tversion is size[4], type 100, tag[2], msize[4], and a string that starts with "9P".
bool opens_ninep(Bytes message) {
  return message.size() >= 15 && message[4] == std::byte{100} && message[13] == std::byte{'9'} &&
         message[14] == std::byte{'P'};
}

Endpoint endpoint_of(const SocketAddress& address) {
  if (address.ipv6) return {address.ip, address.port};
  Endpoint mapped{.port = address.port};  // RFC 4291, 2.5.5.2.
  mapped.ip[10] = mapped.ip[11] = 0xff;
  std::copy_n(address.ip.begin(), 4, mapped.ip.begin() + 12);
  return mapped;
}

}  // namespace

Transcript::Transcript(Writer& writer, std::uint32_t connection, End client, End server)
    : writer_(writer), connection_(connection), client_(client), server_(server), opened_(time_now()) {}

void Transcript::add(Kind kind, Side side, Bytes bytes, bool corrupted) {
  if (!encoder_) write_opening(server_.address.port == ninep_rdma_port || opens_ninep(bytes));
  const auto size = static_cast<std::uint32_t>(bytes.size());
  writer_.write(*encoder_, {kind, side, connection_, time_now(), size, bytes, corrupted});
}

void Transcript::write_opening(bool ninep) {
  Endpoint client = endpoint_of(client_.address);
  Endpoint server = endpoint_of(server_.address);
  // Clients on different transports can share a port, and a shm client has none.
  // The random start keeps the connections of different runs apart when their files are merged.
  static const std::uint32_t start = std::random_device()();
  client.port = static_cast<std::uint16_t>(49'152 + (start + connection_) % 16'384);
  if (ninep) server.port = ninep_tcp_port;
  if (client == server) client.port -= 16'384;
  encoder_.emplace(client, server, connection_);
  for (const Side side : {Side::client, Side::server}) {
    const Bytes data = (side == Side::client ? client_ : server_).private_data;
    writer_.write(*encoder_,
                  {Kind::open, side, connection_, opened_, static_cast<std::uint32_t>(data.size()), data});
  }
}

}  // namespace yonder::cli::recording
