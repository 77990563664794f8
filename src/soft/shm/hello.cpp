#include "soft/shm/hello.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/errors.hpp"
#include "soft/tls/mismatch.hpp"
#include "yonder/rdma/attributes.hpp"

namespace yonder::soft::shm {
namespace {

constexpr std::uint32_t magic = 0x7973'686d;  // "yshm"
constexpr std::uint8_t version = 2;           // Also of the lanes and the key table.
constexpr std::size_t header_size = 34;
constexpr std::size_t most_files = 3;

struct alignas(cmsghdr) Attachment {
  std::array<std::byte, CMSG_SPACE(most_files * sizeof(int))> bytes{};
};

/// Owns every descriptor of a message, or closes them all.
void take_files(msghdr& message, std::vector<Descriptor>& files) {
  std::array<int, sizeof(Attachment) / sizeof(int)> numbers{};
  std::size_t count = 0;
  if (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    std::memcpy(numbers.data(), CMSG_DATA(header), count * sizeof(int));
  }
  std::size_t taken = 0;
  try {
    while (taken < count) files.push_back(Descriptor(numbers[taken++], ""));
  } catch (...) {
    while (taken < count) close(numbers[taken++]);
    throw;
  }
}

}  // namespace

std::vector<std::byte> Hello::encode() const {
  std::vector<std::byte> bytes(header_size + data.size());
  Writer writer(bytes.data());
  writer.put<4>(magic).put<1>(version).put<1>(static_cast<std::uint8_t>(type)).put<1>(has_barrier ? 1 : 0);
  writer.put<8>(queue_pair).put<1>(destination.ipv6 ? 1 : 0).put<2>(destination.port);
  writer.put(std::as_bytes(std::span(destination.ip))).put(data);
  return bytes;
}

Hello Hello::decode(Bytes bytes) {
  Reader reader(bytes.data());
  if (bytes.size() < header_size || bytes.size() > header_size + rdma::max_accept_data ||
      reader.get<std::uint32_t>() != magic) {
    throw Error(Errc::protocol, "the peer does not speak yonder's shm protocol");
  }
  if (const auto theirs = reader.get<std::uint8_t>(); theirs != version) {
    throw make_error(Errc::protocol, "the peer speaks version {} of the shm protocol, not {}", theirs, version);
  }
  Hello hello;
  hello.type = reader.get<Type, 1>();
  hello.has_barrier = reader.get<std::uint8_t>() != 0;
  hello.queue_pair = reader.get<std::uint64_t>();
  hello.destination.ipv6 = reader.get<std::uint8_t>() != 0;
  hello.destination.port = reader.get<std::uint16_t>();
  for (std::uint8_t& part : hello.destination.ip) part = reader.get<std::uint8_t>();
  hello.data.assign(bytes.begin() + header_size, bytes.end());
  return hello;
}

std::array<std::byte, FileMessage::size> FileMessage::encode() const noexcept {
  std::array<std::byte, size> bytes{};
  Writer writer(bytes.data());
  writer.put<1>(static_cast<std::uint8_t>(type)).put<4>(segment_key).put<8>(offset).put<8>(length);
  writer.put<1>(writable ? 1 : 0);
  return bytes;
}

std::optional<FileMessage> FileMessage::decode(Bytes bytes) noexcept {
  if (bytes.size() != size) return {};
  Reader reader(bytes.data());
  return FileMessage{reader.get<Type, 1>(), reader.get<std::uint32_t>(), reader.get<std::uint64_t>(),
                     reader.get<std::uint64_t>(), reader.get<std::uint8_t>() != 0};
}

bool send_packet(const Descriptor& socket, Bytes bytes, std::span<const int> files) noexcept {
  iovec content{const_cast<std::byte*>(bytes.data()), bytes.size()};
  Attachment attachment;
  msghdr message{nullptr, 0, &content, 1, nullptr, 0, 0};
  if (!files.empty()) {
    message.msg_control = &attachment;
    message.msg_controllen = CMSG_SPACE(files.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(files.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), files.data(), files.size_bytes());
  }
  return sendmsg(socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

Packet receive_packet(const Descriptor& socket, std::span<std::byte> room, std::vector<Descriptor>& files) {
  iovec content{room.data(), room.size()};
  Attachment attachment;
  msghdr message{nullptr, 0, &content, 1, &attachment, sizeof(attachment), 0};
  const ssize_t size = recvmsg(socket.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size >= 0) take_files(message, files);
  return {size, (message.msg_flags & MSG_CTRUNC) != 0};
}

void send_hello(const Descriptor& socket, const Hello& hello, std::span<const int> files) {
  const std::vector<std::byte> bytes = hello.encode();
  if (!send_packet(socket, bytes, files)) throw system_error("cannot send the handshake");
}

std::optional<Hello> receive_hello(const Descriptor& socket, std::vector<Descriptor>& files) {
  std::array<std::byte, 256> bytes{};
  Packet packet = receive_packet(socket, bytes, files);
  // A peer that answered without reading our request leaves this error in front of its answer.
  if (packet.size < 0 && errno == ECONNRESET) packet = receive_packet(socket, bytes, files);
  if (packet.size < 0 && errno == EAGAIN) return {};
  if (packet.size < 0) throw system_error("cannot read the handshake");
  if (packet.size == 0) throw Error(Errc::peer_lost, "the peer hung up during the handshake");
  if (packet.files_lost) throw system_error("cannot receive the peer's shared memory", EMFILE);
  if (tls::starts_handshake(bytes)) throw tls::key_mismatch(tls::only_client_has_key);
  return Hello::decode(std::span(bytes).first(static_cast<std::size_t>(packet.size)));
}

}  // namespace yonder::soft::shm
