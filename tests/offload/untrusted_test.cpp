// Peers that write the wire format themselves, and get it wrong.
#include "offload/ends.hpp"
#include "offload/scene.hpp"
#include "support/allocations.hpp"

namespace yonder::test {
namespace {

using offload::AnswerHeader;
using offload::CallHeader;

YONDER_TEST_GROUP(Untrusted, OffloadFixture, on_every_transport());

template <class Header>
std::vector<std::byte> record_of(Header header, Bytes body = {}) {
  header.size = static_cast<std::uint32_t>(body.size());
  std::vector<std::byte> bytes(Header::encoded_size + body.size());
  header.encode(bytes.data());
  Writer(bytes.data() + Header::encoded_size).put(body);
  return bytes;
}

CallHeader control_call(offload::Control operation, std::uint64_t subject = 0) {
  return {
      .subject = subject, .operation = static_cast<std::uint16_t>(operation), .plugin = offload::control_plugin};
}

struct RawPeer {
  explicit RawPeer(Scene& scene, const ConnectionOptions& options = {})
      : connection(scene.end.context.connect(scene.ticket.worker, offload::with_protocol(options)).wait()) {}

  Status call(const CallHeader& header, Bytes body = {}) {
    connection.send(record_of(header, body)).wait();
    return AnswerHeader::decode(connection.receive().wait().bytes().data()).status;
  }
  std::uint64_t join(Scene& scene) {
    const Ticket ticket = scene.target.create_queue().wait();
    EXPECT_EQ(call(control_call(offload::Control::join, ticket.queue), ticket.token), Status::ok);
    return ticket.queue;
  }

