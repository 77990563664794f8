// With a key, a shm connection starts with a TLS handshake, one flight to a packet. The session is then dropped,
// and the hellos follow with their descriptors.
//
// A process in the middle could pass the handshake on and keep the descriptors. So the key's identity names the
// listening socket, as each end knows it from the kernel: a client that has reached another socket fails.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "soft/shm/hello.hpp"
#include "soft/tls/session.hpp"

namespace yonder::soft::shm {

/// For an abstract name in this thread's network namespace, and for a socket file.
std::string identity_of_name(std::string_view name);
std::string identity_of_file(dev_t device, ino_t inode);

/// Goes on with the handshake, and returns whether the peer has proved its key. It takes no descriptor. If the peer
/// sends a hello instead, that is put in `unproved`.
bool advance_proof(tls::Session& session, const Descriptor& socket, std::optional<Hello>& unproved);

}  // namespace yonder::soft::shm
