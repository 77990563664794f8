#include "base/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>

#include "base/errors.hpp"

namespace yonder {
namespace {

class SignalsBlocked {
 public:
  SignalsBlocked() noexcept {
    sigset_t blocked;
    sigfillset(&blocked);
    // If one of these arises while it is blocked, the kernel kills the process and calls no handler.
    for (const int synchronous : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP})
      sigdelset(&blocked, synchronous);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked inherited_by_the_thread;
  try {
    return std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    throw make_error(Errc::limit_reached, "cannot start a thread: {}; raise ulimit -u or the container's limit",
                     error.what());
  }
}

}  // namespace yonder
