#pragma once

#include <sys/socket.h>

#include <array>

#include "base/socket_address.hpp"
#include "soft/setup/port.hpp"
#include "soft/udp/header.hpp"

namespace yonder::soft::udp {

/// The datagrams of one system call.
struct Batch {
  static constexpr std::size_t size = 32;
  /// Longer than any datagram, so that a packet that is cut short shows as too long.
  static constexpr std::size_t slot_size = round_up(Header::longest + port_mtu + 1, 64);

  std::array<mmsghdr, size> messages;
  std::array<iovec, size> parts;
  std::array<NativeAddress, size> addresses;
  std::array<std::byte, size * slot_size> bytes;
};

}  // namespace yonder::soft::udp
