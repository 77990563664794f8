// Listening, connecting, accepting and rejecting, and the choice of transport.
#include "support/end.hpp"
#include "support/network.hpp"
#include "support/sockets.hpp"
#include "yonder/rdma/device.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Connecting, Pair, on_every_transport());
YONDER_TEST_GROUP(SoftConnecting, Pair, on_soft_device());
YONDER_TEST_GROUP(TcpConnecting, Pair, on({Transport::iwarp}));
YONDER_TEST_GROUP(NetworkConnecting, Pair, on({Transport::iwarp, Transport::verbs}));

constexpr std::string_view longest_private_data = "thirty-two bytes of private data";

TEST_P(Connecting, TellsEachEndAboutTheOther) {
  settings.server.connection = {.max_message_size = 5 * gib, .private_data = bytes_of("welcome")};
  settings.client = {.max_message_size = 12'345, .private_data = bytes_of(longest_private_data)};
  run(
      [](End& server) {
        EXPECT_EQ(server.listener->state(), State::listening);
        EXPECT_EQ(server.listener->transports(), std::vector{server.transport});
        EXPECT_EQ(text_of(server.peer.private_data()), longest_private_data);
        EXPECT_EQ(server.peer.max_message_size(), 12'345U);
        EXPECT_EQ(server.peer.transport(), server.transport);
        EXPECT_EQ(server.peer.local_address().port, port_in(server.listener->address()));
        server.tell("seen as", server.peer.peer_address().to_string());
      },
      [](End& client) {
        Connection& peer = client.peer;
        EXPECT_EQ(peer.state(), State::connected);
        expect_success(peer.error());
        EXPECT_EQ(text_of(peer.private_data()), "welcome");
        EXPECT_EQ(peer.max_message_size(), 5 * gib);
        EXPECT_EQ(peer.transport(), client.transport);
        expect_mentions(peer.transport_reason(), to_string(client.transport));
        EXPECT_EQ(client.server_address(), address_on(client.transport, peer.peer_address().port));
        EXPECT_EQ(peer.peer_address().host(), host_address().host());
        EXPECT_EQ(client.serve_until("seen as"), peer.local_address().to_string());
        peer.user_data() = 7;
        const Connection moved = std::move(peer);
        EXPECT_EQ(std::any_cast<int>(moved.user_data()), 7);
        EXPECT_FALSE(client.peer);
      });
}

TEST_P(Connecting, CarriesPrivateDataInPlainModeToo) {
  settings.both({.mode = Mode::plain, .receive_depth = 4, .private_data = bytes_of(longest_private_data)});
  const auto check = [](End& end) {
    EXPECT_TRUE(text_of(end.peer.private_data()).starts_with(longest_private_data));
  };
  run(check, check);
}

TEST_P(Connecting, LetsTheServerSpeakFirst) {
  run([](End& server) { server.peer.send("hello").wait(); },
      [](End& client) { EXPECT_EQ(client.peer.receive().wait().text(), "hello"); });
}

TEST_P(Connecting, RefusesMalformedAddressesAndOptions) {
  run_unconnected(just_serve, [](End& client) {
    Context& context = client.context;
    for (const char* const address : {"", "127.0.0.1", "127.0.0.1:65536", "carrier://127.0.0.1:1", "[::1:7"}) {
      expect_mentions(expect_error(context.connect(address), Errc::invalid_argument).what(), address);
      expect_error([&] { return context.listen(address); }, Errc::invalid_argument);
    }
    const std::string too_long(max_private_data + 1, 'x');
    const std::vector<std::pair<const char*, ConnectionOptions>> malformed{
        {"send_depth", {.send_depth = 0}},
        {"send_depth", {.send_depth = UINT32_MAX}},
        {"receive_depth", {.receive_depth = 0}},
        {"receive_size", {.receive_size = 32}},
        {"receive_size", {.receive_size = 1000}},
        {"receive_size", {.receive_size = 2 * mib}},
        {"list_length", {.list_length = 0}},
        {"max_message_size", {.max_message_size = 1024 * gib}},
        {"keepalive", {.keepalive = 499ms}},
        {"private", {.private_data = bytes_of(too_long)}},
        {"retry_count", {.tuning = {.retry_count = 8}}},
        {"path_mtu", {.tuning = {.path_mtu = 1500}}}};
    for (const auto& [name, options] : malformed) {
      SCOPED_TRACE(name);
      const Error error = ending_of(context.connect(client.server_address(), options));
      expect_mentions(expect_error(error, Errc::invalid_argument).what(), name);
      const ListenOptions listening{.connection = options};
      expect_error([&] { return context.listen(address_on(client.transport), listening); }, Errc::invalid_argument);
    }
    expect_error(context.connect(client.server_address(), {.source = "not numeric"}), Errc::invalid_argument);
  });
}

TEST_P(Connecting, FindsAPortTakenUntilItsListenerIsGone) {
  run_unconnected(
      [](End& server) {
        server.peer = server.meet();
        const std::string address = server.listener->address();
        const Error taken = expect_error([&] { return server.context.listen(address); }, Errc::address_in_use);
        expect_mentions(taken.what(), std::to_string(port_in(address)));
        Results waiting;
        waiting.start(server.listener->accept());
        server.listener.reset();
        EXPECT_EQ(waiting.ended(), 0U);
        server.serve_until(waiting);
        expect_error(waiting[0], Errc::cancelled);
        server.tell("stopped listening");
        server.expect_working();
      },
      [](End& client) {
        client.peer = client.meet();
        client.serve_until("stopped listening");
        const Error error = expect_error(client.context.connect(client.server_address()), Errc::refused);
        expect_mentions(error.what(), unpinned_address(port_in(client.server_address())));
        client.expect_working();
      });
}

TEST_P(Connecting, LosesNoPeerToACancelledAccept) {
  run_unconnected(
      [](End& server) {
        expect_harmless(server.listener->accept().within(1ms), Errc::timed_out);
        expect_error(server.listener->next_request(), Errc::invalid_state);
        server.tell("gave up");
        server.serve_until("connected");
        std::stop_source stop;
        stop.request_stop();
        expect_harmless(server.listener->accept().until(stop.get_token()), Errc::cancelled);
        for (const char* const name : {"first", "second"}) EXPECT_EQ(server.meet().receive().wait().text(), name);
      },
      [](End& client) {
        client.serve_until("gave up");
        client.peer = client.meet();
        client.peer.send("first").wait();
        Connection second = client.meet();
        second.send("second").wait();
        client.tell("connected");
        client.serve_until("server done");
      });
}

TEST_P(Connecting, LetsTheListenerLookBeforeItAcceptsOrRejects) {
  settings.server.manual_accept = true;
  settings.client.private_data = bytes_of("password");
  run_unconnected(
      [](End& server) {
        expect_error(server.listener->accept(), Errc::invalid_state);
        ConnectRequest request = server.listener->next_request().wait();
        EXPECT_EQ(text_of(request.private_data()), "password");
        EXPECT_EQ(request.transport(), server.transport);
        EXPECT_EQ(request.peer_address().host(), host_address().host());
        request.reject("not \x1b[31mtoday" + std::string(200, '.') + "cut off");
        expect_error([&request] { return request.transport(); }, Errc::invalid_state);
        server.listener->next_request().wait();
        server.peer = server.context.accept(server.listener->next_request().wait(), bytes_of("come in")).wait();
        server.expect_working();
      },
      [](End& client) {
        const std::string reason = expect_error([&client] { return client.meet(); }, Errc::rejected).what();
        expect_mentions(reason, "today....");
        EXPECT_EQ(reason.find('\x1b'), std::string::npos) << "a peer's text must not steer the terminal";
        EXPECT_EQ(reason.find("cut off"), std::string::npos);
        expect_error([&client] { return client.meet(); }, Errc::rejected);
        client.peer = client.meet();
        EXPECT_EQ(text_of(client.peer.private_data()), "come in");
        client.expect_working();
      });
}

TEST_P(Connecting, EndsAtItsTimeOutDeadlineOrStopWhenNobodyAnswers) {
  settings.server.manual_accept = true;
  run_unconnected(just_serve, [](End& client) {
    Context& context = client.context;
    const std::string address = client.server_address();
    const auto start = Clock::now();
    const Error error = expect_error(context.connect(address, {.connect_timeout = 100ms}), Errc::timed_out);
    EXPECT_GE(Clock::now() - start, 100ms);
    expect_mentions(error.what(), std::to_string(port_in(address)));
    expect_error(context.connect(address).within(20ms), Errc::timed_out);
    const std::stop_source stop;
    context.sleep(20ms).then([&stop](const Result<>&) { stop.request_stop(); });
    expect_error(context.connect(address).until(stop.get_token()), Errc::cancelled);
    expect_within(start, limit(2s));
  });
}

TEST_P(Connecting, FailsClearlyBetweenPlainAndManagedEnds) {
  run_unconnected(
      [](End& server) {
        const ListenOptions plain{.connection = {.mode = Mode::plain, .receive_depth = 4}};
        const Listener other = server.context.listen(address_on(server.transport), plain);
        server.tell("plain", other.address());
        server.peer = server.meet();
        server.expect_working();
      },
      [](End& client) {
        expect_error(client.context.connect(client.server_address(), {.mode = Mode::plain, .receive_depth = 4}),
                     Errc::rejected);
        const Error error = expect_error(client.context.connect(client.serve_until("plain")), Errc::protocol);
        expect_mentions(error.what(), "plain");
        client.peer = client.meet();
        client.expect_working();
      });
}

TEST_P(Connecting, ChoosesTheBestTransportAndSaysWhyNotTheBetterOnes) {
  if (!has_ports_of_its_own(GetParam().transport)) return report_left_out("ports apart from TCP's");
  run_unconnected(
      [](End& server) {
        const Listener everywhere = server.context.listen(unpinned_address());
        EXPECT_EQ(std::ranges::count(everywhere.transports(), server.transport), 1);
        EXPECT_EQ(everywhere.address(), unpinned_address(port_in(everywhere.address())));
        server.tell("everywhere", everywhere.address());
        server.serve_until("client done");
      },
      [](End& client) {
        const std::string everywhere = client.serve_until("everywhere");
        EXPECT_EQ(client.context.connect(everywhere).wait().transport(), Transport::shm);
        const Connection not_shm = client.context.connect(everywhere, {.allow_shm = false}).wait();
        EXPECT_NE(not_shm.transport(), Transport::shm);
        expect_mentions(not_shm.transport_reason(), "shm");
        const std::string pinned = address_on(client.transport, port_in(everywhere));
        EXPECT_EQ(client.context.connect(pinned).wait().transport(), client.transport);

        const Connection only = client.context.connect(unpinned_address(port_in(client.server_address()))).wait();
        EXPECT_EQ(only.transport(), client.transport);
        for (const Transport better : {Transport::shm, Transport::verbs}) {
          if (better < client.transport) expect_mentions(only.transport_reason(), to_string(better));
        }
      });
}

TEST_P(SoftConnecting, NeverFallsBackFromATransportThatWasNamed) {
  run_unconnected(just_serve, [](End& client) {
    const std::uint16_t port = port_in(client.server_address());
    const Transport other = client.transport == Transport::shm ? Transport::iwarp : Transport::shm;
    // Another program may have this number on the other transport, so the test takes it first.
    const auto taken = ending_of([&] { return client.context.listen(address_on(other, port)); });
    if (errc_of(taken) == Errc::ok) expect_error(client.context.connect(address_on(other, port)), Errc::refused);
    if (errc_of(ending_of(rdma::Device::verbs)) != Errc::no_device) return;
    const std::string verbs = address_on(Transport::verbs, port);
    const Errc obstacle = std::getenv("YONDER_KEY_FILE") != nullptr ? Errc::unsupported : Errc::no_device;
    expect_mentions(expect_error(client.context.connect(verbs), obstacle).what(), "verbs");
    expect_error([&] { return client.context.listen(verbs); }, obstacle);
  });
}

Task<> expect_reachable(Context& context, Listener& listener, std::string address, bool ipv6) {
  SCOPED_TRACE(address + " to " + listener.address());
  auto [client, server] = co_await when_all(context.connect(address), listener.accept());
  co_await client.send("hello");
  const Message message = co_await server.receive();
  EXPECT_EQ(message.text(), "hello");
  EXPECT_EQ(client.peer_address().ipv6, ipv6);
  EXPECT_EQ(server.peer_address().ipv6, ipv6);
}

// In a network of its own, where "every interface" and a name's lookup reach nothing else.
TEST_P(SoftConnecting, WorksByIpv6ByNameAndOnEveryInterface) {
  alone([transport = GetParam().transport] {
    enter_private_network();
    Context context;
    const std::string scheme = std::string(to_string(transport)) + "://";
    Listener six = context.listen(scheme + "[::1]:7001");
    EXPECT_EQ(six.address(), scheme + "[::1]:7001");
    context.run(expect_reachable(context, six, six.address(), true));
    Listener four = context.listen(scheme + "127.0.0.1:7002");
    context.run(expect_reachable(context, four, scheme + "localhost:7002", false));
    Listener every = context.listen(scheme + ":7003");
    context.run(expect_reachable(context, every, scheme + "127.0.0.1:7003", false));
    context.run(expect_reachable(context, every, scheme + "[::1]:7003", true));
  });
}

TEST_P(TcpConnecting, NamesAnUnknownHostAndAMissingRoute) {
  alone([] {
    enter_private_network();
    Context context;
    const Error unknown = expect_error(context.connect("no-such-host.invalid:7471"), Errc::name_not_found);
    expect_mentions(unknown.what(), "no-such-host.invalid");
    expect_mentions(expect_error(context.connect("192.0.2.1:7471"), Errc::unreachable).what(), "192.0.2.1:7471");
  });
}

TEST_P(TcpConnecting, TellsAClosedPortAForeignServerAndAMuteOneApart) {
  alone([] {
    Context context;
    std::set<std::string> causes;
    const auto expect_cause = [&](const File& socket, std::chrono::milliseconds timeout, Errc code) {
      const std::string address = unpinned_address(port_of(socket));
      std::string text =
          expect_error(context.connect("iwarp://" + address, {.connect_timeout = timeout}), code).what();
      expect_mentions(text, address);
      std::erase_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
      causes.insert(text);
    };
    expect_cause(tcp_bound(), limit(10s), Errc::refused);
    expect_cause(tcp_listener(), 100ms, Errc::timed_out);
    const File foreign = tcp_listener();
    const std::jthread web_server([&foreign] {
      const File client = tcp_accept(foreign);
      send_all(client, bytes_of("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n"));
      sleep_until([&client] { return has_hung_up(client); });
    });
    expect_cause(foreign, limit(10s), Errc::protocol);
    EXPECT_EQ(causes.size(), 3U);
  });
}

TEST_P(TcpConnecting, ComesFromTheSourceAndTheReservedPortThatWereAskedFor) {
  alone([] {
    enter_private_network();
    Context context;
    const Listener listener = context.listen("iwarp://127.0.0.1:0");
    const auto source_with = [&](const ConnectionOptions& options) {
      return context.connect(listener.address(), options).wait().local_address();
    };
    EXPECT_EQ(source_with({.source = "127.0.0.9"}).host(), "127.0.0.9");
    EXPECT_EQ(source_with({.source = "127.0.0.9:7009"}).to_string(), "127.0.0.9:7009");
    const Connection first = context.connect(listener.address(), {.reserved_port = true}).wait();
    EXPECT_LT(first.local_address().port, 1024);
    EXPECT_LT(source_with({.reserved_port = true}).port, 1024);
    expect_mentions(ending_of([&] { return source_with({.source = "192.0.2.1"}); }).what(), "192.0.2.1");
  });
}

TEST_P(NetworkConnecting, NeedsAPrivilegeForAReservedPort) {
  play({role("server",
             [](End& server) {
               server.listen();
               server.serve_until("client ended");
             }),
        {"client", [] {
           become_nobody();
           Context context;
           const Result<Connection> result =
               context.connect(sleep_until("listening"), {.reserved_port = true}).result();
           // Containers often let anyone have these ports.
           if (result) {
             EXPECT_LT(result->local_address().port, 1024);
           } else {
             expect_mentions(result.error().what(), "CAP_NET_BIND_SERVICE");
           }
         }}});
}

}  // namespace
}  // namespace yonder::test
