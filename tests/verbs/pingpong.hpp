#pragma once

#include <cstdint>
#include <string>

namespace yonder::test {

/// Plays the other end of rdma-core's ibv_rc_pingpong, ibv_uc_pingpong or ibv_ud_pingpong, on the host under test.
/// `type` is rc, uc or ud. With port 0 it is the server, and prints the port that it listens on. Throws on failure.
void play_pingpong(const std::string& type, std::uint16_t port, std::uint32_t size, std::uint32_t rounds);

}  // namespace yonder::test
