// Who gets in, on each transport and through each interface, and what the others are told.
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>

#include "group/ranks.hpp"
#include "keys/keys.hpp"
#include "support/relay.hpp"
#include "support/resources.hpp"
#include "yonder/manager.hpp"
#include "yonder/ninep.hpp"
#include "yonder/offload.hpp"
#include "yonder/rdma.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Keys, KeyedPair, on_soft_device());
YONDER_TEST_GROUP(KeysOnShm, KeyedPair, on({Transport::shm}));
YONDER_TEST_GROUP(KeysOnIwarp, KeyedPair, on({Transport::iwarp}));

constexpr std::string_view wrong_key = "wrong key";
constexpr std::string_view listener_alone = "the listener has a key, and the client has none";
constexpr std::string_view client_alone = "the client has a key, and the listener has none";

struct ScratchFolder {
  ScratchFolder() { must(mkdtemp(path.data()) != nullptr ? 0 : -1, "mkdtemp"); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  std::string path = "/tmp/yonder-keys-XXXXXX";
};

void expect_turned_away(End& client, std::string_view key_file, std::string_view cause) {
  const Error error = ending_of(client.context.connect(client.server_address(), {.key_file = key_file}));
  expect_mentions(expect_error(error, Errc::rejected).what(), cause);
}

TEST_P(Keys, ShowInAConnectionAndItsStatisticsInBothModes) {
  for (const bool keyed : {true, false}) {
    const auto check = [keyed](End& end) {
      const bool encrypted = keyed && end.transport == Transport::iwarp;
      EXPECT_EQ(end.peer.authenticated(), keyed);
      EXPECT_EQ(end.peer.encrypted(), encrypted);
      expect_mentions(statistics_report(), keyed ? R"("authenticated":true)" : R"("authenticated":false)");
      expect_mentions(statistics_report(), encrypted ? R"("encrypted":true)" : R"("encrypted":false)");
      end.expect_working();
    };
    for (const Mode mode : {Mode::managed, Mode::plain}) {
      settings.both({.mode = mode, .key_file = keyed ? key.path : std::string_view()});
      run(check, check);
    }
  }
}

TEST_P(Keys, ThatAreWrongOrMissingAreNamedAtBothEndsAndReachNoApplication) {
  const MemoryFile other(second_key);
  settings.server.manual_accept = true;
  settings.client.private_data = bytes_of("member");
  run_unconnected(
      [](End& server) {
        const CapturedLog log;
        server.tell("watching");
        ConnectRequest first = server.listener->next_request().wait();
        EXPECT_EQ(text_of(first.private_data()), "member");
        server.peer = server.context.accept(std::move(first)).wait();
        server.serve_until([&] { return log.has(wrong_key) && log.has(listener_alone); });
        EXPECT_FALSE(log.has(first_key.substr(0, 8)));
        server.expect_working();
      },
      [&](End& client) {
        client.serve_until("watching");
        expect_turned_away(client, other.path, wrong_key);
        expect_turned_away(client, {}, listener_alone);
        client.peer = client.meet();
        client.expect_working();
      });
}

TEST_P(Keys, KeepAClientFromAListenerWithoutOne) {
  settings.server.connection.key_file = {};
  run_unconnected(
      [](End& server) {
        const CapturedLog log;
        server.tell("watching");
        server.serve_until([&] { return log.has(client_alone); });
        expect_error(server.listener->accept().within(1ms), Errc::timed_out);
      },
      [this](End& client) {
        client.serve_until("watching");
        expect_turned_away(client, key.path, client_alone);
      });
}

TEST_P(Keys, RotateSinceAListenerTakesAnyAndAClientUsesItsFirst) {
  const MemoryFile accepted(second_key + '\n' + std::string(64, '4') + '\n' + first_key);
  settings.server.connection.key_file = accepted.path;
  run_unconnected(
      [](End& server) {
        const CapturedLog quiet;
        echo_for_everyone(server);
        server.serve_until("client done");
      },
      [](End& client) {
        for (const std::string& keys : {first_key, second_key + '\n' + third_key}) {
          client.peer = client.context.connect(client.server_address(), {.key_file = MemoryFile(keys).path}).wait();
          expect_echoes(client, client.peer, 2);
        }
        expect_turned_away(client, MemoryFile(third_key + '\n' + first_key).path, wrong_key);
      });
}

TEST_P(Keys, LetNoStrangerFillTheLog) {
  run_unconnected(
      [](End& server) {
        const CapturedLog log;
        const auto start = Clock::now();
        server.tell("watching");
        server.serve_until("client done");
        EXPECT_LE(std::ranges::count(log.text(), '\n'), 11 + (Clock::now() - start) / 10s);
      },
      [](End& client) {
        client.serve_until("watching");
        for (int i = 0; i < 40; ++i) expect_turned_away(client, {}, listener_alone);
      });
}

TEST_P(Keys, LeaveTheLimitsOnUnfinishedHandshakesInForce) {
  settings.server.max_handshakes = 2;
  settings.server.handshake_timeout = short_keepalive();
  run_unconnected(
      [](End& server) {
        echo_for_everyone(server);
        server.tell("socket", own_listening_address());
      },
      [](End& client) {
        const std::string socket = client.serve_until("socket");
        std::vector<File> stalled;
        for (int i = 0; i < 4; ++i) {
          stalled.push_back(connect_silently(socket));
          send_all(stalled.back(), bytes_of("\x16\x03\x01"));  // The start of a TLS record.
        }
        client.peer = client.meet();
        EXPECT_TRUE(has_hung_up(stalled[0]) && has_hung_up(stalled[1]));
        client.serve_until([&] { return has_hung_up(stalled[3]); });
        expect_echoes(client, client.peer, 2);
      });
}

/// Calls with the name of a key file, and then spoils and frees that text.
template <class Call>
auto with_passing_name(const std::string& path, const Call& call) {
  const std::unique_ptr<std::string, void (*)(std::string*)> name(new std::string(path), [](std::string* text) {
    std::ranges::fill(*text, '?');
    delete text;
  });
  return call(ConnectionOptions{.key_file = *name});
}

TEST_P(Keys, AreNamedByTextThatNeedNotOutliveTheCall) {
  alone([this] {
    Context context;
    Listener listener = with_passing_name(key.path, [&](const ConnectionOptions& options) {
      return context.listen(address_on(GetParam().transport), {.connection = options});
    });
    Operation<Connection> connecting = with_passing_name(
        key.path, [&](const ConnectionOptions& options) { return context.connect(listener.address(), options); });
    EXPECT_TRUE(connecting.wait().authenticated());
  });
}

TEST_P(Keys, CoverAManagerItsReconnectsAndItsListenersWithOptionsOfTheirOwn) {
  alone([this] {
    const ConnectionManager manager = with_passing_name(key.path, [](const ConnectionOptions& options) {
      return ConnectionManager({.connection = options, .reconnect = {.enabled = true, .first_pause = 1ms}});
    });
    const std::string address = manager.listen(address_on(GetParam().transport), {.backlog = 4});
    const ConnectionId id = manager.connect(address).wait().connection;
    const ConnectionId first = manager.info(id).session;
    manager.close(manager.accept().wait().connection).wait();
    sleep_until([&] { return manager.info(id).session != first; });
    EXPECT_TRUE(manager.info(id).authenticated);
    EXPECT_EQ(manager.info(id).encrypted, GetParam().transport == Transport::iwarp);
  });
}

TEST_P(Keys, OfTheEnvironmentStayWithAManagerAndAGroupThatBeganWithThem) {
  const auto be_rank = [this](int rank) {
    must(setenv("YONDER_KEY_FILE", key.path.c_str(), 1), "setenv");
    Context context;
    Group group = Group::join(context, options_for(rank, 2, GetParam().transport)).wait();
    const ConnectionManager manager;
    must(unsetenv("YONDER_KEY_FILE"), "unsetenv");
    Group part = group.split(0).wait();
    EXPECT_EQ(statistics_report().find(R"("authenticated":false)"), std::string::npos);
    const ConnectionId id = manager.connect(manager.listen(address_on(GetParam().transport))).wait().connection;
    EXPECT_TRUE(manager.info(id).authenticated);
    line_up("checked", rank, 2);
  };
  play({{role_of(0), [&] { be_rank(0); }}, {role_of(1), [&] { be_rank(1); }}});
}

TEST_P(Keys, LetAHandshakeTakeAsLongAsCanBeSaid) {
  settings.server.handshake_timeout = std::chrono::milliseconds::max();
  run(just_work, just_work);
}

TEST_P(Keys, CoverAWorkerItsTargetsAndItsInitiators) {
  alone([this] {
    const CapturedLog quiet;
    Context context;
    const offload::Worker worker = with_passing_name(key.path, [&](const ConnectionOptions& options) {
      return offload::Worker(context, address_on(GetParam().transport), {.connection = options});
    });
    Operation<offload::Target> starting = with_passing_name(key.path, [&](const ConnectionOptions& options) {
      return offload::Target::init(context, worker.address(), 1, {options});
    });
    offload::Initiator initiator = with_passing_name(
        key.path, [&](const ConnectionOptions& options) { return offload::Initiator(context, {options}); });
    offload::Target target = starting.wait();
    const offload::Ticket ticket = target.create_queue().wait();
    expect_mentions(ending_of(offload::Initiator(context).join(ticket)).what(), listener_alone);
    expect_success(initiator.join(ticket));
  });
}

TEST_P(Keys, CoverAGroupAndItsMeeting) {
  const auto be_rank = [this](int rank) {
    Context context;
    Operation<Group> joining = with_passing_name(key.path, [&](const ConnectionOptions& connection) {
      GroupOptions options = options_for(rank, 2, GetParam().transport);
      options.connection = connection;
      return Group::join(context, options);
    });
    Group group = joining.wait();
    group.barrier().wait();
    expect_mentions(statistics_report(), R"("authenticated":true)");
    EXPECT_EQ(statistics_report().find(R"("authenticated":false)"), std::string::npos);
    line_up("checked", rank, 2);
    group.close().wait();
  };
  play({{role_of(0), [&] { be_rank(0); }}, {role_of(1), [&] { be_rank(1); }}});
}

TEST_P(Keys, CoverNinep) {
  alone([this] {
    const CapturedLog quiet;
    const ScratchFolder folder;
    Context context;
    const ninep::Server server = with_passing_name(key.path, [&](const ConnectionOptions& options) {
      return ninep::Server(context, folder.path, address_on(GetParam().transport),
                           {.transport = {.key_file = options.key_file}, .allow_root = true});
    });
    Task<ninep::Client> connecting = with_passing_name(key.path, [&](const ConnectionOptions& options) {
      return ninep::Client::connect(context, server.address(), {.transport = {.key_file = options.key_file}});
    });
    EXPECT_GT(context.run(std::move(connecting)).message_size(), 0U);
    const auto without_key = [&] { return context.run(ninep::Client::connect(context, server.address())); };
    expect_mentions(expect_error(without_key, Errc::rejected).what(), listener_alone);
  });
}

/// Sends between two queue pairs that are connected by hand, and gives what went wrong, if anything.
std::optional<Error> send_by_hand(Transport transport, std::string_view ours, std::string_view theirs) {
  rdma::Engine engine;
  const rdma::ProtectionDomain domain(rdma::Device::soft());
  rdma::CompletionQueue queue(engine, rdma::Device::soft(), 1024);
  rdma::Path path;
  const std::vector<rdma::PortAttributes> ports = rdma::Device::soft().ports();
  for (const rdma::GidEntry& gid : ports.front().gids) {
    if (gid.address == host_address()) path.gid_index = gid.index;
  }
  rdma::QueuePair left(domain, queue, queue, 1, {.path = path, .transport = transport, .key_file = ours});
  rdma::QueuePair right(domain, queue, queue, 2, {.path = path, .transport = transport, .key_file = theirs});
  left.connect_to(right.endpoint());
  right.connect_to(left.endpoint());
  const rdma::ReceiveRequest receive{};
  const rdma::SendRequest send{.signalled = false};
  EXPECT_EQ(right.post_receive({&receive, 1}).error, Errc::ok);
  EXPECT_EQ(left.post_send({&send, 1}).error, Errc::ok);
  for (rdma::Completion done{}; queue.poll({&done, 1}) == 0 || done.status != Errc::ok; engine.wait(1ms)) {
    if (const auto event = engine.poll(); event && event->error) return event->error;
  }
  EXPECT_TRUE(left.status().authenticated);
  EXPECT_EQ(right.status().encrypted, transport == Transport::iwarp);
  return {};
}

TEST_P(Keys, CoverQueuePairsThatAreConnectedByHand) {
  alone([this] {
    const CapturedLog quiet;
    const Transport transport = GetParam().transport;
    expect_success(send_by_hand(transport, key.path, key.path));
    expect_mentions(ending_of(send_by_hand(transport, key.path, MemoryFile(second_key).path)).what(), wrong_key);
    expect_mentions(ending_of(send_by_hand(transport, key.path, {})).what(), client_alone);
    expect_mentions(ending_of(send_by_hand(transport, {}, key.path)).what(), listener_alone);
  });
}

TEST_P(KeysOnIwarp, RuleOutVerbsAndDatagramsWithTheReason) {
  alone([this] {
    const auto expect_refused = [](const Error& error, std::string_view what) {
      expect_mentions(expect_error(error, Errc::unsupported).what(), "cannot protect " + std::string(what));
    };
    Context context;
    const Listener listener = context.listen(address_on(Transport::iwarp), settings.server);
    const std::uint16_t port = port_in(listener.address());
    const Connection peer = context.connect(unpinned_address(port), settings.client).wait();
    expect_mentions(peer.transport_reason(), "not verbs (a key is set, and it cannot protect verbs)");
    expect_refused(ending_of(context.connect(address_on(Transport::verbs, port), settings.client)), "verbs");
    expect_refused(ending_of([&] { return context.listen(address_on(Transport::verbs), settings.server); }),
                   "verbs");

    rdma::Engine engine;
    const rdma::ProtectionDomain domain(rdma::Device::soft());
    rdma::CompletionQueue queue(engine, rdma::Device::soft(), 1024);
    const rdma::QueuePairOptions options{.type = rdma::QueuePairType::datagram, .key_file = key.path};
    expect_refused(ending_of([&] { return rdma::QueuePair(domain, queue, queue, 1, options); }), "datagrams");
  });
}

TEST_P(KeysOnIwarp, RotateEvenIfTheHelloComesInPieces) {
  const MemoryFile accepted(second_key + '\n' + first_key);
  settings.server.connection.key_file = accepted.path;
  run_unconnected(echo_for_everyone, [](End& client) {
    Relay relay(client.server_address());
    relay.to_server.largest_piece = relay.to_client.largest_piece = 7;
    relay.to_server.delay = 100us;
    EXPECT_TRUE(client.context.connect(relay.address(), client.settings.client).wait().encrypted());
  });
}

/// A listening socket of the test's own, for a client's `shm://` address.
File listen_at(const std::string& path) {
  File listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(name.sun_path, sizeof(name.sun_path) - 1);
  must(bind(listener.get(), reinterpret_cast<sockaddr*>(&name), sizeof(name)), "bind");
  must(listen(listener.get(), 1), "listen");
  return listener;
}

/// Passes a packet on, if one has come, and checks that it has no descriptor.
void pass_packet(const File& from, const File& to) {
  std::array<std::byte, 4096> bytes{};
  iovec content{bytes.data(), bytes.size()};
  msghdr message{nullptr, 0, &content, 1, nullptr, 0, 0};
  const ssize_t size = recvmsg(from.get(), &message, MSG_DONTWAIT);
  if (size <= 0) return;
  EXPECT_EQ(message.msg_flags & MSG_CTRUNC, 0) << "a descriptor came before the proof";
  send_all(to, Bytes(bytes).first(static_cast<std::size_t>(size)));
}

TEST_P(KeysOnShm, GiveNoDescriptorToAProcessThatPassesTheProofOn) {
  alone([this] {
    End end(settings, Transport::shm, Memory::pool);
    const ScratchFolder folder;
    const File mock = listen_at(folder.path + "/mock");
    const std::string real = folder.path + "/real";
    end.listen("shm://" + real);
    EXPECT_TRUE(end.context.connect("shm://" + real, settings.client).wait().authenticated());

    Results attempt;
    attempt.start(end.context.connect("shm://" + folder.path + "/mock", settings.client));
    int accepted = -1;
    end.serve_until([&] { return (accepted = accept4(mock.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0; });
    const File client(accepted, "accept");
    const File server = connect_silently(std::string{SOCK_SEQPACKET, AF_UNIX, 0} + real);
    end.serve_until([&] {
      const bool ended = attempt.all_ended();
      pass_packet(client, server);
      pass_packet(server, client);
      return ended;
    });
    expect_mentions(expect_error(attempt[0], Errc::protocol).what(), "identity");
  });
}

}  // namespace
}  // namespace yonder::test
