#include <gtest/gtest.h>

#include <deque>

#include "ninep/channel.hpp"
#include "support/checks.hpp"
#include "unit/seeded.hpp"

namespace yonder::ninep {
namespace {

using namespace std::chrono_literals;

template <class T>
Task<> keep_result(Task<T> task, std::optional<Result<T>>& result) {
  try {
    if constexpr (std::is_void_v<T>) {
      co_await task;
      result.emplace();
    } else {
      result.emplace(co_await task);
    }
  } catch (const Error& error) {
    result.emplace(tl::unexpected(error));
  }
}

Task<> collect_calls(Responder& responder, std::deque<Responder::Call>& calls) {
  for (;;) calls.push_back(co_await responder.next());
}

/// Both ends on one context. A request and its reply each carry a number.
class NinepTransport : public testing::TestWithParam<const char*> {
 protected:
  using Answer = std::optional<Result<Message>>;

  void open(std::uint32_t client_depth, std::uint32_t server_depth, std::chrono::milliseconds timeout = 120s) {
    const TransportOptions serving{.message_size = 4096, .receive_depth = server_depth};
    Listener listener = context.listen(GetParam(), {.connection = connection_options(serving)});
    const TransportOptions asking{.message_size = 4096, .receive_depth = client_depth, .timeout = timeout};
    requester.emplace(context.run(Requester::connect(context, listener.address(), asking)));
    responder.emplace(context, listener.accept().wait(), serving);
    context.spawn(keep_result(collect_calls(*responder, calls), served));
  }

  Answer& ask(std::uint32_t number, std::stop_token stop = {}) {
    const Buffer request = make_message(context.domain(), Type::clunk, Tclunk{number});
    context.spawn(keep_result(requester->call(request, std::move(stop)), answers.emplace_back()));
    return answers.back();
  }

  void echo(std::size_t place = 0) {
    const Responder::Call call = std::move(calls.at(place));
    calls.erase(calls.begin() + static_cast<std::ptrdiff_t>(place));
    responder->reply(call.id, make_message(context.domain(), reply_to(Type::clunk), decode<Tclunk>(call.request)));
  }

  void run_until(const std::function<bool()>& condition) {
    const auto deadline = test::Clock::now() + 120s;
    while (!condition()) {
      if (test::Clock::now() > deadline) throw std::runtime_error("the condition never held");
      context.sleep(50us).wait();
    }
  }

  std::uint32_t number_in(const Answer& answer) {
    run_until([&] { return answer.has_value(); });
    return decode<Tclunk>(answer->value()).fid;
  }

  template <class T>
  void expect_ending(const std::optional<Result<T>>& result, Errc code,
                     test::Place place = test::Place::current()) {
    run_until([&] { return result.has_value(); });
    test::expect_error(*result, code, place);
  }

