// Processes that die or stop, and things that end in the wrong order.
#include <thread>

#include "offload/scene.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Failures, OffloadFixture, on_every_transport());

TEST_P(Failures, WhenTheWorkerDiesEveryWaitingCallFails) {
  run([](Scene& scene) {
    const Registered region = scene.region(64);
    Results results;
    results.start(scene.queue.request("probe", probe::hold, {}));
    scene.await_held(1);
    results.start(scene.target.destroy_queue(scene.ticket));
    results.start(scene.target.closed());
    freeze("worker");
    // More than the window, so some have not been sent.
    for (int i = 0; i < 5000; ++i) results.start(scene.queue.append(region.log(), bytes_of("x"), {.fenced = true}));
    kill_role("worker");
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), 0);
    EXPECT_EQ(results[0].outcome(), Outcome::unknown);
    EXPECT_EQ(results[5002].outcome(), Outcome::not_started);
    EXPECT_FALSE(scene.queue.flush().result());
    EXPECT_FALSE(scene.target.create_queue().result());
    EXPECT_FALSE(scene.initiator.join(scene.ticket).result());
  });
}

TEST_P(Failures, WhenATargetDiesItsRequestsFailItsIdIsFreeAndOthersCarryOn) {
  const Role victim = role("victim", [](End& end) {
    end.memory = Memory::adopted;  // So that freezing it keeps the worker's accesses in flight.
    Scene scene(end, nullptr, 2);
    const Registered region = scene.region(mib);
    announce("area", text_of(region.area.encode()));
    announce("ticket", text_of(scene.target.create_queue().wait().encode()));
    end.serve_until("never");
  });
  const Role client = role("client", [](End& end) {
    Scene scene(end, nullptr);
    Queue queue = scene.initiator.join(Ticket::decode(bytes_of(end.serve_until("ticket")))).wait();
    const Registered theirs{{}, Area::decode(bytes_of(end.serve_until("area")))};
    freeze("victim");
    Results results;
    results.start(queue.request("probe", probe::hold, {}));
    results.start(queue.gather({&theirs.area, 1}));
    for (int i = 0; i < 20; ++i) results.start(queue.append(theirs.log(), bytes_of("record")));
    scene.expect_working();
    kill_role("victim");
    end.serve_until(results);
    EXPECT_EQ(expect_status(results[0], Status::target_lost).outcome(), Outcome::unknown);
    if (end.transport != Transport::verbs) {
      for (const std::size_t index : {1, 2, 21}) expect_status(results[index], Status::target_lost);
    }
    expect_status(queue.flush(), Status::foreign_queue);
    scene.another_target(2);
    scene.await_held(0);
    scene.expect_working();
  });
  play({worker_role("client ended"), victim, client});
}

TEST_P(Failures, WhenAnInitiatorDiesItsQueueIsFreeAndItsRecordsAreWhole) {
  const Role victim = role("victim", [](End& end) {
    Queue queue = offload::Initiator(end.context).join(Ticket::decode(bytes_of(sleep_until("ticket")))).wait();
    const Log log = Registered{{}, Area::decode(bytes_of(sleep_until("area")))}.log();
    Results results;
    results.start(queue.request("probe", probe::hold, {}));
    for (std::size_t i = 0; i < scaled(4000); ++i) results.start(queue.append(log, bytes_of("record")));
    end.serve_until("never");
  });
  const Role client = role("client", [](End& end) {
    Scene scene(end, nullptr);
    const Registered region = scene.region(64 * kib);
    const Ticket ticket = scene.target.create_queue().wait();
    announce("area", text_of(region.area.encode()));
    announce("ticket", text_of(ticket.encode()));
    end.serve_until([&] { return region.used() > 0; });
    kill_role("victim");

    Result<Queue> heir = scene.initiator.join(ticket).result();
    for (; !heir; heir = scene.initiator.join(ticket).result()) expect_status(heir, Status::queue_taken);
    const std::uint64_t last = heir->append(region.log(), bytes_of("the end")).wait();
    EXPECT_EQ(region.used(), last + 7);
    for (std::size_t offset = 0; offset < last; offset += 6)
      ASSERT_EQ(text_of(region.data().subspan(offset, 6)), "record");
    scene.let_go();
    scene.target.destroy_queue(ticket).wait();
    scene.expect_working();
  });
  play({worker_role("client ended"), victim, client});
}