  Connection connection;
};

TEST_P(Untrusted, EachMalformedCallFailsByNameAndChangesNothing) {
  run([](Scene& scene) {
    const Registered region = scene.region(64);
    const auto list = [&](std::uint32_t count, std::uint32_t size, std::size_t payload) {
      std::vector<std::byte> body(offload::list_size(1) + payload, std::byte{1});
      offload::encode_list_entry({region.area.key, 0, size}, Writer(body.data()).put<4>(count));
      return body;
    };
    RawPeer peer(scene);
    const CallHeader foreign{.subject = scene.ticket.queue, .operation = 2};
    EXPECT_EQ(peer.call(foreign, list(1, 8, 8)), Status::foreign_queue);
    EXPECT_EQ(peer.call(control_call(offload::Control::create_queue)), Status::unknown_operation);
    EXPECT_EQ(peer.call(control_call(offload::Control::init), bytes_of("short")), Status::bad_length);
    EXPECT_EQ(peer.call(control_call(offload::Control::init), bytes_of("an id...no shelf")), Status::bad_token);

    const std::uint64_t queue = peer.join(scene);
    EXPECT_EQ(peer.call(foreign, list(1, 8, 8)), Status::foreign_queue);
    const CallHeader scatter{.subject = queue, .operation = 2};
    for (const std::uint32_t count : {0U, 2U, ~0U})
      EXPECT_EQ(peer.call(scatter, list(count, 8, 8)), Status::bad_count);
    for (const std::uint32_t size : {7U, 9U, ~0U})
      EXPECT_EQ(peer.call(scatter, list(1, size, 8)), Status::bad_length);
    EXPECT_EQ(peer.call({.subject = queue, .room = 7, .operation = 3}, list(1, 8, 0)), Status::bad_length);
    EXPECT_EQ(peer.call({.subject = queue, .room = ~0U, .operation = 3}, list(1, 8, 0)), Status::bad_length);
    EXPECT_EQ(peer.call({.subject = queue, .room = 8, .operation = 1}, bytes_of("short")), Status::bad_length);
    EXPECT_EQ(peer.call({.subject = queue, .operation = 2, .plugin = 9}), Status::unknown_plugin);
    EXPECT_EQ(peer.call({.subject = queue, .operation = 2, .flags = 2}, list(1, 8, 8)), Status::unknown_operation);
    for (const int operation : {0, 1, 2, 3, 4, 5, 8}) {
      EXPECT_EQ(peer.call(control_call(offload::Control(operation)), list(1, 8, 8)), Status::unknown_operation);
    }
    EXPECT_EQ(peer.call(control_call(offload::Control::leave, scene.ticket.queue)), Status::ok);
    EXPECT_TRUE(is_zero(region.memory.bytes()));

    const std::vector<std::byte> whole = record_of(scatter, list(1, 8, 8));
    expect_success(peer.connection.send(Bytes(whole).first(whole.size() - 1)));
    EXPECT_FALSE(peer.connection.receive().result());
    EXPECT_TRUE(is_zero(region.memory.bytes()));
    scene.expect_working();
  });
}

TEST_P(Untrusted, APeerWithNeitherIdNorTicketIsDropped) {
  worker_options.admission_timeout = 200ms;
  const Role client = role("client", [](End& end) {
    for (const ConnectionOptions& options : {ConnectionOptions{}, offload::with_protocol({})}) {
      Result<Connection> peer = end.context.connect(end.server_address(), options).result();
      EXPECT_TRUE(!peer || !peer->receive().result());
    }
  });
  play({worker_role("client ended"), client});
}

TEST_P(Untrusted, AnInitiatorThatReadsNoAnswersIsHeldBackAlone) {
  worker_options.max_held_bytes = 256 * kib;
  worker_options.max_requests = 10;
  run([](Scene& scene) {
    const std::size_t size = 64 * kib;
    const Registered region = scene.region(size);
    std::array<std::byte, offload::list_size(1)> body{};
    offload::encode_list_entry(region.area, Writer(body.data()).put<4>(1));
    RawPeer peer(scene, {.max_held_bytes = 1});
    const std::uint64_t queue = peer.join(scene);

    // One small message asks for 2 MiB, and ends with a call that the probe shows.
    std::vector<std::byte> message;
    const auto gather = record_of(CallHeader{.subject = queue, .room = size, .operation = 3}, body);
    for (int i = 0; i < 32; ++i) message.insert(message.end(), gather.begin(), gather.end());
    const auto hold = record_of(CallHeader{.subject = queue, .operation = probe::hold, .plugin = 1});
    message.insert(message.end(), hold.begin(), hold.end());
    peer.connection.send(message).wait();
    for (int round = 0; round < 3; ++round) {
      scene.expect_working();
      EXPECT_TRUE(scene.target.command("probe", probe::count_held, {}).wait().empty());
    }
    for (int i = 0; i < 32; ++i)
      EXPECT_EQ(peer.connection.receive().wait().size(), AnswerHeader::encoded_size + size);
    scene.await_held(1);
    scene.let_go();

    Results results;
    for (int i = 0; i < 15; ++i) results.start(scene.queue.request("probe", probe::hold, {}));
    for (const std::size_t held : {10, 5}) {
      scene.await_held(held);
      scene.let_go();
    }
    scene.end.serve_until(results);
    EXPECT_EQ(results.count(Errc::ok), 15);
  });
}

TEST_P(Untrusted, RequestsThatAreLeftBehindCountAgainstNewPeers) {
  worker_options.max_connections = 3;
  run([](Scene& scene) {
    const Ticket ticket = scene.target.create_queue().wait();
    const auto joined = [&] {
      for (;; scene.end.context.sleep(polling_pause).wait()) {
        Result<Connection> peer = scene.end.context.connect(ticket.worker, offload::with_protocol({})).result();
        if (!peer) continue;  // The last one's end is yet to be noticed.
        const auto join = record_of(control_call(offload::Control::join, ticket.queue), ticket.token);
        if (!peer->send(join).result() || !peer->receive().result()) return Connection();
        return std::move(*peer);
      }
    };
    for (std::size_t left = 1; left <= 3; ++left) {
      Connection peer = joined();
      peer.send(record_of(CallHeader{.subject = ticket.queue, .operation = probe::hold, .plugin = 1})).wait();
      scene.await_held(left);
      peer.close().wait();
      scene.expect_working();
    }
    EXPECT_FALSE(joined());
    scene.let_go();
    EXPECT_TRUE(joined());
  });
}

// Its session has two reasons to end in one turn. If it counted as abandoned twice, the worker would fill up.
TEST(OffloadSessions, ThatRunOutOfMemoryAsTheirPeerLeavesEndOnce) {
  alone([] {
    End end({}, Transport::shm, Memory::pool);
    const std::array plugins{probe::plugin()};
    const offload::WorkerOptions options{.plugins = plugins, .max_connections = 3};
    Scene scene(end, &options);
    Context other(end.domain);
    const auto outcome = [&]<class T>(Operation<T> operation) {
      std::optional<Result<T>> result;
      operation.then([&](Result<T> given) { result.emplace(std::move(given)); });
      while (!result) end.context.poll(), other.poll();
      return *std::move(result);
    };
    for (std::size_t attempt = 0; attempt < 3 * 16; ++attempt) {
      const Ticket ticket = scene.target.create_queue().wait();
      Connection peer = outcome(other.connect(ticket.worker, offload::with_protocol({}))).value();
      expect_success(
          outcome(peer.send(record_of(control_call(offload::Control::join, ticket.queue), ticket.token))));
      ASSERT_TRUE(outcome(peer.receive())) << "the worker takes no more peers";

      auto calls = record_of(CallHeader{.subject = ticket.queue, .operation = probe::hold, .plugin = 1});
      const auto echo =
          record_of(CallHeader{.subject = ticket.queue, .room = kib, .operation = probe::echo, .plugin = 1},
                    std::vector<std::byte>(kib));
      calls.insert(calls.end(), echo.begin(), echo.end());
      peer.send(calls).wait();
      static_cast<void>(peer.close().within(5ms).result());
      peer = {};
      fail_allocation(attempt % 16);
      while (end.context.poll()) continue;
      stop_failing_allocations();
      // The worker may come to the call only now, and hold it then.
      Results destroyed;
      destroyed.start(scene.target.destroy_queue(ticket));
      while (!destroyed.all_ended()) scene.let_go(), end.context.poll();
      expect_success(destroyed[0]);
    }
  });
}

TEST_P(Untrusted, AClientRefusesAWorkerThatIsNoneOrAnswersWrongly) {
  play({role("client", [](End& end) {
    Listener other = end.context.listen(address_on(end.transport));
    expect_error(Target::init(end.context, other.address(), 1), Errc::protocol);

    Listener mock = end.context.listen(address_on(end.transport), {.connection = offload::with_protocol({})});
    const std::vector<std::vector<std::byte>> answers{std::vector<std::byte>(5), record_of(AnswerHeader{.tag = 77}),
                                                      record_of(AnswerHeader{}, bytes_of("\x09short"))};
    for (const std::vector<std::byte>& answer : answers) {
      Results results;
      results.start(Target::init(end.context, mock.address(), 1));
      Connection peer = mock.accept().wait();
      peer.receive().wait();
      results.start(peer.send(answer));
      end.serve_until(results);
      expect_error(results[0], Errc::protocol);
    }
  })});
}

}  // namespace
}  // namespace yonder::test
