// yonder-instructions HOST: counts the instructions of 8-byte operations on the verbs device that has this address,
// through a Connection and through bare libibverbs. bench/instructions runs it and reads its lines. The
// first is the number of rounds, and the others are:
//
//   OPERATION WAY COUNT OFFSET FILE
//
// The thread steps through itself with the processor's trap flag, so the kernel and other threads are left out.
#include <fmt/core.h>

#include "cli/status.hpp"

#if defined(__x86_64__) && __has_include(<infiniband/verbs.h>)
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include <csignal>
#include <cstring>
#include <map>

#include "yonder/rdma/native.hpp"
#include "yonder/yonder.hpp"

namespace {

using namespace yonder;

constexpr int rounds = 64;
constexpr auto operation_names = std::to_array<std::string_view>({"write", "read", "send+receive"});
enum Kind : std::uint8_t { writes, reads, sends };

// Only this thread and its signal handler use these.
volatile bool counting = false;
std::vector<greg_t> steps(std::size_t{1} << 20);
std::size_t step_count = 0;
std::uint64_t frozen_time = 0;
thread_local std::optional<timespec> frozen_clock;

void on_step(int /*signal*/, siginfo_t* /*details*/, void* context) {
  constexpr greg_t trap_flag = 0x100;
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const bool go_on = counting && step_count < steps.size();
  registers[REG_EFL] = go_on ? registers[REG_EFL] | trap_flag : registers[REG_EFL] & ~trap_flag;
  const greg_t previous = step_count == 0 ? 0 : steps[step_count - 1];
  // A string instruction traps for each repeat.
  if (!go_on || registers[REG_RIP] == previous) return;
  // The loop does its chores by this clock, not for an operation, and at this pace would do them in every turn.
  if (previous + 2 == registers[REG_RIP] && std::memcmp(reinterpret_cast<void*>(previous), "\x0f\x31", 2) == 0) {
    registers[REG_RAX] = static_cast<greg_t>(frozen_time & 0xffff'ffff);
    registers[REG_RDX] = static_cast<greg_t>(frozen_time >> 32);
  }
  steps[step_count++] = registers[REG_RIP];
}

/// The first rounds warm up.
void before_round(int round) {
  if (timespec now{}; round == 0 && clock_gettime(CLOCK_MONOTONIC, &now) == 0) frozen_clock = now;
  if (round == rounds) {
    frozen_time = __rdtsc();
    counting = true;
    raise(SIGTRAP);
  }
  // The first of these does the chores that are due.
  if (round == rounds + 2) step_count = 0;
}
constexpr int all_rounds = 2 * rounds + 2;

void print_steps(Kind kind, std::string_view way) {
  counting = false;
  frozen_clock.reset();
  if (step_count == steps.size()) throw std::runtime_error("the device took too long to answer");
  std::map<greg_t, int> counts;
  for (const greg_t step : std::span(steps).first(std::exchange(step_count, 0))) ++counts[step];
  for (const auto& [address, count] : counts) {
    Dl_info place{};
    dladdr(reinterpret_cast<void*>(address), &place);
    fmt::print("{} {} {} {} {}\n", operation_names[kind], way, count,
               address - reinterpret_cast<greg_t>(place.dli_fbase), place.dli_fname ? place.dli_fname : "unknown");
  }
}

Task<> count_connection(Context& context, std::string host) {
  ConnectionOptions options;
  options.keepalive = {};
  ListenOptions listening;
  listening.connection = options;
  Listener listener = context.listen(fmt::format("verbs://{}:0", host), listening);
  Connection near = co_await context.connect(listener.address(), options);
  Connection far = co_await listener.accept();
  const Buffer buffer = context.allocate(8);
  const Buffer target = context.allocate(8);
  const Grant grant = co_await far.grant(target, Access::read | Access::write);
  const Remote remote = grant.remote();
  for (const Kind kind : {writes, reads, sends}) {
    for (int round = 0; round < all_rounds; ++round) {
      before_round(round);
      if (kind == writes) {
        co_await near.write(buffer, remote);
      } else if (kind == reads) {
        co_await near.read(buffer, remote);
      } else {
        co_await near.send(buffer);
        co_await far.receive();
      }
    }
    print_steps(kind, "connection");
  }
}

/// yonder only sets the queues up.
void count_bare() {
  const rdma::Device device = rdma::Device::verbs().front();
  rdma::Engine engine;
  const rdma::ProtectionDomain domain(device);
  const rdma::MemoryRegion memory(domain, 16, Access::read | Access::write);
  rdma::CompletionQueue queue(engine, device, 16);
  rdma::QueuePair near(domain, queue, queue, 1);
  rdma::QueuePair far(domain, queue, queue, 2);
  near.connect_to(far.endpoint());
  far.connect_to(near.endpoint());
  ibv_qp* const sender = native_handle(near);
  ibv_qp* const receiver = native_handle(far);
  ibv_cq* const completions = native_handle(queue);
  ibv_sge from{memory.address(), 8, memory.local_key()};
  ibv_sge into{memory.address() + 8, 8, memory.local_key()};
  for (const Kind kind : {writes, reads, sends}) {
    ibv_recv_wr receive{0, nullptr, &into, 1};
    ibv_send_wr request{};
    request.sg_list = &from;
    request.num_sge = 1;
    request.opcode = std::array{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND}[kind];
    request.send_flags = IBV_SEND_SIGNALED | (kind == reads ? 0 : unsigned{IBV_SEND_INLINE});
    request.wr.rdma = {into.addr, memory.remote_key()};
    for (int round = 0; round < all_rounds; ++round) {
      before_round(round);
      ibv_recv_wr* bad_receive = nullptr;
      ibv_send_wr* bad_request = nullptr;
      bool failed = kind == sends && ibv_post_recv(receiver, &receive, &bad_receive) != 0;
      failed = failed || ibv_post_send(sender, &request, &bad_request) != 0;
      for (int left = kind == sends ? 2 : 1; left > 0 && !failed;) {
        std::array<ibv_wc, 2> found;
        const int count = ibv_poll_cq(completions, 2, found.data());
        failed = count < 0 || (count > 0 && found[0].status != IBV_WC_SUCCESS);
        left -= count;
      }
      if (failed) throw std::runtime_error("a bare request failed");
    }
    print_steps(kind, "bare");
  }
}

int count_all(const std::string& host) {
  struct sigaction action{};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);
  fmt::print("{}\n", rounds);
  count_bare();
  Context context;
  context.run(count_connection(context, host));
  return cli::exit_done;
}

}  // namespace

/// Statistics time one operation in every quarter of a millisecond, which at this pace would be each of them.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  if (clock != CLOCK_MONOTONIC || !frozen_clock) return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  *time = *frozen_clock;
  return 0;
}
#else
static int count_all(const std::string& /*host*/) {
  throw std::runtime_error("it needs x86-64 and the headers of libibverbs");
}
#endif

int main(int count, char** arguments) {
  return yonder::cli::run_program("yonder-instructions", [&] {
    if (count != 2) throw yonder::cli::UsageError("give the IP address of an RDMA device");
    return count_all(arguments[1]);
  });
}
