// The ranks of a test's group: as processes, or many as coroutines of one.
#pragma once

#include <fmt/core.h>

#include <map>

#include "support/checks.hpp"
#include "support/play.hpp"
#include "support/steps.hpp"
#include "yonder/event.hpp"
#include "yonder/group.hpp"
#include "yonder/when_all.hpp"

namespace yonder::test {

class BoardStore final : public Store {
 public:
  void set(std::string_view key, std::string_view value) override { announce(key, value); }
  std::optional<std::string> get(std::string_view key) override { return announced(key); }
};

inline std::string role_of(int rank) { return fmt::format("rank {}", rank); }

inline GroupOptions options_for(int rank, int size, Transport transport) {
  static BoardStore store;
  static const std::string host = host_address().host();
  return {.rank = rank, .size = size, .store = &store, .interface = host, .transport = transport};
}

/// No rank goes on before all have got here.
inline void line_up(std::string_view step, int rank, int size) {
  announce(fmt::format("{} {}", step, rank));
  for (int other = 0; other < size; ++other) sleep_until(fmt::format("{} {}", step, other));
}

/// `body` starts once all have joined.
inline void play_ranks(int size, Transport transport, const std::function<void(Context&, Group&)>& body,
                       std::chrono::milliseconds keepalive = limit(10s)) {
  std::vector<Role> roles;
  for (int rank = 0; rank < size; ++rank) {
    roles.push_back({role_of(rank), [&, rank] {
                       Context context;
                       GroupOptions options = options_for(rank, size, transport);
                       options.connection.keepalive = keepalive;
                       Group group = Group::join(context, options).wait();
                       line_up("joined", rank, size);
                       body(context, group);
                     }});
  }
  play(roles, 60s);
}

/// For a role that has not entered the library yet.
inline void run_ranks(int size, Transport transport, const std::function<Task<>(Group&)>& body) {
  struct MapStore final : Store {
    void set(std::string_view key, std::string_view value) override { values[std::string(key)] = value; }
    std::optional<std::string> get(std::string_view key) override { return values.at(std::string(key)); }
    std::map<std::string, std::string> values;
  } store;
  Context context;
  Event all_done;
  int done = 0;
  const auto be_rank = [&](int rank) -> Task<> {
    GroupOptions options = options_for(rank, size, transport);
    options.store = &store;
    options.connection.keepalive = 0s;
    Group group = co_await Group::join(context, options);
    co_await body(group);
    // With all ranks on one thread, hundreds of closes at once would starve those that still compute.
    if (++done == size) all_done.set();
    co_await all_done.wait();
    co_await group.close();
  };
  std::vector<Task<>> ranks;
  for (int rank = 0; rank < size; ++rank) ranks.push_back(be_rank(rank));
  context.run(when_all(std::move(ranks)));
}

class Groups : public testing::TestWithParam<Transport> {};

}  // namespace yonder::test
