#include <unistd.h>

#include <thread>

#include "group/ranks.hpp"

namespace yonder::test {
namespace {

/// As errors name it.
std::string name_of_rank(int rank) {
  return fmt::format("rank {} (process {} on", rank, process_of(role_of(rank)));
}

std::string ticks_now() { return std::to_string(Clock::now().time_since_epoch().count()); }
Clock::time_point time_of(const std::string& ticks) {
  return Clock::time_point(Clock::duration(std::stoll(ticks)));
}

TEST_P(Groups, EveryRankLearnsOfADeathWithinTwoSeconds) {
  // Rank 5 has no connection with some of the others. Rank 6 waits for a message that another would send.
  for (const std::size_t count : {1UL, 300'000UL}) {
    play_ranks(7, GetParam(), [&](Context&, Group& group) {
      std::vector<int> data(count);
      group.all_reduce(data).wait();
      line_up("reduced", group.rank(), 7);
      if (group.rank() == 5) sleep_until("never");
      if (group.rank() == 4) {
        announce("killed", ticks_now());
        kill_role(role_of(5));
      }
      const Error error = group.rank() == 6 ? ending_of(group.receive(data, 0)) : ending_of(group.all_reduce(data));
      expect_within(time_of(sleep_until("killed")), limit(2s));
      expect_error(error, Errc::peer_lost);
      expect_mentions(error.what(), name_of_rank(5));
      EXPECT_STREQ(ending_of(group.barrier()).what(), error.what());
    });
  }
}

TEST_P(Groups, ADeathInTheMiddleOfTransfersIsNamedAndNoResultIsWrong) {
  play_ranks(3, GetParam(), [](Context&, Group& group) {
    const auto fill = [](int value) { return std::vector<int>(400'000, value); };
    for (int round = 0;; ++round) {
      std::vector<int> data = fill(round);
      if (round == 2 && group.rank() == 1) {
        group.all_reduce(data).then([](const Result<>&) {});
        kill_role(role_of(2));
        expect_mentions(ending_of(group.barrier()).what(), name_of_rank(2));
        return;
      }
      const Result<> result = group.all_reduce(data).result();
      if (!result) return expect_mentions(result.error().what(), name_of_rank(2));
      ASSERT_TRUE(data == fill(3 * round));
    }
  });
}

TEST_P(Groups, AReceiveFromAnyRankNamesADeathThatNoRemainingRankWasConnectedTo) {
  play_ranks(5, GetParam(), [](Context& context, Group& group) {
    if (group.rank() == 2) {
      while (!announced("never")) context.sleep(1ms).wait();
    }
    if (group.rank() != 0) return group.close().wait();
    std::vector<int> data(1);
    Results received;
    received.start(group.receive(data, Group::any_rank));
    while (!announced("rank 1 ended") || !announced("rank 3 ended") || !announced("rank 4 ended"))
      context.sleep(1ms).wait();
    kill_role(role_of(2));
    while (!received.all_ended()) context.sleep(1ms).wait();
    expect_mentions(received[0].what(), name_of_rank(2));
  });
}

TEST_P(Groups, AReceiveThatTimesOutWhileItConnectsCanBeRepeated) {
  play_ranks(5, GetParam(), [](Context&, Group& group) {
    std::vector<int> data{group.rank()};
    if (group.rank() == 0) {
      group.set_timeout(20ms);
      for (int i = 0; i < 3; ++i)
        expect_mentions(expect_error(group.receive(data, 2), Errc::timed_out).what(), "nothing has moved");
      group.set_timeout(1h);
      announce("timed out");
      group.receive(data, 2).wait();
      EXPECT_EQ(data[0], 2);
    } else if (group.rank() == 2) {
      sleep_until("timed out");
      group.send(data, 0).wait();
    }
    group.barrier().wait();
  });
}

TEST_P(Groups, ASendThatIsBeingReadMayTakeLongerThanTheTimeout) {
  play_ranks(2, GetParam(), [](Context& context, Group& group) {
    std::vector<char> data(96 * mib, static_cast<char>(group.rank()));
    line_up("filled", group.rank(), 2);
    if (group.rank() == 1) {
      group.set_timeout(3s);
      return group.send(data, 0).wait();
    }
    // Each of its twelve parts takes at least one poll.
    Results received;
    for (received.start(group.receive(data, 1)); !received.all_ended(); context.poll())
      std::this_thread::sleep_for(300ms);
    expect_success(received[0]);
    EXPECT_EQ(std::ranges::count(data, 1), std::ssize(data));
  });
}

TEST_P(Groups, ARankThatExitsAfterItsLastCollectiveHarmsNobody) {
  play_ranks(4, GetParam(), [](Context&, Group& group) {
    std::vector<int> data(200'000, 1);
    group.all_reduce(data).wait();
    EXPECT_EQ(data.back(), 4);
    if (group.rank() % 2 == 0) _exit(testing::Test::HasFailure() ? 1 : 0);
  });
}

TEST_P(Groups, AFrozenRankIsNamed) {
  const auto body = [](Context&, Group& group) {
    if (group.rank() == 1) sleep_until("never");
    if (group.rank() == 0) freeze(role_of(1));
    expect_mentions(expect_error(group.barrier(), Errc::peer_silent).what(), name_of_rank(1));
    announce(fmt::format("failed {}", group.rank()));
    if (group.rank() != 0) return;
    sleep_until("failed 2");
    kill_role(role_of(1));
  };
  play_ranks(3, GetParam(), body, short_keepalive());
}

TEST_P(Groups, ARankThatDoesNotCallIsNamedByRanksThatWaitForOthers) {
  play_ranks(5, GetParam(), [](Context&, Group& group) {
    std::vector<int> data(100'000);
    group.all_reduce(data).wait();
    line_up("reduced", group.rank(), 5);
    // In the ring, rank 0 is three steps behind rank 2, and only its time runs out.
    if (group.rank() == 0) group.set_timeout(sanitized ? 4s : 2s);
    if (group.rank() == 2) sleep_until("rank 0 ended");
    expect_mentions(expect_error(group.all_reduce(data), Errc::timed_out).what(), "waiting for " + name_of_rank(2));
  });
}

TEST_P(Groups, ACallsOwnDeadlineTakesThePlaceOfTheTimeout) {
  play_ranks(2, GetParam(), [](Context& context, Group& group) {
    std::vector<int> data(100'000);
    std::vector<int> room(1);
    if (group.rank() == 1) {
      sleep_until("long overdue");
      group.barrier().wait();
      group.receive(data, 0).wait();
      return group.send(room, 0).wait();
    }
    group.set_timeout(1ms);
    Results results;
    results.start(group.barrier().within(1h));
    results.start(group.send(data, 1).within(1h));
    results.start(group.receive(room, 1).within(1h));
    context.sleep(50ms).wait();
    announce("long overdue");
    while (!results.all_ended()) context.sleep(1ms).wait();
    EXPECT_EQ(results.count(Errc::ok), 3U);
  });
}

TEST_P(Groups, ACallsOwnDeadlineAlsoCoversTheConnectionsThatItOpens) {
  // The join has not connected ranks 0 and 3.
  play_ranks(6, GetParam(), [](Context& context, Group& group) {
    std::vector<int> data(6 * 100'000UL);
    group.set_timeout(1ms);
    line_up("timeout set", group.rank(), 6);
    if (group.rank() == 3) sleep_until("long overdue");
    if (group.rank() == 0) context.sleep(200ms).then([](const Result<>&) { announce("long overdue"); });
    expect_success(group.all_to_all(data, data).within(1h));
    expect_success(group.barrier().within(1h));
  });
}

TEST_P(Groups, ADeadlineFailsTheGroupOnEveryRankAndFreesTheMemory) {
  play_ranks(2, GetParam(), [](Context& context, Group& group) {
    auto data = std::make_unique<std::vector<int>>(100'000);
    if (group.rank() == 0) {
      expect_mentions(expect_error(group.all_reduce(*data).within(50ms), Errc::timed_out).what(), name_of_rank(1));
      data.reset();
      announce("given up");
      while (!announced("rank 1 ended")) context.sleep(1ms).wait();
      return;
    }
    sleep_until("given up");
    expect_mentions(expect_error(group.all_reduce(*data), Errc::flushed).what(),
                    "rank 0 has given up its all_reduce");
  });
}

TEST_P(Groups, ARankThatHasLeftIsNamed) {
  play_ranks(4, GetParam(), [](Context&, Group& group) {
    if (group.rank() == 3) return group.close().wait();
    const Error error = expect_error(group.barrier(), {Errc::closed, Errc::refused});
    expect_mentions(error.what(), name_of_rank(3));
    expect_mentions(error.what(), "has left the group");
  });
}

TEST(Group, ARankThatDoesNotJoinIsNamed) {
  const auto join = [](int rank, int size) {
    Context context;
    GroupOptions options = options_for(rank, size, Transport::shm);
    if (rank == 0 || size == 2) options.timeout = size == 2 ? 50ms : sanitized ? 4s : 2s;
    return expect_error(Group::join(context, options), Errc::timed_out);
  };
  const auto role = [&](int rank) {
    return Role{role_of(rank), [&, rank] {
                  if (rank == 0) sleep_until("rank 2 is ready");
                  if (rank == 2) announce("rank 2 is ready");
                  expect_mentions(join(rank, 3).what(), "rank 1 of 3 did not come");
                }};
  };
  play({role(0), role(2)});
  alone([&] { expect_mentions(join(1, 2).what(), "did not find rank 0"); });
}

struct Disagreement {
  std::function<Operation<>(Group&, std::span<float>)> usual;
  std::function<Operation<>(Group&, std::span<float>)> odd;
  std::string_view usual_text;
  std::string_view odd_text;
};

TEST_P(Groups, RanksThatDisagreeAllGetAnErrorWithBothCalls) {
  using Floats = std::span<float>;
  const auto sum_of_four = [](Group& group, Floats data) { return group.all_reduce(data.first(4)); };
  const auto gather = [](Group& group, Floats data) { return group.gather(data.last(1), data.first(3), 0); };
  const std::string_view four = "all_reduce (sum) of 4 float32";
  const Disagreement cases[] = {
      {sum_of_four, [](Group& group, Floats) { return group.barrier(); }, four, "called barrier"},
      {sum_of_four, [](Group& group, Floats data) { return group.all_reduce(data); }, four, "of 90000 float32"},
      {sum_of_four,
       [](Group& group, Floats data) { return group.all_reduce(Array(data.data(), 4, DataType::int32)); }, four,
       "of 4 int32"},
      {sum_of_four, [](Group& group, Floats data) { return group.all_reduce(data.first(4), Reduction::maximum); },
       four, "(maximum)"},
      // Each waits to receive, so no data shows it.
      {[](Group& group, Floats data) { return group.broadcast(data, 1); },
       [](Group& group, Floats data) { return group.broadcast(data, 0); }, "with root 1", "with root 0"},
      {gather, [](Group& group, Floats data) { return group.gather(data.last(2), {}, 0); }, "gather of 1 float32",
       "gather of 2 float32"},
      {[](Group& group, Floats data) { return group.all_gather(data.last(2), data.first(6)); },
       [](Group& group, Floats data) {
         return group.all_gather(data.last(2), Parts(data.first(6), std::array<std::size_t, 3>{1, 2, 3}));
       },
       "all_gather of 6 float32", "in unequal parts"},
  };
  play_ranks(3, GetParam(), [&](Context&, Group& world) {
    std::vector<float> data(90'000);
    int step = 0;
    for (const Disagreement& which : cases) {
      Group group = world.split(0).wait();
      line_up(fmt::format("split {}", ++step), world.rank(), 3);
      const Error error =
          expect_error((group.rank() == 1 ? which.odd : which.usual)(group, data), Errc::invalid_argument);
      for (const std::string_view part : {which.usual_text, which.odd_text, std::string_view("rank 1 called")})
        expect_mentions(error.what(), part);
    }
  });
}

TEST_P(Groups, ARankThatCannotReachAFailedOneStillLearnsTheCause) {
  // The join has not connected ranks 0 and 3, so the cause comes by way of the others, and after the refusal.
  play_ranks(6, GetParam(), [](Context& context, Group& group) {
    std::vector<int> data(100'000);
    if (group.rank() == 0) {
      expect_error(group.send(data, 1).within(1ms), Errc::timed_out);
      group = {};
      return announce("destroyed");
    }
    sleep_until(group.rank() == 3 ? "destroyed" : "refused");
    if (group.rank() == 3) context.sleep(10ms).then([](const Result<>&) { announce("refused"); });
    expect_mentions(ending_of(group.receive(data, 0, 9)).what(), "rank 0 has given up its send");
  });
}

TEST_P(Groups, DestructionCancelsItsOperationsAndAHandleOutlivesItsContext) {
  play_ranks(2, GetParam(), [](Context& context, Group& group) {
    std::vector<int> data(100'000);
    if (group.rank() == 1) {
      expect_mentions(ending_of(group.receive(data, 0, 9)).what(), "rank 0 has destroyed its group");
      Group survivor;
      {
        Context brief;
        survivor = Group::join(brief, {.rank = 0, .size = 1}).wait();
        survivor.receive(data, 0).then([](const Result<Group::Received>&) { ADD_FAILURE(); });
      }
      expect_error(survivor.barrier(), Errc::cancelled);
      return;
    }
    expect_child_passes(fork_child([&] {
      expect_error([&] { return group.barrier(); }, Errc::invalid_state);
      group = {};
    }));
    Results results;
    results.start(group.all_reduce(data));
    results.start(group.send(data, 1));
    results.start(group.receive(data, 1));
    group = {};
    while (!results.all_ended() || !announced("rank 1 ended")) context.sleep(1ms).wait();
    EXPECT_EQ(results.count(Errc::cancelled), 3U);
  });
}

}  // namespace
}  // namespace yonder::test
