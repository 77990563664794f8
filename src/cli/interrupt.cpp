#include "cli/interrupt.hpp"

#include <atomic>
#include <cerrno>
#include <csignal>

namespace yonder::cli {
namespace {

// Both are sequentially consistent. The library's threads block signals, so the handler runs on the thread that
// owns the context, and never beside its destructor.
std::atomic<bool> signalled{false};
std::atomic<Context*> running{nullptr};

void on_signal(int /*number*/) {
  const int saved = errno;
  signalled = true;
  if (Context* context = running) context->stop();
  errno = saved;
}

}  // namespace

bool interrupted() noexcept { return signalled; }

void throw_if_interrupted() {
  if (signalled) throw Error(Errc::cancelled, "interrupted");
}

StopOnInterrupt::StopOnInterrupt(Context& context) {
  running = &context;
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

StopOnInterrupt::~StopOnInterrupt() { running = nullptr; }

}  // namespace yonder::cli