TEST_P(Failures, ATargetThatSleepsOutsideTheLibraryIsServed) {
  const Role target = role("target", [](End& end) {
    end.memory = Memory::adopted;
    Scene scene(end, nullptr, 2);
    const Registered region = scene.region(64);
    announce("area", text_of(region.area.encode()));
    end.tell("ticket", text_of(scene.target.create_queue().wait().encode()));
    end.stay_away_until("client ended");
    EXPECT_EQ(text_of(region.data().first(region.used())), "asleep");
  });
  const Role client = role("client", [](End& end) {
    Queue queue = offload::Initiator(end.context).join(Ticket::decode(bytes_of(sleep_until("ticket")))).wait();
    queue.append(Registered{{}, Area::decode(bytes_of(sleep_until("area")))}.log(), bytes_of("asleep")).wait();
  });
  play({worker_role("target ended"), target, client});
}

TEST(OffloadLifetimes, HandlesOutliveTheirWorkerAndTheirContext) {
  alone([] {
    const std::array plugins{probe::plugin()};
    for (const bool worker_first : {false, true}) {
      std::optional<Context> context(std::in_place);
      std::optional<offload::Worker> worker;
      worker.emplace(*context, "127.0.0.1:0", offload::WorkerOptions{.plugins = plugins});
      Target target = Target::init(*context, *worker, 1).wait();
      offload::Initiator initiator(*context);
      const Ticket ticket = target.create_queue().wait();
      Queue queue = initiator.join(ticket).wait();
      const auto witness = std::make_shared<int>();
      queue.request("probe", probe::hold, {}).then([witness](const auto& result) { EXPECT_FALSE(result); });
      queue.request("probe", probe::echo, {}).wait();
      if (worker_first) {
        worker.reset();
        EXPECT_FALSE(queue.flush().result());
      }
      context.reset();
      EXPECT_EQ(witness.use_count(), 1);
      expect_error(queue.flush(), Errc::cancelled);
      expect_error(queue.request("probe", probe::echo, std::vector<std::byte>(kib)), Errc::cancelled);
      expect_error(target.create_queue(), Errc::cancelled);
      expect_error(initiator.join(ticket), Errc::cancelled);
    }
    expect_error([] { return Queue().flush(); }, Errc::invalid_state);
    expect_error([] { return Target().create_queue(); }, Errc::invalid_state);
  });
}

TEST(OffloadLifetimes, AForkedChildMayDestroyWhatItInherits) {
  alone([] {
    End end({}, Transport::shm, Memory::pool);
    const offload::WorkerOptions options;
    std::optional<Scene> scene(std::in_place, end, &options);
    scene->expect_working();
    expect_child_passes(fork_child([&] { scene.reset(); }));
    scene->expect_working();
  });
}

TEST(OffloadLifetimes, ATargetEndsAccessAtOnceThoughItsWorkerIsOnAnotherThread) {
  alone([] {
    Context workers_context;
    const offload::Worker worker(workers_context, "127.0.0.1:0");
    std::jthread thread([&] { workers_context.run(); });
    Context context;
    Results results;
    {
      std::vector<std::byte> memory(mib);
      Target target = Target::init(context, worker, 1).wait();
      const Registered region{{}, target.register_region(context.adopt(std::span(memory)), all_rights).wait()};
      Queue queue = offload::Initiator(context).join(target.create_queue().wait()).wait();
      for (int i = 0; i < 5000; ++i) results.start(queue.append(region.log(), bytes_of("record")));
      while (results.ended() < 100) context.poll();
      target = {};
      fill_with(memory, 0);
      EXPECT_FALSE(queue.append(region.log(), bytes_of("late")).result());
      EXPECT_TRUE(is_zero(memory));
    }
    while (!results.all_ended()) context.poll();
    workers_context.stop();
  });
}

}  // namespace
}  // namespace yonder::test
