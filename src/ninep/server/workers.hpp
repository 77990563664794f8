#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "yonder/detail/function.hpp"

namespace yonder::ninep::server {

/// Threads for calls that may block. A job that finds none idle gets a new one, so it never waits behind a slow
/// job until there are `most`. Destruction waits for all jobs.
class Workers {
 public:
  explicit Workers(std::size_t most);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// From one thread only. The job throws nothing, and is destroyed where it ran.
  void run(detail::Function<> job);

 private:
  void add_thread();
  void work();

  std::size_t most_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable more_;
  std::deque<detail::Function<>> jobs_;
  std::ptrdiff_t idle_ = 0;  ///< A new thread may take a job before it is counted.
  bool ending_ = false;
};

}  // namespace yonder::ninep::server
