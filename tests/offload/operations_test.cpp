#include <atomic>
#include <cstring>
#include <random>

#include "offload/scene.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Operations, OffloadFixture, with_every_worker());

Operation<> scatter_one(Queue& queue, const Area& to, Bytes bytes, offload::RequestOptions options = {}) {
  const offload::Piece piece{to, bytes};
  return queue.scatter({&piece, 1}, options);
}

TEST_P(Operations, AnAppendSaysWhereItsRecordLanded) {
  run([](Scene& scene) {
    for (const Memory kind : {Memory::pool, Memory::adopted}) {
      scene.end.memory = kind;
      // Without the atomic right, the pointer is read and written.
      for (const Access access : {all_rights, Access::read | Access::write}) {
        const Registered region = scene.region(100, access);
        EXPECT_EQ(scene.queue.append(region.log(), bytes_of("one ")).wait(), 0);
        EXPECT_EQ(scene.queue.append(region.log(), bytes_of("two")).wait(), 4);
        EXPECT_EQ(text_of(region.data().first(region.used())), "one two");
      }
    }
  });
}

TEST_P(Operations, AfterAFlushTheTargetHasEveryRecordOfEveryLog) {
  run([](Scene& scene) {
    const std::size_t count = scaled(6000);
    const std::array regions{scene.region(8 + 3 * count), scene.region(8 + 3 * count)};
    const Buffer source = scene.end.pattern(3 * count, 1);
    Results results;
    for (std::size_t i = 0; i < 2 * count; ++i) {
      results.start(scene.queue.append(regions[i % 2].log(), source.bytes().subspan(i / 2 * 3, 3)));
    }
    scene.queue.flush().wait();
    for (const Registered& region : regions) {
      EXPECT_EQ(region.used(), 3 * count);
      EXPECT_TRUE(has_pattern(region.data(), 1));
    }
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), 2 * count);
  });
}

TEST_P(Operations, AFullLogRefusesOnlyWhatDoesNotFit) {
  run([](Scene& scene) {
    const Registered region = scene.region(8 + 10);
    Results results;
    for (const char* record : {"123456", "too long", "7890", "x"}) {
      results.start(scene.queue.append(region.log(), bytes_of(record)));
    }
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), 2);
    EXPECT_EQ(expect_status(results[1], Status::log_full).outcome(), Outcome::not_started);
    expect_status(results[3], Status::log_full);
    EXPECT_EQ(text_of(region.data().first(region.used())), "1234567890");

    set_word(region.memory.bytes(), ~std::uint64_t{0});
    expect_status(scene.queue.append(region.log(), bytes_of("x")), Status::log_full);
  });
}

TEST_P(Operations, ARefusedRequestIsNamedAndChangesNothing) {
  run([](Scene& scene) {
    const Registered region = scene.region(256);
    const Registered readable = scene.region(256, Access::read);
    const Registered writable = scene.region(256, Access::write);
    const Area unknown{region.area.key + 1, 0, 8};
    const Area beyond{region.area.key, 250, 8};
    const Area wrapping{region.area.key, ~std::uint64_t{0} - 3, 8};
    const Bytes text = bytes_of("12345678");
    const Log log = region.log();
    Queue& queue = scene.queue;

    const std::vector<std::pair<Area, Status>> wrong{{unknown, Status::unknown_key},
                                                     {beyond, Status::out_of_range},
                                                     {wrapping, Status::out_of_range},
                                                     {readable.area, Status::access_denied}};
    for (const auto& [area, status] : wrong) {
      expect_status(queue.append({log.pointer, area}, text), status);
      expect_status(queue.append({area, log.data}, text), status);
      const std::array<offload::Piece, 2> pieces{{{log.data, text}, {area, text}}};
      expect_status(queue.scatter(pieces), status);
      const std::array areas{log.data, area == readable.area ? writable.area : area};
      expect_status(queue.gather(areas), status);
    }
    expect_status(queue.append({region.area.slice(4, 8), region.area.slice(64, 64)}, text), Status::out_of_range);
    expect_status(queue.append({log.pointer, region.area}, text), Status::out_of_range);
    expect_status(queue.append({region.area.slice(0, 4), log.data}, text), Status::bad_length);
    expect_status(queue.append(log, {}), Status::bad_length);
    expect_status(scatter_one(queue, region.area.slice(0, 7), text), Status::bad_length);
    expect_status(queue.scatter({}), Status::bad_count);
    expect_status(queue.gather(std::vector<Area>(offload::max_pieces + 1, log.pointer)), Status::bad_count);
    expect_status(queue.gather(std::vector<Area>(2, {unknown.key, 0, std::uint64_t{1} << 63})), Status::bad_length);
    expect_status(queue.request("builtin", 99, text), Status::unknown_operation);
    expect_status(queue.request("nobody", 1, text), Status::unknown_plugin);

    queue.flush().wait();
    for (const Registered* each : {&region, &readable, &writable}) EXPECT_TRUE(is_zero(each->memory.bytes()));
    scene.expect_working();
  });
}

