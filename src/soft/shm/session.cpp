#include "soft/shm/session.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "soft/setup/socket.hpp"
#include "soft/shm/hello.hpp"

namespace yonder::soft::shm {
namespace {

Mapping map_lanes(const Descriptor& file) {
  check_shared_file(file, 0, sizeof(Lanes));
  return {file, 0, sizeof(Lanes)};
}

}  // namespace

Session::Session(Descriptor peer_socket, const Descriptor& lanes, bool connecting)
    : socket(std::move(peer_socket)),
      mapping_(map_lanes(lanes)),
      out(mapping_.as<Lanes>()[connecting ? 0 : 1]),
      in(mapping_.as<Lanes>()[connecting ? 1 : 0]) {}

bool Session::alive() const noexcept { return !hung_up(socket); }

bool Session::gone() const noexcept { return ended_.load() && (in.held_key.load() == 0 || hung_up(socket)); }

void Session::wake_peer() const noexcept {
  // If the socket is full, a wake-up is waiting already.
  send(socket.get(), "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool Session::drain() noexcept {
  std::array<std::byte, FileMessage::size> bytes{};
  std::vector<Descriptor> attached;
  try {
    const ssize_t size = receive_packet(socket, bytes, attached).size;
    if (size <= 0) return size < 0 && errno != ECONNRESET;
    if (size == 1) return true;
  } catch (const std::exception&) {
    attached.clear();  // No memory to own the file, so its reply counts as a refusal.
  }
  files.on_message(bytes, attached.empty() ? Descriptor() : std::move(attached.front()));
  return true;
}

void Session::end(std::uint32_t ended) noexcept {
  out.ended.store(ended);
  if (light) heavy_barrier(Reach::host);
  ended_.store(true);
  shutdown(socket.get(), SHUT_WR);
}

}  // namespace yonder::soft::shm
