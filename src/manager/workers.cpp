#include "manager/workers.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"

namespace yonder::detail {
namespace {

thread_local const Workers* current_workers = nullptr;

void run_guarded(Function<> callback) noexcept {
  try {
    callback();
  } catch (...) {
    log::write(log::Area::connection, log::Level::error, "a callback failed: {}", current_error().what());
  }
}

}  // namespace

void Workers::start(std::uint32_t count) {
  open_ = count > 0;
  threads_.reserve(count);
  while (threads_.size() < count) threads_.push_back(start_thread("yonder-worker", [this] { work(); }));
}

void Workers::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    open_ = false;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::run(Function<> callback) noexcept {
  std::unique_lock lock(mutex_);
  try {
    if (open_) queue_.push_back(std::move(callback));
  } catch (const std::bad_alloc&) {
    // Running it here is better than never.
  }
  lock.unlock();
  callback ? run_guarded(std::move(callback)) : wanted_.notify_one();  // NOLINT(bugprone-use-after-move)
}

const Workers* Workers::current() noexcept { return current_workers; }

void Workers::work() noexcept {
  current_workers = this;
  for (;;) {
    std::unique_lock lock(mutex_);
    wanted_.wait(lock, [&] { return !queue_.empty() || !open_; });
    if (queue_.empty()) return;
    Function<> callback = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    run_guarded(std::move(callback));
  }
}

}  // namespace yonder::detail
