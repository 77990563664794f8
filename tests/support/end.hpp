// One process's end of a test of connections, and the fixture that runs two of them.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/play.hpp"
#include "support/steps.hpp"
#include "support/variants.hpp"
#include "yonder/yonder.hpp"

namespace yonder::test {

inline constexpr Access all_rights = Access::read | Access::write | Access::atomic;
/// A managed message of this size exceeds a receive, on every transport.
inline constexpr std::size_t large_message = 64 * kib;
/// Every large message is a rendezvous, which stays posted until a receive asks for it.
inline constexpr ConnectionOptions holding_nothing{.max_held_bytes = 0};

struct Settings {
  ListenOptions server{};
  ConnectionOptions client{};
  ContextOptions context{};
  DomainOptions domain{.grants = grant_method()};
  std::chrono::seconds patience{30};

  void both(const ConnectionOptions& options) { server.connection = client = options; }
};

class End {
  // First, so that it outlives whatever has adopted it.
  std::deque<Mapping> own_memory_;

 public:
  End(const Settings& settings, Transport transport, Memory memory);

  /// Listens, on a free port unless told where, and announces the address as the step "listening".
  void listen(std::string_view address = {});
  /// The listener's address, once it has been announced.
  std::string server_address();
  /// One more connection: the end that listens accepts, and any other connects.
  Connection meet();

  /// Zeroed memory, of this end's kind unless told otherwise.
  Buffer zeros(std::size_t size) { return zeros(size, memory); }
  Buffer zeros(std::size_t size, Memory kind);
  Buffer pattern(std::size_t size, std::size_t seed);
  /// Takes all that `max_pool_bytes` allows, in buffers of 1 MiB.
  std::vector<Buffer> fill_pool();

  /// Grants the buffer to the peer and sends it the descriptor, which it gets from `offered`.
  Grant& offer(const Buffer& buffer, Access access = all_rights);
  Remote offered();
  /// Sends a message on which the peer may break the connection, and so before the send is acknowledged.
  void provoke(Bytes message);

  /// Announces a step. Like the waits below it passes through the library, which orders this thread's use of
  /// granted memory with the standby thread's.
  void tell(std::string_view step, std::string_view note = {});
  /// These run the context meanwhile.
  std::string serve_until(std::string_view step);
  void serve_until(Condition condition);
  void serve_until(const Results& results);
  /// Stays out of the library meanwhile.
  void stay_away_until(std::string_view step);

  /// Whether the device has atomics. If not, the end that connected checks their refusal and reports the test as
  /// left out.
  bool has_atomics();
  /// Exchanges a message with a peer that calls this too.
  void expect_working(Place place = Place::current());
  /// Waits for the connection to end, and checks that it was not closed in an orderly way.
  Error expect_broken(Place place = Place::current());

  Settings settings;
  Transport transport;
  Memory memory;
  Domain domain;
  Context context;
  std::optional<Listener> listener;
  Connection peer;
  std::deque<Grant> grants;
};

class Pair : public testing::TestWithParam<Variant> {
 protected:
  using Part = FunctionView<void(End&)>;

  /// Plays a "server" and a "client" that are connected to each other. Each keeps serving until the other is done.
  void run(Part server, Part client);
  /// The same, but the server only listens and the client has not connected.
  void run_unconnected(Part server, Part client);
  /// For a play with other roles: this one gets an end that neither listens nor has connected.
  [[nodiscard]] Role role(const std::string& name, const std::function<void(End&)>& part) const;

  /// Parts that many tests share.
  static void just_serve(End& /*end*/) {}
  static void just_work(End& end) { end.expect_working(); }

  Settings settings;
};

}  // namespace yonder::test
