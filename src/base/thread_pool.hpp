#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "yonder/detail/function.hpp"

namespace yonder {

/// Runs jobs on threads of the library, and logs what they throw. `run` is thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(const char* name) noexcept : name_(name) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  /// Starts `least` threads. Until there are `most`, a job that finds none idle gets a new one, and so never waits
  /// behind a slow job.
  void start(std::size_t least, std::size_t most);
  /// Runs what is queued, and joins the threads.
  void stop() noexcept;

  /// The job is destroyed where it ran. With no threads, before `start` or after `stop`, that is within this call.
  void run(detail::Function<> job) noexcept;
  [[nodiscard]] bool owns_this_thread() const noexcept;

 private:
  void add_thread();
  void work() noexcept;

  const char* name_;
  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<detail::Function<>> queue_;
  std::vector<std::thread> threads_;
  std::size_t most_ = 0;
  std::size_t idle_ = 0;
  bool open_ = false;
};

}  // namespace yonder
