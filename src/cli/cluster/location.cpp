#include "cli/cluster/location.hpp"

#include <sys/stat.h>

#include <fstream>

namespace yonder::cli::cluster {

bool is_routable(const SocketAddress& address) noexcept { return !is_loopback(address) && address.scope == 0; }

std::string network_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  return boot + ' ' + std::to_string(network.st_ino);
}

}  // namespace yonder::cli::cluster
