#pragma once

#include <sched.h>

#include <string>
#include <string_view>

#include "cli/bench/plan.hpp"
#include "yonder/context.hpp"

namespace yonder::cli::bench {

enum class Role : std::uint8_t { client, server };

/// One end of the connection that a measurement runs on, or beside.
class Session {
 public:
  Session(Context& running, Connection connected, const Plan& agreed, Role own)
      : context(running), peer(std::move(connected)), plan(agreed), role(own) {}

  /// A control message, which `hear` gives at the other end.
  Operation<> tell(std::string_view text);
  /// Makes the other end's `hear` throw.
  Operation<> complain(std::string_view reason);
  std::string hear();
  /// Throws the other end's complaint, if one comes soon. It explains a failure better than its effects do.
  void throw_if_complained();

  /// Tells the other end a text or range, and gives what it told.
  std::string exchange(std::string_view text);
  Remote exchange(const Remote& range);

  /// Runs the context once. Throws on Ctrl-C, and once the connection has ended: `closed` if that was orderly.
  void check();

  /// Calls `done` until it is true. After each `patience` calls it gives way to a peer on the same core.
  template <class Done>
  void spin_until(unsigned patience, Done done) {
    spend(1);
    for (unsigned left = patience; !done(); --left) {
      if (left > 1) continue;
      left = patience;
      sched_yield();
      spend(check_interval / 16);
    }
  }

  Context& context;
  Connection peer;
  const Plan plan;
  const Role role;
  std::string socket_path;  ///< The server's, as this end sees it, if its address is one.

 private:
  static constexpr int check_interval = 4096;

  /// Checks often enough to see an end, and too seldom to show in a figure.
  void spend(int cost) {
    if ((until_check_ -= cost) > 0) return;
    until_check_ = check_interval;
    check();
  }

  int until_check_ = check_interval;
};

}  // namespace yonder::cli::bench
