// Grants and shares: what a key opens, to whom, and for how long.
#include "support/end.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Violations, Pair, with_every_pairing(on_every_transport()));
YONDER_TEST_GROUP(Grants, Pair, with_each_memory(on_every_transport()));
YONDER_TEST_GROUP(ReusedMemory, Pair, on_every_transport());

/// Checks that a read through `remote` is refused and shows nothing.
void expect_closed_to(End& client, const Remote& remote, Place place = Place::current()) {
  const Buffer copy = client.zeros(remote.size());
  expect_access_refused(client.transport, ending_of(client.peer.read(copy, remote)), place);
  EXPECT_TRUE(is_zero(copy.bytes()));
}

void expect_open_to(End& client, const Remote& remote, std::size_t seed) {
  const Buffer copy = client.zeros(remote.size());
  client.peer.read(copy, remote).wait();
  EXPECT_TRUE(has_pattern(copy.bytes(), seed));
}

struct Violation {
  const char* name;
  Access granted;
  std::int64_t shift;
  std::uint32_t key_change = 0;
};

/// Tries each violation on a connection of its own, against the middle one of three pages.
void guard_against(End& server, std::span<const Violation> violations) {
  const Buffer memory = server.pattern(3 * page, 1);
  for (const Violation& violation : violations) {
    SCOPED_TRACE(violation.name);
    server.offer(memory.slice(page, page), violation.granted);
    server.expect_broken();
    EXPECT_TRUE(has_pattern(memory.bytes(), 1));
    server.peer = server.meet();
  }
}

void commit(End& client, std::span<const Violation> violations, FunctionView<Error(const Remote&)> attempt) {
  for (const Violation& violation : violations) {
    SCOPED_TRACE(violation.name);
    const Remote granted = client.offered();
    const Error error = attempt({granted.address() + static_cast<std::uint64_t>(violation.shift), page,
                                 granted.key() ^ violation.key_change});
    expect_access_refused(client.transport, error);
    EXPECT_EQ(error.scope(), Scope::connection);
    expect_mentions(error.what(), client.peer.peer_address().to_string());
    expect_access_refused(client.transport, client.expect_broken());
    client.peer = client.meet();
  }
}

