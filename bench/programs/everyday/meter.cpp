#include "meter.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <iostream>
#include <system_error>
#include <thread>
#include <utility>

namespace everyday {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

constexpr int phases = 2;

Microseconds cpu_time(std::span<const pid_t> processes) {
  Microseconds total{};
  for (const pid_t process : processes) {
    clockid_t clock{};
    timespec time{};
    if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0)
      throw std::runtime_error("cannot read the CPU time of process " + std::to_string(process));
    total += std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }
  return total;
}

/// A client that fails has said why, and would leave the others at the barrier.
void end_if_a_client_failed(int /*signal*/) {
  for (int status = 0; waitpid(-1, &status, WNOHANG) > 0;) {
    if (status != 0) _exit(1);
  }
}

}  // namespace

pid_t Meter::start_client(Shared& shared, const std::function<void(Meter&)>& client) {
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Meter meter(shared);
    client(meter);
    _exit(0);
  }
  while (sem_wait(&shared.connected) != 0) {
  }
  return child;
}

void Meter::measure(const Plan& plan, const std::function<void(Meter&)>& client) {
  void* const page = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  Shared& shared = *new (page) Shared{};
  sem_init(&shared.connected, 1, 0);
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared.barrier, &between_processes, static_cast<unsigned>(plan.clients) + 1);

  std::signal(SIGCHLD, end_if_a_client_failed);
  std::vector<pid_t> processes;
  for (std::size_t i = 0; i < plan.clients; ++i) processes.push_back(start_client(shared, client));
  if (plan.server != 0) processes.push_back(plan.server);

  Microseconds took{};
  Microseconds cpu{};
  for (const auto duration : {plan.duration / 3, plan.duration}) {
    shared.operations = shared.calls = 0;
    shared.call_nanoseconds = 0;
    shared.time_is_up = false;
    const Microseconds cpu_before = cpu_time(processes);
    const Clock::time_point start = Clock::now();
    pthread_barrier_wait(&shared.barrier);
    std::this_thread::sleep_until(start + duration);
    shared.time_is_up = true;
    pthread_barrier_wait(&shared.barrier);
    took = Clock::now() - start;
    cpu = cpu_time(processes) - cpu_before;
  }

  std::signal(SIGCHLD, SIG_DFL);
  pthread_barrier_wait(&shared.barrier);
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) throw std::runtime_error("a client failed");
  }
  const auto operations = static_cast<double>(shared.operations);
  std::cout << R"({"mean_us": )" << took.count() / operations << R"(, "cpu_us": )" << cpu.count() / operations;
  if (shared.calls > 0) {
    std::cout << R"(, "call_us": )"
              << static_cast<double>(shared.call_nanoseconds) / 1e3 / static_cast<double>(shared.calls);
  }
  std::cout << "}\n";
}

bool Meter::next_phase() {
  if (phase_ == 0) {
    sem_post(&shared_.connected);
  } else {
    shared_.operations += std::exchange(operations_, 0);
    pthread_barrier_wait(&shared_.barrier);
  }
  pthread_barrier_wait(&shared_.barrier);
  return phase_++ < phases;
}

void Meter::note_call(std::chrono::nanoseconds time) {
  ++shared_.calls;
  shared_.call_nanoseconds += time.count();
}

}  // namespace everyday
