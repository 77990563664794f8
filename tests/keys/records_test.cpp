// iwarp inside TLS: what the link shows, and what comes of a link that changes it.
#include <poll.h>
#include <sys/socket.h>

#include "keys/keys.hpp"
#include "soft/iwarp/tls_stream.hpp"
#include "unit/seeded.hpp"

namespace yonder::test {
namespace {

YONDER_TEST_GROUP(Records, KeyedPair, on({Transport::iwarp}));

using soft::iwarp::TlsStream;
using soft::tls::Session;

enum class Mishap : std::uint8_t { none, flip, drop, repeat, cut };

/// Carries one connection to a server whenever it is asked to, and keeps a copy.
class RecordRelay {
 public:
  explicit RecordRelay(std::string_view server) : server_(tcp_connect(port_in(server))) {}

  /// Starts the connection, and carries its handshake.
  void connect(End& client) {
    client.context.connect(address_on(Transport::iwarp, port_of(listener_)), client.settings.client)
        .then([&](Result<Connection> peer) { client.peer = std::move(peer.value()); });
    pollfd waiting{listener_.get(), POLLIN, 0};
    client.serve_until([&] { return poll(&waiting, 1, 0) > 0; });
    client_ = tcp_accept(listener_);
    carry_until(client, [&] { return static_cast<bool>(client.peer); });
  }

  void carry_until(End& client, Condition condition) {
    client.serve_until([&] {
      carry(server_, client_, to_client, false);
      carry(client_, server_, to_server, true);
      return condition();
    });
  }

  struct Copy {
    std::string bytes;
    std::size_t passed = 0;
  };
  Copy to_server;
  Copy to_client;
  bool whole_records = true;
  /// For the client's next record of `least_victim` bytes or more.
  Mishap mishap = Mishap::none;
  static constexpr std::size_t least_victim = 1000;

 private:
  void carry(const File& from, const File& to, Copy& copy, bool mistreats) {
    std::array<char, 64 * kib> chunk{};
    const ssize_t got = recv(from.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got > 0) copy.bytes.append(chunk.data(), static_cast<std::size_t>(got));
    while (std::optional<std::string> record = next_record(copy)) {
      const Mishap now = mistreats && record->size() >= least_victim ? std::exchange(mishap, {}) : Mishap::none;
      if (now == Mishap::flip) (*record)[record->size() / 2] ^= 1;
      if (now == Mishap::cut) shutdown(to.get(), SHUT_WR);
      if (now != Mishap::drop) send_all(to, bytes_of(*record));
      if (now == Mishap::repeat) send_all(to, bytes_of(*record));
    }
    if (got == 0 || (got < 0 && errno != EAGAIN)) shutdown(to.get(), SHUT_WR);
  }

  [[nodiscard]] std::optional<std::string> next_record(Copy& copy) const {
    const std::string_view rest = std::string_view(copy.bytes).substr(copy.passed);
    std::size_t size = rest.size();
    // RFC 8446, 5.1: the header has five bytes, and ends with the length.
    if (whole_records && size < 5) return {};
    if (whole_records) size = 5U + static_cast<std::uint8_t>(rest[3]) * 256U + static_cast<std::uint8_t>(rest[4]);
    if (size == 0 || size > rest.size()) return {};
    copy.passed += size;
    return std::string(rest.substr(0, size));
  }

