#include "support/network.hpp"

#include <fcntl.h>
#include <grp.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <thread>

#include "support/play.hpp"
#include "support/resources.hpp"
#include "support/steps.hpp"
#include "support/system.hpp"

// Stops the thread sanitizer's own thread.
extern "C" [[gnu::weak]] void __sanitizer_sandbox_on_notify(void*);

namespace yonder::test {
namespace {

bool in_private_network = false;

/// Only a process with one thread can change its user namespace.
void be_single_threaded() {
  if (running_threads() > 1 && __sanitizer_sandbox_on_notify != nullptr) {
    // The sanitizer heeds the call only once the program has started a thread.
    std::thread([] {}).join();
    __sanitizer_sandbox_on_notify(nullptr);
  }
  sleep_until([] { return running_threads() == 1; });
}

void or_skip(int result, const std::string& call) {
  if (result < 0) cannot_run(call + ": " + std::generic_category().message(errno));
}

}  // namespace

void enter_namespaces(int flags) {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (user != 0) flags |= CLONE_NEWUSER;
  if ((flags & CLONE_NEWUSER) != 0) be_single_threaded();
  or_skip(unshare(flags), "namespaces are not allowed here: unshare");
  if ((flags & CLONE_NEWUSER) == 0) return;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " + std::to_string(user) + " 1";
  std::ofstream("/proc/self/gid_map") << "0 " + std::to_string(group) + " 1";
}

void enter_private_network() {
  enter_namespaces(CLONE_NEWNET);
  const File control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ifreq request{};
  std::memcpy(request.ifr_name, "lo", 3);
  request.ifr_flags = IFF_UP;
  or_skip(ioctl(control.get(), SIOCSIFFLAGS, &request), "bringing loopback up");
  in_private_network = true;
  announce("network made");
}

void join_network_of(std::string_view role) {
  sleep_until("network made");
  const std::string folder = "/proc/" + std::to_string(process_of(role)) + "/ns/";
  const auto join = [&folder](const char* kind) {
    or_skip(setns(File(open((folder + kind).c_str(), O_RDONLY | O_CLOEXEC), "open").get(), 0), "setns");
  };
  if (geteuid() != 0) {
    be_single_threaded();
    join("user");
  }
  join("net");
  in_private_network = true;
}

void drop_packets(Dropped which, std::uint16_t port) {
  if (!in_private_network) throw std::logic_error("packets are dropped only in a private network");
  // On input, so that the sender's kernel learns nothing.
  std::string rules = "add table inet test; add chain inet test in { type filter hook input priority 0; };";
  if (which != Dropped::from_port) rules += "add rule inet test in tcp dport " + std::to_string(port) + " drop;";
  if (which != Dropped::to_port) rules += "add rule inet test in tcp sport " + std::to_string(port) + " drop;";
  const std::string command = "PATH=$PATH:/usr/sbin:/sbin nft '" + rules + "'";
  if (std::system(command.c_str()) != 0) cannot_run("nft failed: is the package nftables installed?");
}

void shape_loopback(unsigned kilobits_per_second) {
  if (!in_private_network) throw std::logic_error("loopback is shaped only in a private network");
  const std::string command =
      "PATH=$PATH:/usr/sbin:/sbin; ip link set lo mtu 1500 gso_max_segs 1 && "
      "tc qdisc add dev lo root tbf burst 4k latency 50ms rate " +
      std::to_string(kilobits_per_second) + "kbit";
  if (std::system(command.c_str()) != 0) cannot_run("tc failed: is the package iproute2 installed?");
}

bool become_nobody() {
  constexpr uid_t nobody = 65'534;
  if (geteuid() != 0) return false;
  or_skip(setgroups(0, nullptr), "setgroups");
  or_skip(setgid(nobody), "setgid");
  or_skip(setuid(nobody), "setuid");
  // The change has cleared both. The leak checker has to trace this process.
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
  must(prctl(PR_SET_DUMPABLE, 1), "prctl");
  return true;
}

}  // namespace yonder::test
