#include "faults/system_calls.hpp"

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace yonder::test {
namespace {

// Relaxed, so that they order nothing that the thread sanitizer would otherwise report.
std::atomic<std::size_t> calls_made{0};
std::atomic<std::size_t> doomed_call{SIZE_MAX};

bool this_call_fails(int error) {
  if (calls_made.fetch_add(1, std::memory_order_relaxed) != doomed_call.load(std::memory_order_relaxed))
    return false;
  errno = error;
  return true;
}

}  // namespace

void fail_system_call(std::size_t skipped) { doomed_call.store(calls_made + skipped, std::memory_order_relaxed); }

bool stop_failing_system_calls() { return doomed_call.exchange(SIZE_MAX, std::memory_order_relaxed) < calls_made; }

}  // namespace yonder::test

// The build passes --wrap to the linker for each line below. Each of these calls takes at most six words, which
// travel in registers, and gives -1 when it fails, so one signature serves for all.
#define YONDER_DIVERT(name, error)                                                      \
  extern "C" long __real_##name(long, long, long, long, long, long);                    \
  extern "C" long __wrap_##name(long a, long b, long c, long d, long e, long f) {       \
    return yonder::test::this_call_fails(error) ? -1 : __real_##name(a, b, c, d, e, f); \
  }

YONDER_DIVERT(accept4, EMFILE)
YONDER_DIVERT(bind, ENOMEM)
YONDER_DIVERT(connect, ENOBUFS)
YONDER_DIVERT(epoll_create1, EMFILE)
YONDER_DIVERT(epoll_ctl, ENOMEM)
YONDER_DIVERT(eventfd, EMFILE)
YONDER_DIVERT(fcntl, ENOMEM)
YONDER_DIVERT(fstat, ENOMEM)
YONDER_DIVERT(fstatfs, ENOMEM)
YONDER_DIVERT(ftruncate, ENOMEM)
YONDER_DIVERT(getpeername, ENOBUFS)
YONDER_DIVERT(getrandom, EAGAIN)
YONDER_DIVERT(getsockname, ENOBUFS)
YONDER_DIVERT(getsockopt, ENOBUFS)
YONDER_DIVERT(listen, ENOBUFS)
YONDER_DIVERT(memfd_create, EMFILE)
YONDER_DIVERT(mmap, ENOMEM)
YONDER_DIVERT(recv, ENOMEM)
YONDER_DIVERT(recvmsg, ENOMEM)
YONDER_DIVERT(send, ENOBUFS)
YONDER_DIVERT(sendmsg, ENOBUFS)
YONDER_DIVERT(setsockopt, ENOBUFS)
YONDER_DIVERT(socket, EMFILE)
YONDER_DIVERT(timerfd_create, EMFILE)
