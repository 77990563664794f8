// Namespaces and users for the roles of a play. A role calls these before it has a thread, and the test is skipped
// where the system does not allow them.
#pragma once

#include <cstdint>
#include <string_view>

namespace yonder::test {

/// Moves this process into new namespaces, by the flags of unshare(2). It is root there, if it needs to be.
void enter_namespaces(int flags);
/// A network of this process's own, with loopback and nothing else.
void enter_private_network();
/// Joins the private network of another role.
void join_network_of(std::string_view role);

enum class Dropped : std::uint8_t { to_port, from_port, both_ways };
/// Has nftables drop TCP packets from now on. Throws outside a private network.
void drop_packets(Dropped which, std::uint16_t port);

/// Limits loopback to this rate, which both directions share. Throws outside a private network.
void shape_loopback(unsigned kilobits_per_second);

/// Becomes a user with no privileges, if this process is root's. False if it is not.
bool become_nobody();

}  // namespace yonder::test
