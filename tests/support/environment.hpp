// The environment steers the tests, so that one binary runs on a workstation and in the lab's slow guest:
//
//   YONDER_TEST_TRANSPORTS  the transports to test, with commas between them (shm,iwarp)
//   YONDER_TEST_HOST        the local address to listen on (127.0.0.1)
//   YONDER_TEST_SCALE       divides counts and multiplies time limits (1, or 10 under a sanitizer)
//   YONDER_TEST_GRANTS      window or registration: how verbs devices make grants (their own choice)
//   YONDER_TEST_DEVICE      rxe, siw or profile, if that is the verbs device: each has a gap that it does not
//   report YONDER_TEST_LONG        1 runs the huge and the long tests at their full size
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include "yonder/address.hpp"
#include "yonder/tuning.hpp"

namespace yonder::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Between two looks at a condition.
inline constexpr std::chrono::microseconds polling_pause{500};

inline constexpr std::size_t kib = std::size_t{1} << 10;
inline constexpr std::size_t mib = std::size_t{1} << 20;
inline constexpr std::size_t gib = std::size_t{1} << 30;
inline constexpr std::uint32_t page = 4096;

#if defined(__has_feature)
#define YONDER_TEST_FEATURE(feature) __has_feature(feature)
#else
#define YONDER_TEST_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || YONDER_TEST_FEATURE(address_sanitizer) || \
    YONDER_TEST_FEATURE(thread_sanitizer)
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

const std::vector<Transport>& tested_transports();
bool is_tested(Transport transport);
GrantMethod grant_method();
bool full_size();
/// siw never passes on why its peer ended a connection.
bool reports_remote_errors(Transport transport);
/// siw and the profiles take their ports from TCP, so a listener cannot have the same one on iwarp and on verbs.
bool has_ports_of_its_own(Transport transport);
/// siw names a region only by its pointer.
bool takes_chosen_addresses(Transport transport);
/// siw ends a connection whose Send finds no receive.
bool waits_for_receives(Transport transport);
/// rxe does not check the bounds of a memory window.
bool checks_grant_bounds(Transport transport);

/// `transport://host:port`, for the host under test.
std::string address_on(Transport transport, std::uint16_t port = 0);
/// The same, with the transport left open.
std::string unpinned_address(std::uint16_t port = 0);
SocketAddress host_address(std::uint16_t port = 0);

/// A count or a size for this machine, never below 2.
std::size_t scaled(std::size_t count);
/// The longest that something may take on this machine.
std::chrono::milliseconds limit(std::chrono::milliseconds time);
/// A keepalive that is quick to wait for, and that a healthy peer on a busy machine still meets.
std::chrono::milliseconds short_keepalive();

}  // namespace yonder::test