  File listener_ = tcp_listener();
  File server_;
  File client_;
};

/// Has the relay carry an operation to its end.
template <class T>
Result<T> carried(End& client, RecordRelay& relay, Operation<T> operation) {
  std::optional<Result<T>> result;
  operation.then([&](Result<T> ending) { result.emplace(std::move(ending)); });
  relay.carry_until(client, [&] { return result.has_value(); });
  return std::move(*result);
}

TEST_P(Records, ShowNoneOfWhatAnOpenLinkShows) {
  for (const bool keyed : {false, true}) {
    settings.both({.private_data = bytes_of("private data"), .key_file = keyed ? key.path : std::string_view()});
    run_unconnected(
        [](End& server) {
          server.peer = server.meet();
          server.offer(server.pattern(40 * kib, 1));
        },
        [keyed](End& client) {
          RecordRelay relay(client.server_address());
          relay.whole_records = keyed;
          relay.connect(client);
          const Message offer = carried(client, relay, client.peer.receive()).value();
          const Buffer read = client.zeros(40 * kib);
          const Buffer written = client.pattern(40 * kib, 2);
          expect_success(carried(client, relay, client.peer.read(read, Remote::decode(offer))));
          expect_success(carried(client, relay, client.peer.send("a message")));
          expect_success(carried(client, relay, client.peer.write(written, Remote::decode(offer))));
          EXPECT_TRUE(has_pattern(read.bytes(), 1));

          const std::string capture = relay.to_server.bytes + relay.to_client.bytes;
          EXPECT_GT(capture.size(), 80 * kib);
          for (const std::string_view part :
               {text_of(read.bytes().first(8)), text_of(written.bytes().last(8)), offer.text(),
                std::string_view("a message"), std::string_view("private data"), std::string_view("MPA ID")}) {
            EXPECT_EQ(capture.find(part) == std::string::npos, keyed);
          }
        });
  }
}

// Plain mode has no traffic of its own, and no sequence number in a Write: only TLS can notice.
TEST_P(Records, ThatAreFlippedDroppedRepeatedOrCutOffEndTheConnectionAndAreNotPlaced) {
  settings.both({.mode = Mode::plain, .key_file = key.path});
  for (const Mishap mishap : {Mishap::flip, Mishap::drop, Mishap::repeat, Mishap::cut}) {
    SCOPED_TRACE(static_cast<int>(mishap));
    run_unconnected(
        [mishap](End& server) {
          server.peer = server.meet();
          const Buffer memory = server.zeros(2 * page);
          server.offer(memory);
          const Error ending = server.expect_broken();
          expect_error(ending, mishap == Mishap::cut ? Errc::peer_lost : Errc::protocol);
          if (mishap != Mishap::cut) expect_mentions(ending.what(), "TLS record");
          const Bytes first = memory.bytes().first(page);
          EXPECT_TRUE(mishap == Mishap::repeat ? has_pattern(first, 1) : is_zero(first));
          EXPECT_TRUE(is_zero(memory.bytes().last(page)));
        },
        [mishap](End& client) {
          RecordRelay relay(client.server_address());
          relay.connect(client);
          const Remote remote = Remote::decode(carried(client, relay, client.peer.receive()).value());
          const Buffer bytes = client.pattern(page, 1);
          relay.mishap = mishap;
          Results first;
          first.start(client.peer.write(bytes, remote));
          relay.carry_until(client, [&] { return relay.mishap == Mishap::none; });
          EXPECT_FALSE(carried(client, relay, client.peer.write(bytes, remote.slice(page, page))));
          relay.carry_until(client, [&] { return first.all_ended(); });
        });
  }
}

TEST_P(Records, OfAHandshakeCannotBeReplayed) {
  run_unconnected(
      [](End& server) {
        server.peer = server.meet();
        server.serve_until("replayed");
        expect_error(server.listener->accept().within(1ms), Errc::timed_out);
      },
      [](End& client) {
        RecordRelay relay(client.server_address());
        relay.connect(client);
        const File again = tcp_connect(port_in(client.server_address()));
        send_all(again, bytes_of(relay.to_server.bytes));
        client.serve_until([&] { return has_hung_up(again); });
        client.tell("replayed");

        // Nor can the listener's half.
        const File mock = tcp_listener();
        Results attempt;
        attempt.start(client.context.connect(address_on(Transport::iwarp, port_of(mock)), client.settings.client));
        pollfd waiting{mock.get(), POLLIN, 0};
        client.serve_until([&] { return poll(&waiting, 1, 0) > 0; });
        const File taken = tcp_accept(mock);
        send_all(taken, bytes_of(relay.to_client.bytes));
        client.serve_until(attempt);
        expect_mentions(expect_error(attempt[0], Errc::protocol).what(), "TLS handshake failed");
      });
}

/// One direction of a link in memory, which takes and gives any number of bytes at a time.
class Trickle final : public soft::iwarp::Stream {
 public:
  Trickle(std::string& in, std::string& out, Seeded& random) : in_(in), out_(out), random_(random) {}

