// Each allocation and each system call of a set-up fails in turn. The caller gets an error, and nothing is lost.
#include <sys/resource.h>

#include "faults/holdings.hpp"
#include "faults/system_calls.hpp"
#include "support/allocations.hpp"
#include "support/network.hpp"
#include "support/parts.hpp"
#include "support/resources.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Shortages, Pair, on_every_transport());
YONDER_TEST_GROUP(SoftShortages, Pair, on_soft_device());

struct Shortage {
  const char* name;
  void (*begin)(std::size_t skipped);
  bool (*end)();
};

constexpr std::array shortages{Shortage{"allocation", fail_allocation, stop_failing_allocations},
                               Shortage{"system call", fail_system_call, stop_failing_system_calls}};

/// Both ends of a connection in one context, so that one count runs through the work of both.
struct Loopback {
  explicit Loopback(Transport transport) : address(address_on(transport)) {}

  void open() {
    if (!context) context = std::make_unique<Context>(Domain({.grants = grant_method()}));
  }

  void listen() {
    open();
    listener = context->listen(address);
  }

  void connect() {
    near = context->connect(listener->address(), {.connect_timeout = limit(2s)}).wait();
    near.send("hello").wait();
    near.closed().then([this](const Result<>&) { near_ended.request_stop(); });
    far = listener->accept().until(near_ended.get_token()).wait();
    far.receive().wait();
  }

  void register_memory() {
    const Buffer pooled = context->allocate(3 * mib);
    const Buffer adopted = context->adopt(memory.bytes());
    const Grant grant = far.grant(pooled, all_rights).wait();
    Grant share = context->domain().share(adopted, all_rights).wait();
    near.write(adopted, grant.remote()).wait();
    near.read(pooled.slice(mib, page), share.remote()).wait();
    share.revoke().wait();
  }

  /// From the start, on whatever context is left.
  void do_everything() {
    near = {};
    far = {};
    while (context && context->poll()) continue;
    near_ended = {};
    listen();
    connect();
    register_memory();
  }

  std::string address;
  Mapping memory{page};
  std::stop_source near_ended;
  std::unique_ptr<Context> context;
  std::optional<Listener> listener;
  Connection near;
  Connection far;
};

/// Says whether the shortage struck.
bool suffer(const Shortage& shortage, std::size_t skipped, Loopback& loopback, FunctionView<void(Loopback&)> step) {
  std::optional<Error> error;
  shortage.begin(skipped);
  try {
    step(loopback);
  } catch (const Error& thrown) {
    error = thrown;
  } catch (const std::bad_alloc&) {
    error.emplace(Errc::out_of_memory, "");
  }
  const bool struck = shortage.end();
  if (!struck) expect_success(error);
  EXPECT_NE(errc_of(ending_of(error)), Errc::timed_out) << "a failure was swallowed, and its peer left waiting";
  expect_success([&loopback] { loopback.do_everything(); });
  return struck;
}

void fail_each_in_turn(Transport transport, FunctionView<void(Loopback&)> prepare,
                       FunctionView<void(Loopback&)> step) {
  alone([&] {
    Loopback(transport).do_everything();
    // A slow machine takes every few, from a start that differs from run to run.
    const std::size_t stride = 1000 / scaled(1000) / 4 + 1;
    std::size_t strikes = 0;
    for (const Shortage& shortage : shortages) {
      bool struck = true;
      for (std::size_t skipped = static_cast<std::size_t>(getpid()) % stride; struck; skipped += stride) {
        SCOPED_TRACE(std::string(shortage.name) + ' ' + std::to_string(skipped) + " fails");
        const Holdings before = Holdings::now();
        {
          Loopback loopback(transport);
          prepare(loopback);
          struck = suffer(shortage, skipped, loopback, step);
        }
        expect_no_more_than(before);
        if (testing::Test::HasFailure()) return;
        strikes += struck ? 1 : 0;
      }
    }
    EXPECT_GT(strikes, 0U);
  });
}

TEST_P(Shortages, WhileListeningGiveAnErrorAndLeakNothing) {
  fail_each_in_turn(GetParam().transport, [](Loopback&) {}, [](Loopback& loopback) { loopback.listen(); });
}

TEST_P(Shortages, WhileConnectingAndAcceptingGiveAnErrorAndLeakNothing) {
  fail_each_in_turn(
      GetParam().transport, [](Loopback& loopback) { loopback.listen(); },
      [](Loopback& loopback) { loopback.connect(); });
}

TEST_P(Shortages, WhileRegisteringGiveAnErrorAndLeakNothing) {
  const auto prepare = [](Loopback& loopback) {
    loopback.listen();
    loopback.connect();
  };
  fail_each_in_turn(GetParam().transport, prepare, [](Loopback& loopback) { loopback.register_memory(); });
}

TEST_P(SoftShortages, OfThreadsGiveAnErrorThatSaysSo) {
  alone([transport = GetParam().transport] {
    become_nobody();
    Loopback loopback(transport);
    set_limit(RLIMIT_NPROC, 0);
    const Error error = ending_of([&loopback] { loopback.do_everything(); });
    set_limit(RLIMIT_NPROC, SIZE_MAX);
    expect_mentions(expect_error(error, {Errc::limit_reached, Errc::system}).what(), "thread");
    loopback.do_everything();
  });
}

}  // namespace
}  // namespace yonder::test
