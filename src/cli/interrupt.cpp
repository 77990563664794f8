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

bool is_ignored(int signal) noexcept {
  struct sigaction present{};
  return sigaction(signal, nullptr, &present) == 0 && present.sa_handler == SIG_IGN;
}

std::vector<int> interrupting_signals() {
  std::vector<int> signals{SIGINT, SIGTERM, SIGHUP};
  std::erase_if(signals, is_ignored);
  return signals;
}

bool interrupted() noexcept { return signalled; }

void throw_if_interrupted() {
  if (signalled) throw Error(Errc::cancelled, "interrupted");
}

StopOnInterrupt::StopOnInterrupt(Context& context) {
  running = &context;
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : interrupting_signals()) sigaction(number, &action, nullptr);
}

StopOnInterrupt::~StopOnInterrupt() { running = nullptr; }

}  // namespace yonder::cli