TEST_P(Violations, OfKeyOrRightEndTheConnectionAndChangeNothing) {
  static constexpr std::array violations{
      Violation{"a write with another key", all_rights, 0, 0x55}, Violation{"a write", Access::read, 0},
      Violation{"a read with another key", all_rights, 0, 0x5500'0000}, Violation{"a read", Access::write, 0}};
  run([](End& server) { guard_against(server, violations); },
      [](End& client) {
        const Buffer local = client.zeros(page);
        const std::span all(violations);
        commit(client, all.first(2), [&](const Remote& to) { return ending_of(client.peer.write(local, to)); });
        commit(client, all.last(2), [&](const Remote& from) { return ending_of(client.peer.read(local, from)); });
        EXPECT_TRUE(is_zero(local.bytes()));
      });
}

TEST_P(Violations, OfRangeEndTheConnectionAndChangeNothing) {
  if (!checks_grant_bounds(GetParam().transport)) return report_left_out("window bounds");
  static constexpr std::array violations{Violation{"before the start", all_rights, -1},
                                         Violation{"past the end", all_rights, page},
                                         Violation{"far away", all_rights, INT64_MIN}};
  run(
      [](End& server) {
        guard_against(server, violations);
        guard_against(server, violations);
      },
      [](End& client) {
        const Buffer local = client.zeros(1);
        commit(client, violations, [&](const Remote& to) { return ending_of(client.peer.write(local, to)); });
        commit(client, violations, [&](const Remote& from) { return ending_of(client.peer.read(local, from)); });
        EXPECT_TRUE(is_zero(local.bytes()));
      });
}

TEST_P(Grants, WithoutTheRightOrKeyRefuseAtomics) {
  static constexpr std::array violations{Violation{"no right", Access::read | Access::write, 0},
                                         Violation{"another key", all_rights, 0, 0x55}};
  run(
      [](End& server) {
        if (server.has_atomics()) guard_against(server, violations);
      },
      [](End& client) {
        if (!client.has_atomics()) return;
        commit(client, violations, [&](const Remote& word) { return ending_of(client.peer.fetch_add(word, 1)); });
      });
}

TEST_P(Grants, RefuseAnUnconfirmedWriteByFailingTheConnection) {
  static constexpr std::array violations{Violation{"no right", Access::read, 0}};
  run([](End& server) { guard_against(server, violations); },
      [](End& client) {
        const Remote remote = client.offered();
        expect_error(client.peer.write(client.zeros(8), remote, {.unconfirmed = true}),
                     {Errc::ok, Errc::remote_access});
        expect_access_refused(client.transport, client.expect_broken());
        client.peer = client.meet();
      });
}

TEST_P(Grants, EndWithARevokeOrWithTheirDestructionOnAnyThread) {
  run(
      [](End& server) {
        const Buffer memory = server.pattern(page, 1);
        for (const char* const way : {"revoked", "destroyed", "destroyed elsewhere"}) {
          Grant grant = std::move(server.offer(memory));
          const Remote remote = grant.remote();
          server.peer.receive().wait();
          if (way == std::string_view("revoked")) {
            grant.revoke().wait();
            expect_success(grant.revoke());
            EXPECT_TRUE(grant.remote() == remote);
          } else if (way == std::string_view("destroyed")) {
            grant = {};
          } else {
            std::jthread([&grant] { grant = {}; }).join();
          }
          server.provoke(bytes_of(way));
          server.expect_broken();
          server.peer = server.meet();
        }
      },
      [](End& client) {
        for (int way = 0; way < 3; ++way) {
          const Remote remote = client.offered();
          expect_open_to(client, remote, 1);
          client.peer.send("used").wait();
          SCOPED_TRACE(std::string(client.peer.receive().wait().text()));
          expect_closed_to(client, remote);
          client.peer = client.meet();
        }
      });
}

TEST_P(Grants, OfOneBufferHaveKeysOfTheirOwn) {
  const std::size_t count = scaled(600);
  run(
      [&](End& server) {
        const Buffer memory = server.pattern(page, 1);
        std::set<std::uint32_t> keys;
        for (std::size_t i = 0; i < count; ++i) {
          keys.insert(server.grants.emplace_back(server.peer.grant(memory, Access::read).wait()).remote().key());
        }
        EXPECT_EQ(keys.size(), count);
        for (std::size_t i = 1; i < count; ++i) server.grants[i].revoke().wait();
        server.peer.send(server.grants[0].remote().encode()).wait();
      },
      [](End& client) { expect_open_to(client, client.offered(), 1); });
}

TEST_P(Grants, DieWithTheirConnection) {
  run(
      [](End& server) {
        server.offer(server.pattern(page, 1));
        server.peer.closed().wait();
        server.tell("closed");
        server.peer = server.meet();
        server.expect_broken();
        expect_success(server.grants[0].revoke());
      },
      [](End& client) {
        const Remote remote = client.offered();
        expect_open_to(client, remote, 1);
        client.peer.close().wait();
        client.serve_until("closed");
        client.peer = client.meet();
        expect_closed_to(client, remote);
      });
}

TEST_P(Grants, AreClosedToOtherConnectionsWhereTheDeviceSaysSo) {
  run(
      [](End& server) {
        server.offer(server.pattern(page, 1));
        const Connection other = server.meet();
        server.expect_working();
      },
      [](End& client) {
        const Remote remote = client.offered();
        Connection first = std::exchange(client.peer, client.meet());
        if (client.peer.capabilities().private_grants) {
          expect_closed_to(client, remote);
        } else {
          EXPECT_EQ(client.transport, Transport::verbs);
          expect_open_to(client, remote, 1);
        }
        client.peer = std::move(first);
        expect_open_to(client, remote, 1);
        client.expect_working();
      });
}

TEST_P(Grants, ThatAreSharedServeEveryConnectionUntilRevoked) {
  run_unconnected(
      [](End& server) {
        Grant share = server.domain.share(server.pattern(page, 1), Access::read).wait();
        server.tell("shared", text_of(share.remote().encode()));
        for (int i = 0; i < 3; ++i) server.peer = server.meet();
        server.serve_until("used");
        share.revoke().wait();
        server.tell("revoked");
      },
      [](End& client) {
        const Remote remote = Remote::decode(bytes_of(client.serve_until("shared")));
        for (int i = 0; i < 3; ++i) {
          client.peer = client.meet();
          expect_open_to(client, remote, 1);
        }
        client.tell("used");
        client.serve_until("revoked");
        expect_closed_to(client, remote);
      });
}

TEST_P(Grants, ThatAreSharedByAnotherDomainAreClosed) {
  run(
      [](End& server) {
        const Domain other(server.settings.domain);
        const Buffer memory = other.allocate(page);
        fill_pattern(memory.bytes(), 1);
        const Grant share = other.share(memory, all_rights).wait();
        server.provoke(share.remote().encode());
        server.expect_broken();
      },
      [](End& client) { expect_closed_to(client, client.offered()); });
}

TEST_P(ReusedMemory, StaysOutOfThePoolWhileItIsGranted) {
  run(
      [](End& server) {
        const std::uint64_t before = server.domain.pool_statistics().bytes_in_use;
        Grant& grant = server.offer(server.pattern(mib, 1));
        EXPECT_GE(server.domain.pool_statistics().bytes_in_use, before + mib);
        server.zeros(mib);
        server.tell("reused");
        server.serve_until("client done");
        grant.revoke().wait();
        EXPECT_LT(server.domain.pool_statistics().bytes_in_use, before + mib);
      },
      [](End& client) {
        const Remote remote = client.offered();
        client.serve_until("reused");
        expect_open_to(client, remote, 1);
      });
}

// A key with 8 changing bits would come round again after 256 grants.
TEST_P(ReusedMemory, IsClosedToAGrantOfAnyAge) {
  const std::array<std::size_t, 4> ages{1, 255, 256, scaled(1000)};
  run(
      [&](End& server) {
        for (const std::size_t age : ages) {
          const Remote old = server.offer(server.pattern(page, 1)).remote();
          server.peer.receive().wait();
          Grant grant = std::move(server.grants.back());
          for (std::size_t i = 0; i < age; ++i) {
            grant.revoke().wait();
            grant = server.peer.grant(server.pattern(page, 2), all_rights).wait();
            ASSERT_EQ(grant.remote().address(), old.address()) << "the pool should hand out the same slice";
            ASSERT_NE(grant.remote().key(), old.key()) << "after " << i + 1 << " grants";
          }
          server.provoke(bytes_of("reused"));
          server.expect_broken();
          server.peer = server.meet();
        }
      },
      [&](End& client) {
        for (std::size_t i = 0; i < ages.size(); ++i) {
          const Remote old = client.offered();
          expect_open_to(client, old, 1);
          client.peer.send("used").wait();
          client.peer.receive().wait();
          expect_closed_to(client, old);
          client.peer = client.meet();
        }
      });
}

TEST_P(ReusedMemory, IsClosedToEveryEarlierShare) {
  const std::size_t count = scaled(full_size() ? 1000 : 300);
  run(
      [&](End& server) {
        for (std::size_t i = 0; i < count; ++i) {
          Grant share = server.domain.share(server.pattern(page, 1), all_rights).wait();
          server.peer.send(share.remote().encode()).wait();
          share.revoke().wait();
        }
        const Grant share = server.domain.share(server.pattern(page, 2), all_rights).wait();
        server.provoke(share.remote().encode());
        for (std::size_t i = 0; i < count; ++i) {
          server.peer = server.meet();
          server.expect_broken();
        }
      },
      [&](End& client) {
        std::vector<Remote> earlier(count);
        for (Remote& remote : earlier) remote = client.offered();
        expect_open_to(client, client.offered(), 2);
        for (const Remote& remote : earlier) {
          client.peer = client.meet();
          expect_closed_to(client, remote);
        }
      });
}

}  // namespace
}  // namespace yonder::test