  ssize_t read(std::span<std::byte> /*first*/, std::span<std::byte> room) noexcept override {
    const std::size_t size = in_.copy(reinterpret_cast<char*>(room.data()), room.size());
    in_.erase(0, size);
    return result(size);
  }
  ssize_t write(std::span<iovec> parts, Flush /*flush*/) noexcept override {
    const std::size_t size =
        congested ? std::min<std::size_t>(parts[0].iov_len, random_.below(50'000)) : parts[0].iov_len;
    out_.append(static_cast<const char*>(parts[0].iov_base), size);
    return result(size);
  }
  [[nodiscard]] const Descriptor& descriptor() const noexcept override { return none_; }
  void flush() noexcept override {}
  void end_output() noexcept override {}
  [[nodiscard]] std::size_t segment_size() const noexcept override { return 0; }
  [[nodiscard]] device::Traffic traffic() const noexcept override { return {}; }
  void restart_traffic() noexcept override {}
  [[nodiscard]] Error explain(int /*error*/) const noexcept override { return {Errc::system, "in memory"}; }

  bool congested = false;

 private:
  static ssize_t result(std::size_t size) noexcept {
    errno = EAGAIN;
    return size > 0 ? static_cast<ssize_t>(size) : -1;
  }

  std::string& in_;
  std::string& out_;
  Seeded& random_;
  Descriptor none_;
};

TEST(TlsStreams, DeliverExactlyWhatTheirWritesHaveCounted) {
  alone([] {
    Seeded random(5);
    std::string forth;
    std::string back;
    const auto keys = std::make_shared<PresharedKeys>(first_key);
    std::unique_ptr<soft::iwarp::Stream> near = std::make_unique<Trickle>(back, forth, random);
    std::unique_ptr<soft::iwarp::Stream> far = std::make_unique<Trickle>(forth, back, random);
    auto& link = static_cast<Trickle&>(*near);
    TlsStream writer(near, soft::tls::Role::client, keys);
    TlsStream reader(far, soft::tls::Role::server, keys);
    while (!writer.handshake()) reader.handshake();
    ASSERT_TRUE(reader.handshake());
    link.congested = true;

    std::vector<std::byte> source(2 * mib);
    std::vector<std::byte> sink(source.size() + 1);
    fill_pattern(source, 3);
    for (std::size_t sent = 0, offered = 0, received = 0; sent < source.size();) {
      std::vector<iovec> parts;
      if (sent == offered) offered = std::min(source.size(), sent + 1 + random.below(1U << random.below(20)));
      for (std::size_t at = sent; at < offered; at += parts.back().iov_len)
        parts.push_back({&source[at], std::min<std::size_t>(offered - at, random.below(1U << random.below(17)))});
      sent += static_cast<std::size_t>(std::max<ssize_t>(writer.write(parts, TlsStream::Flush::now), 0));
      for (bool full = true; full;) {
        const auto room = std::span(sink).subspan(
            received, std::min<std::size_t>(sink.size() - received, 1 + random.below(40'000)));
        const std::size_t split = random.below(room.size());
        const ssize_t size = reader.read(room.first(split), room.subspan(split));
        received += static_cast<std::size_t>(std::max<ssize_t>(size, 0));
        full = size == std::ssize(room);
      }
      ASSERT_FALSE(reader.holds_input());
      ASSERT_EQ(received, sent);
    }
    EXPECT_TRUE(has_pattern(std::span(sink).first(source.size()), 3));
  });
}

TEST(TlsSessions, ChangeTheirTrafficKeyBeforeItWearsOut) {
  alone([] {
    const auto keys = std::make_shared<PresharedKeys>(first_key);
    Session client(soft::tls::Role::client, keys, "yonder", 4);
    Session server(soft::tls::Role::server, keys, "yonder");
    std::vector<std::byte> flight;
    const auto exchange = [&](const auto& step) {
      std::vector<std::byte> room(Session::room_for_record);
      soft::tls::Ciphertext wire{flight, room};
      step(wire);
      room.resize(room.size() - wire.room.size());
      flight = room;
    };
    for (Session* const end : {&client, &server, &client, &server})
      exchange([&](auto& wire) { end->handshake(wire); });

    std::vector<std::byte> full(Session::largest_record);
    std::map<std::size_t, int> sizes;
    for (std::size_t i = 0; i < 12; ++i) {
      fill_pattern(full, i);
      exchange([&](auto& wire) { EXPECT_TRUE(client.encrypt(full, wire)); });
      ++sizes[flight.size()];
      fill_with(full, 0);
      exchange([&](auto& wire) { EXPECT_EQ(server.decrypt(full, wire), full.size()); });
      EXPECT_TRUE(has_pattern(full, i));
    }
    // A KeyUpdate goes in front of every fourth record.
    EXPECT_EQ(sizes.begin()->second, 9);
    EXPECT_EQ(sizes.rbegin()->second, 3);
  });
}

}  // namespace
}  // namespace yonder::test