TEST_P(Operations, TheLargestPayloadsAndListsPassAndLargerOnesDoNot) {
  run([](Scene& scene) {
    const std::size_t size = scaled(1000) == 1000 ? offload::max_payload : 128 * kib;
    const Registered region = scene.region(8 + size);
    const Buffer source = scene.end.pattern(size, 2);
    const Buffer excess = scene.end.context.allocate(offload::max_payload + 1);
    expect_status(scatter_one(scene.queue, {0, 0, excess.size()}, excess.bytes()), Status::bad_length);
    scene.queue.append(region.log(), source.bytes()).wait();
    EXPECT_TRUE(has_pattern(region.data(), 2));

    const std::size_t count = size / kib;
    std::vector<offload::Piece> pieces;
    std::vector<Area> areas;
    for (std::size_t i = 0; i < count; ++i) {
      areas.push_back(region.log().data.slice((count - 1 - i) * kib, kib));
      pieces.push_back({areas.back(), source.bytes().subspan(i * kib, kib)});
    }
    scene.queue.scatter(pieces).wait();
    EXPECT_TRUE(has_pattern(region.data().last(kib), 2));
    EXPECT_TRUE(has_pattern(scene.queue.gather(areas).wait(), 2));
  });
}

TEST_P(Operations, PipelinedScattersAndGathersAgreeWithAModel) {
  run([](Scene& scene) {
    const Registered region = scene.region(16 * kib);
    std::vector<std::byte> model(region.area.size);
    const Buffer source = scene.end.pattern(32 * kib, 3);
    std::mt19937 random(8);
    bool after_gather = false;
    std::size_t unchecked = 0;
    for (std::size_t round = 0; round < scaled(600); ++round) {
      std::vector<Area> areas(1 + random() % 6);
      for (std::size_t next = 0; Area & area : areas) {
        const std::size_t offset = random() % 3 == 0 ? next : random() % model.size();
        area =
            region.area.slice(offset, std::min(random() % (random() % 8 == 0 ? 9000 : 40), model.size() - offset));
        next = offset + area.size;
      }
      const bool gathers = random() % 3 == 0;
      std::vector<offload::Piece> pieces;
      std::vector<std::byte> expected;
      for (const Area& area : areas) {
        const auto place = std::span(model).subspan(area.offset, area.size);
        pieces.push_back({area, source.bytes().subspan(random() % kib, area.size)});
        if (!gathers) std::ranges::copy(pieces.back().bytes, place.begin());
        expected.insert(expected.end(), place.begin(), place.end());
      }
      if (gathers) {
        scene.queue.gather(areas).then([&unchecked, expected](const auto& got) {
          EXPECT_TRUE(got && *got == expected);
          --unchecked;
        });
        ++unchecked;
      } else {
        scene.queue.scatter(pieces, {.fenced = after_gather}).then([](const Result<>& done) {
          expect_success(done);
        });
      }
      after_gather = gathers;
    }
    scene.queue.flush().wait();
    EXPECT_TRUE(std::ranges::equal(region.memory.bytes(), model));
    scene.end.serve_until([&] { return unchecked == 0; });
  });
}

TEST_P(Operations, AFenceAndAFlushWaitForEarlierRequestsAndOthersDoNot) {
  run([](Scene& scene) {
    const Registered region = scene.region(16);
    Results results;
    results.start(scene.queue.request("probe", probe::hold, {}));
    scatter_one(scene.queue, region.area.slice(0, 8), bytes_of("unfenced")).wait();
    results.start(scatter_one(scene.queue, region.area.slice(8, 8), bytes_of("fenced"), {.fenced = true}));
    results.start(scene.queue.flush());
    expect_error(scene.queue.flush().within(20ms), Errc::timed_out);
    EXPECT_EQ(results.ended(), 0);
    EXPECT_TRUE(is_zero(region.data()));

    scene.let_go();
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), 3);
    EXPECT_EQ(text_of(region.memory.bytes().first(14)), "unfencedfenced");
  });
}

TEST_P(Operations, ADeadlineOrAStopEndsOneRequestAndNotTheQueue) {
  run([](Scene& scene) {
    const Error late = expect_error(scene.queue.request("probe", probe::hold, {}).within(5ms), Errc::timed_out);
    EXPECT_EQ(late.outcome(), Outcome::unknown);
    EXPECT_FALSE(offload::status_of(late));

    const Registered region = scene.region(64);
    std::stop_source stop;
    stop.request_stop();
    expect_harmless(scene.queue.append(region.log(), bytes_of("never")).until(stop.get_token()), Errc::cancelled);
    scene.await_held(1);
    scene.let_go();
    scene.queue.flush().wait();
    EXPECT_EQ(region.used(), 0);
    scene.expect_working();
  });
}

