#include "support/play.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>

#include "support/environment.hpp"
#include "support/resources.hpp"
#include "support/steps.hpp"
#include "support/system.hpp"

// By default the thread sanitizer forbids threads in the child of a threaded process, and delays an exit by a
// second.
extern "C" const char* __tsan_default_options() { return "die_after_fork=0 atexit_sleep_ms=0"; }

// A forked child lacks its parent's other threads, so the leak checker would count what only they point to.
static bool lost_threads_in_a_fork = false;
extern "C" int __lsan_is_turned_off() { return lost_threads_in_a_fork ? 1 : 0; }

namespace yonder::test {
namespace {

std::string step_of(std::string_view role, const char* what) { return std::string(role) + ' ' + what; }

std::string describe(int status) {
  if (WIFSIGNALED(status)) return "died of signal " + std::to_string(WTERMSIG(status));
  return "exited with status " + std::to_string(WEXITSTATUS(status));
}

int checks_recorded() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

/// The processes of a play, each the leader of a group that holds whatever it forks.
class Cast {
 public:
  // As their reaper, this process can wait for the orphans of a killed role too.
  Cast() { must(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl"); }
  Cast(const Cast&) = delete;
  Cast& operator=(const Cast&) = delete;
  ~Cast() {
    for (const pid_t group : groups_) kill(-group, SIGKILL);
    for (const pid_t group : groups_) {
      while (waitpid(-group, nullptr, 0) > 0) continue;
    }
  }

  void start(const Role& role) {
    const pid_t process = fork_child([&role] {
      must(setpgid(0, 0), "setpgid");
      must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
      SCOPED_TRACE("in the " + role.name);
      role.body();
    });
    setpgid(process, process);
    groups_.push_back(process);
    running_[process] = role.name;
    announce(step_of(role.name, "started"), std::to_string(process));
  }

  /// Notes the roles that have ended. False if one of them failed.
  bool reap() {
    bool passed = true;
    std::erase_if(running_, [&passed](const auto& entry) {
      const auto& [process, name] = entry;
      int status = 0;
      if (waitpid(process, &status, WNOHANG) != process) return false;
      const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && announced(step_of(name, "killed"));
      if (status != 0 && !killed) {
        ADD_FAILURE() << "the " << name << ' ' << describe(status) << ", after: " << StepBoard::history();
        passed = false;
      }
      announce(step_of(name, "ended"));
      return true;
    });
    return passed;
  }

  [[nodiscard]] bool done() const { return running_.empty(); }

 private:
  std::vector<pid_t> groups_;
  std::map<pid_t, std::string> running_;
};

}  // namespace

void play(const std::vector<Role>& roles, std::chrono::seconds patience) {
  const StepBoard board;
  Cast cast;
  for (const Role& role : roles) cast.start(role);

  auto deadline = Clock::now() + limit(patience);
  bool failed = false;
  while (!cast.done()) {
    std::this_thread::sleep_for(limit(1ms));
    if (!cast.reap() && !failed) {
      // The others may wait for ever now, but get a moment to tell their side.
      failed = true;
      deadline = Clock::now() + limit(200ms);
    }
    if (const auto reason = announced("cannot run")) GTEST_SKIP() << *reason;
    if (Clock::now() < deadline) continue;
    if (!failed) ADD_FAILURE() << "the watchdog ended the test, after: " << StepBoard::history();
    return;
  }
}

void alone(FunctionView<void()> body) { play({{"process", body}}); }

pid_t process_of(std::string_view role) { return std::stoi(sleep_until(step_of(role, "started"))); }

void freeze(std::string_view role) {
  const pid_t process = process_of(role);
  must(kill(process, SIGSTOP), "kill");
  while (!is_stopped(process)) std::this_thread::yield();
}

void thaw(std::string_view role) { must(kill(process_of(role), SIGCONT), "kill"); }

void kill_role(std::string_view role) {
  announce(step_of(role, "killed"));
  must(kill(process_of(role), SIGKILL), "kill");
  sleep_until(step_of(role, "ended"));
}

std::function<bool()> leave_with_the_other(const std::string& role) {
  announce(step_of(role, "done"));
  const char* const other = role == "server" ? "client" : "server";
  // After a failed check the other side may never get to its end.
  return [other] {
    return checks_recorded() > 0 || announced(step_of(other, "done")) || announced(step_of(other, "ended"));
  };
}

void cannot_run(std::string_view reason) {
  announce("cannot run", reason);
  std::_Exit(EXIT_SUCCESS);
}

pid_t fork_child(const std::function<void()>& body) {
  const bool has_other_threads = running_threads() > 1;
  const pid_t child = must(fork(), "fork");
  if (child != 0) return child;

  lost_threads_in_a_fork = lost_threads_in_a_fork || has_other_threads;
  const int inherited = checks_recorded();
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "an exception: " << error.what();
  }
  // A full exit, because that is when the sanitizers look for leaks and set the status.
  std::exit(checks_recorded() == inherited ? EXIT_SUCCESS : EXIT_FAILURE);
}

void expect_child_passes(pid_t child) {
  int status = 0;
  must(waitpid(child, &status, 0), "waitpid");
  EXPECT_EQ(status, 0) << "the child " << describe(status);
}

}  // namespace yonder::test
