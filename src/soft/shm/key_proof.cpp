#include "soft/shm/key_proof.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder::soft::shm {
namespace {

/// A handshake needs no more at one time, and a peer that sends more waits for the next turn.
constexpr int most_proof_packets = 4;

int found_in_proc(int result) {
  if (result >= 0 || errno != ENOENT) return result;
  throw Error(Errc::unsupported, "with a key, shm needs /proc", Scope::operation, ENOSYS);
}

/// Inode numbers mean something only under one kernel.
std::string boot_id() {
  const Descriptor file(found_in_proc(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC)),
                        "cannot open the boot id");
  std::array<char, 64> text{};
  const ssize_t size = read(file.get(), text.data(), text.size());
  if (size < 0) throw system_error("cannot read the boot id");
  return std::string(trim({text.data(), static_cast<std::size_t>(size)}));
}

bool answer_flight(tls::Session& session, const Descriptor& socket, Bytes incoming) {
  std::array<std::byte, tls::Session::room_for_flight> flight;
  tls::Ciphertext wire{incoming, flight};
  // A peer that has hung up may have said why, so the next read reports that.
  const auto send_flight = [&] {
    const Bytes written(flight.data(), flight.size() - wire.room.size());
    return written.empty() || send_packet(socket, written) || errno == EPIPE || errno == ECONNRESET;
  };
  bool done = false;
  try {
    done = session.handshake(wire);
  } catch (const Error&) {
    send_flight();
    throw;
  }
  if (!send_flight()) throw system_error("cannot send the handshake");
  return done;
}

}  // namespace

std::string identity_of_name(std::string_view name) {
  struct stat network{};
  if (found_in_proc(stat("/proc/thread-self/ns/net", &network)) != 0)
    throw system_error("cannot identify the network namespace");
  return fmt::format("yonder shm {} net {} {}", boot_id(), network.st_ino, name);
}

std::string identity_of_file(dev_t device, ino_t inode) {
  return fmt::format("yonder shm {} file {} {}", boot_id(), device, inode);
}

bool advance_proof(tls::Session& session, const Descriptor& socket, std::optional<Hello>& unproved) {
  std::array<std::byte, tls::Session::room_for_flight> packet;
  Bytes incoming;
  for (int count = 0; !answer_flight(session, socket, incoming); ++count) {
    if (count == most_proof_packets) return false;
    // With no room for them, the kernel closes the descriptors that came with a packet.
    const auto receive = [&] { return recv(socket.get(), packet.data(), packet.size(), MSG_DONTWAIT); };
    ssize_t size = receive();
    if (size < 0 && errno == ECONNRESET) size = receive();
    if (size < 0 && errno == EAGAIN) return false;
    if (size < 0) throw system_error("cannot read the handshake");
    if (size == 0) throw Error(Errc::peer_lost, "the peer hung up during the handshake");
    incoming = Bytes(packet).first(static_cast<std::size_t>(size));
    if (as_text(incoming).starts_with("yshm")) {
      unproved = Hello::decode(incoming);
      return false;
    }
  }
  return true;
}

}  // namespace yonder::soft::shm