TEST_P(Operations, ATargetMayEmptyItsLogWhileRecordsArrive) {
  run([](Scene& scene) {
    const std::size_t count = scaled(2000);
    const Registered region = scene.region(8 + 8 * count);
    const std::atomic_ref pointer(*reinterpret_cast<std::uint64_t*>(region.memory.data()));
    Results results;
    std::uint64_t started = 0;
    std::uint64_t taken = 0;
    for (std::uint64_t read = 0; taken < count && results.failures().empty(); scene.end.context.poll()) {
      if (started < count && started < taken + 50) {
        results.start(scene.queue.append(region.log(), std::as_bytes(std::span(&started, 1))));
        ++started;
      }
      std::uint64_t used = pointer.load();
      for (; read < used; read += 8) ASSERT_EQ(word_at(region.data(), read), taken++);
      // rxe's atomics are the processor's, though it does not say so.
      if (used > 0 && pointer.compare_exchange_strong(used, 0)) read = 0;
      if (scene.end.transport == Transport::verbs) scene.end.context.sleep(polling_pause).wait();
    }
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), count);
  });
}

// A record is its writer, its number and then filling, with a length that depends on the number.
std::size_t record_size(std::uint64_t number) { return 16 + number % 23; }

Task<> append_share(Queue& queue, const Log& log, std::uint64_t writer, std::uint64_t& next, std::uint64_t count) {
  std::array<std::byte, 40> record{};
  while (next < count) {
    const std::uint64_t number = next++;
    std::memset(record.data(), static_cast<int>((number + writer) % 251), record.size());
    set_word(record, writer);
    set_word(record, number, 8);
    co_await queue.append(log, std::span(record).first(record_size(number)));
  }
}

TEST_P(Operations, FourInitiatorsOnMixedTransportsEachHaveEveryRecordThereOnceWholeAndInOrder) {
  const bool at_length = GetParam().name == "shm" && !sanitized;
  const std::uint64_t count = full_size() || at_length ? 250'000 : scaled(10'000);
  std::vector<Role> roles{role("target", [&](End& end) {
    Scene scene(end, in_process() ? &worker_options : nullptr);
    const Registered region = scene.region(8 + 4 * count * 28);
    for (int writer = 0; writer < 4; ++writer) {
      announce("ticket " + std::to_string(writer), text_of(scene.target.create_queue().wait().encode()));
    }
    end.tell("area", text_of(region.area.encode()));

    // It reads while they write, so a pointer that ran ahead of its data would show.
    std::array<std::uint64_t, 4> next{};
    std::size_t read = 0;
    for (std::uint64_t seen = 0; seen < 4 * count; ++seen) {
      if (read == region.used()) end.serve_until([&] { return read < region.used(); });
      const std::uint64_t writer = word_at(region.data(), read);
      ASSERT_LT(writer, 4);
      const std::uint64_t number = next[writer]++;
      ASSERT_EQ(word_at(region.data(), read + 8), number);
      ASSERT_TRUE(
          is_filled_with(region.data().subspan(read + 16, record_size(number) - 16), (number + writer) % 251));
      read += record_size(number);
    }
    for (int writer = 0; writer < 4; ++writer) end.serve_until("writer " + std::to_string(writer) + " ended");
    EXPECT_EQ(region.used(), read);
  })};
  for (std::uint64_t writer = 0; writer < 4; ++writer) {
    roles.push_back(role("writer " + std::to_string(writer), [=](End& end) {
      const Area area = Area::decode(bytes_of(sleep_until("area")));
      Ticket ticket = Ticket::decode(bytes_of(sleep_until("ticket " + std::to_string(writer))));
      const std::array ways{end.transport, Transport::iwarp, Transport::shm, Transport::iwarp};
      Address address = Address::parse(ticket.worker);
      address.transport = ways[writer];
      ticket.worker = address.to_string();
      Queue queue = offload::Initiator(end.context).join(ticket).wait();
      EXPECT_EQ(queue.transport(), ways[writer]);

      const Log log = Registered{{}, area}.log();
      std::uint64_t next = 0;
      std::vector<Task<>> lanes;
      for (int lane = 0; lane < 256; ++lane) lanes.push_back(append_share(queue, log, writer, next, count));
      end.context.run(when_all(std::move(lanes)));
    }));
  }
  if (!in_process()) roles.push_back(worker_role("target ended", unpinned_address()));
  play(roles, 120s);
}

}  // namespace
}  // namespace yonder::test
