#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

namespace yonder::cli {

/// The cores of a benchmark's two ends.
struct Cpus {
  unsigned client = 0;
  unsigned server = 0;
};

/// `0,1`, or `0` for both ends on one core. Throws UsageError.
Cpus parse_cpus(std::string_view text);
/// The first two that this process may use, or its only one.
Cpus default_cpus();
/// Binds this thread, and those that it starts later.
void pin_to(unsigned cpu);

/// A server in a forked process, which is killed when this object or this process ends.
class ServerProcess {
 public:
  using Ready = std::function<void(std::string_view address)>;

  /// Returns once `serve` has called its argument, and throws what it threw before that. Call it before this
  /// process starts a thread.
  ServerProcess(unsigned cpu, const std::function<void(const Ready&)>& serve);
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() { end(); }

  [[nodiscard]] const std::string& address() const noexcept { return address_; }
  [[nodiscard]] pid_t id() const noexcept { return id_; }

 private:
  void end() const noexcept;

  pid_t id_ = 0;
  std::string address_;
};

}  // namespace yonder::cli
