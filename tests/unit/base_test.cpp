#include <gtest/gtest.h>

#include <array>
#include <map>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/timers.hpp"
#include "unit/seeded.hpp"
#include "yonder/address.hpp"

namespace yonder {
namespace {

TEST(Addresses, ParseInEveryFormAndPrintBack) {
  const std::map<std::string, std::string> forms{{"host:80", "host:80"},
                                                 {"[::1]:7471", "[::1]:7471"},
                                                 {":0", ":0"},
                                                 {"shm:///run/a b:1.sock", "shm:///run/a b:1.sock"},
                                                 {" SHM://127.0.0.1:1\r\n", "shm://127.0.0.1:1"},
                                                 {"verbs://[fe80::1%eth0]:65535", "verbs://[fe80::1%eth0]:65535"}};
  for (const auto& [text, printed] : forms) EXPECT_EQ(Address::parse(text).to_string(), printed);
  EXPECT_EQ(Address::parse("host", 7174).port, 7174);
}

TEST(Addresses, ThatAreMalformedAreNamedInTheError) {
  for (const std::string text :
       {"", "host", "host:", "host:65536", "host:-1", "::1:80", "[::1", "[x]:1", "tcp://a:1", "a b:1", "a\x1b:1",
        "/run/a", "iwarp:///run/a", "shm://run/a", "shm:///run/", "shm:///a\x1b"}) {
    try {
      Address::parse(text);
      ADD_FAILURE() << "took " << text;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::invalid_argument);
      EXPECT_NE(std::string(error.what()).find("'" + printable(text) + "'"), std::string::npos) << error.what();
    }
  }
}

TEST(Text, FromAPeerCannotSteerATerminal) { EXPECT_EQ(printable("a\x1b[2J\n\xff"), "a\\x1b[2J\\x0a\\xff"); }

TEST(LogSettings, LetAnAreaOverrideTheGeneralLevelInAnyOrder) {
  using enum log::Level;
  const std::array expected{warn, warn, warn, warn, debug, warn};
  EXPECT_EQ(log::parse_settings("warn,iwarp=debug").levels, expected);
  EXPECT_EQ(log::parse_settings(" IWARP = Debug ,, WARN\r\n").levels, expected);
  EXPECT_EQ(log::parse_settings("info,disk=debug").not_understood, "disk=debug");
}

struct Ticket {
  void ring() noexcept { rung = true; }
  Timer timer = Timer::calling<&Ticket::ring>(this);
  std::optional<Clock::time_point> due;
  bool rung = false;
};

TEST(TimerHeap, FiresExactlyWhatIsDueAfterRandomSetsAndCancels) {
  Seeded random(1);
  Timers timers;
  std::array<Ticket, 40> tickets;
  Clock::time_point now;
  for (int step = 0; step < 5000; ++step) {
    Ticket& chosen = tickets.at(random.below(tickets.size()));
    if (random.below(4) == 0) {
      chosen.timer.cancel();
      chosen.due.reset();
    } else {
      timers.set(chosen.timer, chosen.due.emplace(now + std::chrono::seconds(random.below(100))));
    }
    timers.fire(now += std::chrono::seconds(random.below(3)));
    for (Ticket& ticket : tickets) {
      ASSERT_EQ(ticket.rung, ticket.due && *ticket.due <= now) << "at step " << step;
      if (std::exchange(ticket.rung, false)) ticket.due.reset();
    }
  }
}

}  // namespace
}  // namespace yonder
