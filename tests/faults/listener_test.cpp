// What a listener tells the clients that it cannot take, and what it says of those that it has taken.
#include <sys/prctl.h>
#include <sys/resource.h>

#include "support/parts.hpp"
#include "support/resources.hpp"
#include "support/sockets.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(FullListeners, Pair, on_soft_device());
YONDER_TEST_GROUP(ShmClients, Pair, on({Transport::shm}));

TEST_P(FullListeners, RefuseEachClientWithTheCauseEvenBehindASilentOne) {
  run_unconnected(
      [](End& server) {
        echo_for_everyone(server);
        const std::string socket = own_listening_address();
        set_limit(RLIMIT_NOFILE, open_descriptors() + 16);
        std::vector<File> hoard;
        for (int copy = dup(STDERR_FILENO); copy >= 0; copy = dup(STDERR_FILENO)) hoard.emplace_back(copy, "dup");
        server.tell("exhausted", socket);
        server.serve_until("refused");
        hoard.clear();
        server.tell("recovered");
      },
      [](End& client) {
        const File silent = connect_silently(client.serve_until("exhausted"));
        Results attempts;
        for (int i = 0; i < 20; ++i) attempts.start(client.context.connect(client.server_address()));
        client.serve_until(attempts);
        EXPECT_EQ(attempts.failures().size(), 20U);
        for (const Error& error : attempts.failures()) expect_mentions(error.what(), "ulimit -n");
        client.tell("refused");
        client.serve_until("recovered");
        client.peer = client.meet();
        expect_echoes(client, client.peer, 1);
      });
}

TEST_P(ShmClients, AreNamedByTheirProcessAsSafeText) {
  settings.server.manual_accept = true;
  const auto serve = [](End& server) {
    server.listen();
    ConnectRequest request = server.listener->next_request().wait();
    const std::string process = "process " + std::to_string(process_of("client"));
    const std::string name = process + R"( (a"b\x1b))";
    EXPECT_EQ(request.peer_name(), name);
    server.peer = server.context.accept(std::move(request)).wait();
    EXPECT_EQ(server.peer.peer_name(), name);
    expect_mentions(statistics_report(), R"("peer_name":")" + process + " (a");
    EXPECT_EQ(statistics_report().find("a\"b"), std::string::npos);
    expect_mentions(statistics_report(), server.peer.peer_address().to_string());
    server.serve_until("connected");
    kill_role("client");
    expect_mentions(expect_error(server.peer.receive(), Errc::peer_lost).what(), name);
  };
  const auto visit = [](End& client) {
    must(prctl(PR_SET_NAME, "a\"b\x1b"), "prctl");
    client.peer = client.meet();
    EXPECT_EQ(client.peer.peer_name(), client.peer.peer_address().to_string());
    client.tell("connected");
    client.serve_until("server ended");
  };
  play({role("server", serve), role("client", visit)});
}

}  // namespace
}  // namespace yonder::test
