#include "cli/process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <vector>

#include "base/descriptor.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli {
namespace {

constexpr char failure_mark = '!';

[[noreturn]] void be_server(pid_t parent, Descriptor& pipe, unsigned cpu,
                            const std::function<void(const ServerProcess::Ready&)>& serve) noexcept {
  const auto answer = [&](std::string_view text) {
    if (write(pipe.get(), text.data(), text.size()) < 0) _exit(exit_failed);
    pipe = {};
  };
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent) _exit(exit_failed);
  try {
    pin_to(cpu);
    serve(answer);
  } catch (const std::exception& error) {
    answer(fmt::format("{}{}", failure_mark, error.what()));
  }
  _exit(exit_done);
}

}  // namespace

Cpus parse_cpus(std::string_view text) {
  const auto items = split_list(text);
  if (items.size() > 2) throw UsageError(fmt::format("'{}' names more than two cores", text));
  return {static_cast<unsigned>(parse_count(items.front(), 0, CPU_SETSIZE - 1)),
          static_cast<unsigned>(parse_count(items.back(), 0, CPU_SETSIZE - 1))};
}

Cpus default_cpus() {
  cpu_set_t allowed;
  checked(sched_getaffinity(0, sizeof(allowed), &allowed), "cannot list the cores");
  std::vector<unsigned> found;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE && found.size() < 2; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) found.push_back(cpu);
  }
  return {found.front(), found.back()};
}

void pin_to(unsigned cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  if (sched_setaffinity(0, sizeof(only), &only) < 0) {
    throw std::runtime_error(fmt::format("core {} is offline, or not open to this process", cpu));
  }
}

ServerProcess::ServerProcess(unsigned cpu, const std::function<void(const Ready&)>& serve) {
  constexpr const char* action = "cannot start the server's process";
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), action);
  const Descriptor from_child(ends[0], action);
  Descriptor to_parent = Descriptor::inheritable(ends[1], action);
  const pid_t parent = getpid();
  id_ = checked(fork(), action);
  if (id_ == 0) be_server(parent, to_parent, cpu, serve);

  to_parent = {};
  std::array<char, PIPE_BUF> answer{};
  const ssize_t length = read(from_child.get(), answer.data(), answer.size() - 1);
  if (length <= 0 || answer[0] == failure_mark) {
    end();
    throw std::runtime_error(length <= 0 ? "the server's process ended before it was ready" : &answer[1]);
  }
  address_ = answer.data();
}

void ServerProcess::end() const noexcept {
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

}  // namespace yonder::cli
