#include "ninep/server/workers.hpp"

#include "base/thread.hpp"
#include "yonder/error.hpp"

namespace yonder::ninep::server {

Workers::Workers(std::size_t most) : most_(most) {
  threads_.reserve(most);
  add_thread();
}

Workers::~Workers() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  more_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::add_thread() {
  threads_.push_back(start_thread("yonder-files", [this] { work(); }));
  const std::lock_guard lock(mutex_);
  ++idle_;
}

void Workers::run(detail::Function<> job) {
  std::unique_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  const bool short_handed = static_cast<std::ptrdiff_t>(jobs_.size()) > idle_;
  lock.unlock();
  more_.notify_one();
  if (!short_handed || threads_.size() == most_) return;
  try {
    add_thread();
  } catch (const Error&) {
    // The job waits for one of the threads that there are.
  }
}

void Workers::work() {
  std::unique_lock lock(mutex_);
  for (;;) {
    more_.wait(lock, [this] { return ending_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    detail::Function<> job = std::move(jobs_.front());
    jobs_.pop_front();
    --idle_;
    lock.unlock();
    job();
    job = {};
    lock.lock();
    ++idle_;
  }
}

}  // namespace yonder::ninep::server
