#pragma once

namespace yonder {

/// What a device, or a connection on it, can do.
struct Capabilities {
  bool atomics = false;
  /// Atomics through this device are also atomic against the host's CPUs, and so against shm and iwarp peers.
  bool host_atomics = false;
  /// A grant's key works only on the connection that made it. Otherwise any peer of the domain can use it.
  bool private_grants = false;
  /// The connection has `ConnectionOptions::survive_deadlines`, and its device can give back a posted buffer.
  bool survives_deadlines = false;
};

}  // namespace yonder
