#include "offload/scene.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Control, OffloadFixture, with_every_worker());

TEST_P(Control, InitGivesTheWorkersAddressAndAnIdIsTakenOnlyWhileItsTargetLives) {
  run([](Scene& scene) {
    EXPECT_EQ(scene.target.worker_address(), scene.end.server_address());
    EXPECT_EQ(scene.ticket.worker, scene.end.server_address());
    expect_status([&] { return scene.another_target(1); }, Status::id_taken);
    scene.another_target(2);
    while (ending_of([&] { return scene.another_target(2); }).code() != Errc::ok) {
      scene.end.context.sleep(polling_pause).wait();
    }
    scene.expect_working();
  });
}

TEST_P(Control, EachCommandIsAnsweredWithAStatusAndItsCookie) {
  run([](Scene& scene) {
    std::vector<std::pair<std::uint64_t, Status>> seen;
    Target& target = scene.target;
    target.on_notification([&](offload::Notification answer) { seen.emplace_back(answer.cookie, answer.status); });
    const Ticket ticket = target.create_queue({.cookie = 1}).wait();
    const Area area = target.register_region(scene.end.zeros(8), all_rights, {.cookie = 2}).wait();
    target.destroy_queue(ticket, {.cookie = 3}).wait();
    target.deregister_region(area, {.cookie = 4}).wait();
    expect_status(target.destroy_queue(ticket, {.cookie = 5}), Status::foreign_queue);
    expect_status(target.deregister_region(area, {.cookie = 6}), Status::unknown_key);
    expect_status(target.command("builtin", 1, {}, {.cookie = ~0ULL}), Status::unknown_operation);
    scene.end.serve_until([&] { return seen.size() == 7; });
    const decltype(seen) expected{{1, Status::ok},
                                  {2, Status::ok},
                                  {3, Status::ok},
                                  {4, Status::ok},
                                  {5, Status::foreign_queue},
                                  {6, Status::unknown_key},
                                  {~0ULL, Status::unknown_operation}};
    EXPECT_EQ(seen, expected);
  });
}

TEST_P(Control, TargetsCannotReachEachOthersMemoryOrQueues) {
  run([](Scene& scene) {
    Target other = scene.another_target(2);
    const Registered theirs = scene.region(other, 64);
    expect_status(scene.queue.append(theirs.log(), bytes_of("x")), Status::unknown_key);
    expect_status(scene.queue.gather({&theirs.area, 1}), Status::unknown_key);
    expect_status(scene.target.deregister_region(theirs.area), Status::unknown_key);
    expect_status(other.destroy_queue(scene.ticket), Status::foreign_queue);

    // Not even through an initiator that both have admitted.
    Queue second = scene.initiator.join(other.create_queue().wait()).wait();
    expect_status(scene.queue.append(theirs.log(), bytes_of("x")), Status::unknown_key);
    EXPECT_TRUE(is_zero(theirs.memory.bytes()));
    EXPECT_EQ(second.append(theirs.log(), bytes_of("x")).wait(), 0);
    scene.expect_working();
  });
}

TEST_P(Control, AQueueAdmitsOneInitiatorAtATimeAndOnlyWithItsToken) {
  run([](Scene& scene) {
    offload::Initiator stranger(scene.end.context);
    Ticket mistyped = scene.target.create_queue().wait();
    EXPECT_NE(mistyped.token, scene.ticket.token);
    mistyped.token.back() ^= std::byte{1};
    expect_status(stranger.join(mistyped), Status::bad_token);
    expect_status(stranger.join(scene.ticket), Status::queue_taken);
    expect_status(scene.initiator.join(scene.ticket), Status::queue_taken);
    scene.expect_working();

    scene.queue.leave().wait();
    expect_status(scene.queue.flush(), Status::foreign_queue);
    scene.queue = stranger.join(scene.ticket).wait();
    scene.expect_working();
    // Each join crosses the closing of the connection before it.
    for (int round = 0; round < 3; ++round) {
      scene.queue = {};
      scene.queue = stranger.join(scene.ticket).wait();
    }
    scene.expect_working();
  });
}

