// Bare sockets on the host under test, for peers that are not yonder.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/memory.hpp"
#include "support/system.hpp"

namespace yonder::test {

/// The port of an address such as `Listener::address` gives.
std::uint16_t port_in(std::string_view address);
std::uint16_t port_of(const File& socket);

/// Holds a free port, on which nothing listens.
File tcp_bound();
File tcp_listener();
File tcp_accept(const File& listener);
File tcp_connect(std::uint16_t port);

/// The type and the address of the one socket on which this process listens, as bytes.
std::string own_listening_address();
/// Connects to such an address, and says nothing.
File connect_silently(std::string_view address);

/// False if the peer has gone.
bool send_all(const File& socket, Bytes bytes);
/// Discards what has come, without waiting, and says whether the peer has closed.
bool has_hung_up(const File& socket);

}  // namespace yonder::test
