#include "base/thread_pool.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"

namespace yonder {
namespace {

thread_local const ThreadPool* current_pool = nullptr;

void run_guarded(detail::Function<> job) noexcept {
  try {
    job();
  } catch (...) {
    log::write(log::Area::connection, log::Level::error, "a callback failed: {}", current_error().what());
  }
}

}  // namespace

void ThreadPool::start(std::size_t least, std::size_t most) {
  const std::lock_guard lock(mutex_);
  most_ = most;
  open_ = least > 0;
  threads_.reserve(most);
  while (threads_.size() < least) add_thread();
}

void ThreadPool::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    open_ = false;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void ThreadPool::run(detail::Function<> job) noexcept {
  std::unique_lock lock(mutex_);
  try {
    if (open_) {
      queue_.push_back(std::move(job));
      if (queue_.size() > idle_ && threads_.size() < most_) add_thread();
    }
  } catch (const std::exception&) {
    // A job that was queued waits for one of the threads that there are. One that was not runs here.
  }
  lock.unlock();
  job ? run_guarded(std::move(job)) : wanted_.notify_one();  // NOLINT(bugprone-use-after-move)
}

bool ThreadPool::owns_this_thread() const noexcept { return current_pool == this; }

void ThreadPool::add_thread() {
  threads_.push_back(start_thread(name_, [this] { work(); }));
  ++idle_;
}

void ThreadPool::work() noexcept {
  current_pool = this;
  std::unique_lock lock(mutex_);
  for (;;) {
    wanted_.wait(lock, [&] { return !queue_.empty() || !open_; });
    if (queue_.empty()) return;
    detail::Function<> job = std::move(queue_.front());
    queue_.pop_front();
    --idle_;
    lock.unlock();
    run_guarded(std::move(job));
    lock.lock();
    ++idle_;
  }
}

}  // namespace yonder