TEST_P(Control, AnInitiatorsQueuesShareAConnectionThatClosesWithTheLast) {
  worker_options.max_connections = 2;
  run([](Scene& scene) {
    const Ticket ticket = scene.target.create_queue().wait();
    expect_error(offload::Initiator(scene.end.context).join(ticket), Errc::rejected);
    Queue first = std::exchange(scene.queue, scene.initiator.join(ticket).wait());

    scene.target.destroy_queue(scene.ticket).wait();
    expect_status(first.flush(), Status::foreign_queue);
    first.leave().wait();
    expect_status(scene.initiator.join(scene.ticket), Status::bad_token);
    scene.expect_working();

    scene.target.destroy_queue(ticket).wait();
    expect_error(scene.queue.flush(), Errc::closed);
  });
}

TEST_P(Control, DestroyingAQueueWaitsForItsRequests) {
  run([](Scene& scene) {
    Results results;
    results.start(scene.queue.request("probe", probe::hold, {}));
    scene.await_held(1);
    results.start(scene.target.destroy_queue(scene.ticket));
    scene.await_held(1);
    EXPECT_EQ(results.ended(), 0);
    scene.let_go();
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), 2);
  });
}

TEST_P(Control, DeregisteringKeepsEveryAcknowledgedRecordAndAdmitsNoMore) {
  run([](Scene& scene) {
    const std::size_t count = scaled(3000);
    for (const Memory kind : {Memory::pool, Memory::adopted}) {
      scene.end.memory = kind;
      const Registered region = scene.region(8 + 4 * count);
      Results results;
      for (std::size_t i = 0; i < count; ++i) results.start(scene.queue.append(region.log(), bytes_of("abcd")));
      while (results.ended() == 0) scene.end.context.poll();
      scene.target.deregister_region(region.area).wait();
      const std::uint64_t used = region.used();
      expect_status(scene.queue.append(region.log(), bytes_of("late")), Status::unknown_key);
      scene.end.serve_until(results);

      EXPECT_EQ(4 * results.count(Errc::ok), used);
      EXPECT_EQ(region.used(), used);
      EXPECT_TRUE(is_zero(region.data().subspan(used)));
      for (const Error& failure : results.failures()) EXPECT_EQ(offload::status_of(failure), Status::unknown_key);
    }
    scene.expect_working();
  });
}

TEST_P(Control, QueuesAndRegionsAreLimitedAndBadBuffersRefused) {
  worker_options.max_queues = worker_options.max_regions = 1;
  run([](Scene& scene) {
    const std::array<std::byte, 8> constant{};
    expect_error(scene.target.register_region(scene.end.context.adopt(Bytes(constant)), Access::write),
                 Errc::invalid_argument);
    expect_status(scene.target.register_region({}, all_rights), Status::bad_length);
    expect_status(scene.target.create_queue(), Status::limit_reached);
    const Registered only = scene.region(8);
    expect_status([&] { return scene.region(8); }, Status::limit_reached);
    scene.target.deregister_region(only.area).wait();
    scene.expect_working();
  });
}

TEST_P(Control, DestroyingATargetEndsAccessAtOnceAndFailsItsRequests) {
  run([](Scene& scene) {
    Target other = scene.another_target(2);
    Queue queue = scene.initiator.join(other.create_queue().wait()).wait();
    scene.end.memory = Memory::adopted;
    const Registered region = scene.region(other, 64);
    Results results;
    results.start(queue.request("probe", probe::hold, {}));
    scene.await_held(1);
    results.start(other.closed());
    other = {};
    results.start(queue.append(region.log(), bytes_of("late")));
    scene.end.serve_until(results);
    expect_status(results[0], Status::target_lost);
    EXPECT_EQ(results.count(Errc::ok), 0);
    EXPECT_TRUE(is_zero(region.memory.bytes()));
    scene.expect_working();
  });
}

TEST(WorkerOnEveryInterface, TellsATargetTheWayByWhichItCameUnlessItAdvertisesAnother) {
  alone([] {
    Context context;
    const offload::Worker plain(context, ":0");
    const std::string port = std::to_string(Address::parse(plain.address()).port);
    EXPECT_EQ(Target::init(context, plain, 1).wait().worker_address(), "127.0.0.1:" + port);
    EXPECT_EQ(Target::init(context, "iwarp://127.0.0.1:" + port, 2).wait().worker_address(), "127.0.0.1:" + port);
    const offload::Worker named(context, "127.0.0.1:0", {.advertise = "node1:9"});
    EXPECT_EQ(Target::init(context, named, 2).wait().worker_address(), "node1:9");
  });
}

}  // namespace
}  // namespace yonder::test
