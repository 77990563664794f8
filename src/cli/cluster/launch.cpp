#include "cli/cluster/launch.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "cli/status.hpp"
#include "yonder/error.hpp"

namespace yonder::cli::cluster {

std::optional<Place> place_from_launcher() {
  try {
    return meeting::place_from_launcher();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

void RankOptions::declare(Command& command, Text nodes_help) {
  command.value("--nodes", "COUNT", nodes, count_in<Rank>(2, max_ranks), nodes_help);
  command.value("--meet", "ADDRESS", meet, address_with(meeting::default_port),
                "Where rank 0 listens and the others connect (default: what the launcher implies)");
  command.value("--rank", "NUMBER", rank, count_in<Rank>(0, max_ranks - 1),
                "This process's rank (default: what torchrun, mpirun or srun says)");
}

Place RankOptions::given_place(Rank most_launched) const {
  if (rank) {
    if (!nodes || !meet) throw UsageError("--rank needs --nodes and --meet");
    if (*rank >= *nodes)
      throw UsageError(fmt::format("--rank: {} nodes have the ranks 0 to {}", *nodes, *nodes - 1));
    return {*rank, *nodes};
  }
  const std::optional<Place> place = place_from_launcher();
  if (!place)
    throw UsageError("--meet needs the environment of mpirun or srun, or of torchrun, or else --rank and --nodes");
  if (place->ranks < 2 || place->ranks > most_launched)
    throw UsageError(
        fmt::format("the test takes 2 to {} ranks, but the launcher has started {}", most_launched, place->ranks));
  if (nodes && *nodes != place->ranks)
    throw UsageError(fmt::format("--nodes is {}, but the launcher has started {}", *nodes, place->ranks));
  return *place;
}

LocalRanks::LocalRanks(Rank ranks, const std::function<int(Rank, std::string_view)>& body) {
  constexpr const char* action = "cannot start a rank's process";
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), action);
  Descriptor from_parent = Descriptor::inheritable(ends[0], action);
  to_children_ = Descriptor(ends[1], action);
  const pid_t parent = getpid();
  children_.reserve(ranks);
  for (Rank rank = 1; rank < ranks; ++rank) {
    const pid_t child = fork();
    if (child > 0) {
      children_.push_back(child);
      continue;
    }
    if (child < 0) {
      const int error = errno;
      end();
      throw std::system_error(error, std::generic_category(), action);
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent) _exit(exit_failed);
    // It stays in the socket for the others.
    std::array<char, 512> address{};
    if (recv(from_parent.get(), address.data(), address.size() - 1, MSG_PEEK) <= 0) _exit(exit_failed);
    from_parent = {};
    _exit(run_program("yonder", [&] { return body(rank, address.data()); }));
  }
}

void LocalRanks::release(std::string_view address) {
  checked(send(to_children_.get(), address.data(), address.size(), MSG_NOSIGNAL), "cannot reach the other ranks");
  // A message wakes one reader, and the end of the stream all of them.
  shutdown(to_children_.get(), SHUT_WR);
}

void LocalRanks::join() {
  while (!children_.empty()) {
    int status = 0;
    checked(waitpid(children_.back(), &status, 0), "cannot wait for a rank");
    children_.pop_back();
    if (status != 0) throw std::runtime_error(fmt::format("rank {} did not end well", children_.size() + 1));
  }
}

void LocalRanks::end() noexcept {
  for (const pid_t child : children_) kill(child, SIGKILL);
  for (const pid_t child : children_) waitpid(child, nullptr, 0);
}

}  // namespace yonder::cli::cluster