  Context context{{.spin = 0us}};
  std::deque<Answer> answers;
  std::deque<Responder::Call> calls;
  std::optional<Result<>> served, client_closed, server_closed;
  std::optional<Requester> requester;
  std::optional<Responder> responder;
};

TEST_P(NinepTransport, RepliesInAnyOrderFindTheirCallsThroughRandomFlushes) {
  open(8, 5);
  Seeded random(5);
  std::deque<std::stop_source> stops(400);
  for (std::uint32_t i = 0; i < stops.size(); ++i) ask(i, stops[i].get_token());
  std::size_t oldest = 0;
  run_until([&] {
    EXPECT_LE(calls.size(), 5U);
    while (oldest < answers.size() && answers[oldest]) ++oldest;
    if (random.coin()) stops[std::min(oldest + random.below(12), stops.size() - 1)].request_stop();
    if (!calls.empty() && random.coin()) responder->allow_dropping(calls[random.below(calls.size())].id);
    if (!calls.empty() && random.coin()) echo(random.below(calls.size()));
    return oldest == answers.size();
  });
  for (std::uint32_t i = 0; i < stops.size(); ++i) {
    if (!*answers[i] && stops[i].stop_requested()) {
      expect_ending(answers[i], Errc::cancelled);
    } else {
      EXPECT_EQ(number_in(answers[i]), i);
    }
  }
}

TEST_P(NinepTransport, AFlushDropsAHarmlessCallAndWaitsForAnother) {
  open(2, 4);
  std::stop_source harmless, other, queued;
  const Answer& dropped = ask(1, harmless.get_token());
  const Answer& kept = ask(2, other.get_token());
  const Answer& never_sent = ask(3, queued.get_token());
  run_until([&] { return calls.size() == 2; });
  queued.request_stop();
  expect_ending(never_sent, Errc::cancelled);

  responder->allow_dropping(calls[0].id);
  std::thread([&] { harmless.request_stop(); }).join();
  expect_ending(dropped, Errc::cancelled);
  other.request_stop();
  // It has the dropped call's tag, and follows the second flush.
  const Answer& later = ask(4);
  run_until([&] { return calls.size() == 3; });
  EXPECT_FALSE(kept);
  while (!calls.empty()) echo();
  EXPECT_EQ(number_in(kept), 2U);
  EXPECT_EQ(number_in(later), 4U);
}

TEST_P(NinepTransport, AClientsCloseLetsItsCallsFinish) {
  open(1, 1);
  const Answer& first = ask(1);
  const Answer& second = ask(2);
  context.spawn(keep_result(requester->close(), client_closed));
  expect_ending(ask(3), Errc::closed);
  std::vector<State> states{requester->state()};
  run_until([&] {
    if (!calls.empty()) echo();
    return client_closed && served;
  });
  states.push_back(requester->state());
  EXPECT_EQ(states, (std::vector{State::flushing, State::closed}));
  EXPECT_EQ(number_in(first) + number_in(second), 3U);
  expect_ending(client_closed, Errc::ok);
  expect_ending(served, Errc::closed);
}

TEST_P(NinepTransport, AServersCloseWaitsForItsReplies) {
  open(2, 2);
  const Answer& answer = ask(7);
  run_until([&] { return !calls.empty(); });
  context.spawn(keep_result(responder->close(), server_closed));
  run_until([&] { return responder->state() == State::flushing; });
  echo();
  EXPECT_EQ(number_in(answer), 7U);
  expect_ending(server_closed, Errc::ok);
  EXPECT_EQ(responder->state(), State::closed);
  expect_ending(ask(8), Errc::closed);
}

TEST_P(NinepTransport, ASilentServerTimesOutAndAnIdleConnectionDoesNot) {
  // The time-out also covers connecting, which a busy machine may not manage in it.
  while (test::ending_of([&] { open(1, 1, 200ms); }).code() == Errc::timed_out) {
  }
  context.sleep(250ms).wait();
  EXPECT_EQ(requester->state(), State::connected);
  const Answer& sent = ask(1);
  const Answer& queued = ask(2);
  expect_ending(sent, Errc::timed_out);
  expect_ending(queued, Errc::timed_out);
  EXPECT_EQ(sent->error().outcome(), Outcome::unknown);
  EXPECT_EQ(queued->error().outcome(), Outcome::not_started);
  EXPECT_EQ(requester->state(), State::error);
}

TEST_P(NinepTransport, DestroyingEitherEndFailsWhatWaitsOnIt) {
  open(1, 1);
  const Answer& sent = ask(1);
  const Answer& queued = ask(2);
  run_until([&] { return !calls.empty(); });
  requester.reset();
  responder.reset();
  EXPECT_FALSE(sent);
  expect_ending(sent, Errc::cancelled);
  expect_ending(queued, Errc::cancelled);
  expect_ending(served, Errc::cancelled);
}

TEST_P(NinepTransport, MisuseIsRefusedAndHarmsNothing) {
  open(1, 1);
  test::expect_error([&] { return context.run(requester->call(context.allocate(3))); }, Errc::invalid_argument);
  test::expect_error([&] { responder->allow_dropping(99); }, Errc::invalid_argument);
  test::expect_error([] { return connection_options({.message_size = 4095}); }, Errc::invalid_argument);
  test::expect_error([] { return connection_options({.receive_depth = 0}); }, Errc::invalid_argument);
  const Answer& answer = ask(1);
  run_until([&] { return !calls.empty(); });
  echo();
  EXPECT_EQ(number_in(answer), 1U);
}

INSTANTIATE_TEST_SUITE_P(Soft, NinepTransport, testing::Values("shm://127.0.0.1:0", "iwarp://127.0.0.1:0"));

}  // namespace
}  // namespace yonder::ninep
