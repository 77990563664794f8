// What the machine can do with no library in the way, timed by the meter of `yonder bench`.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>

#include "arguments.hpp"
#include "bare_socket.hpp"
#include "cli/bench/meter.hpp"
#include "cli/bench/pattern.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"

namespace yonder::bench {
namespace {

using cli::ServerProcess;
using cli::bench::Figures;
using cli::bench::Meter;

enum class Test : std::uint8_t {
  cache_line,       ///< Half a round trip of a word between two cores.
  copy,             ///< One core's memcpy, from one buffer to one other.
  socket,           ///< Half a round trip on a polled TCP connection.
  round_trip,       ///< The whole of it.
  stream,           ///< One message of a polled TCP stream, until the last has been read.
  blocking_stream,  ///< The same with blocking calls, which is faster on some machines.
  tls_stream,       ///< Those two inside TLS.
  blocking_tls_stream,
};
constexpr std::array<std::string_view, 8> test_names{
    "cache-line", "memcpy",          "socket",     "round-trip",
    "stream",     "blocking-stream", "tls-stream", "blocking-tls-stream"};

/// Zeroed memory, with every page present, that a forked process shares.
class SharedPages {
 public:
  SharedPages(std::size_t size, std::size_t offset) : length_(offset + size) {
    start_ = mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (start_ == MAP_FAILED) cli::throw_errno("cannot map memory");
    bytes = {static_cast<std::byte*>(start_) + offset, size};
  }
  SharedPages(const SharedPages&) = delete;
  SharedPages& operator=(const SharedPages&) = delete;
  ~SharedPages() { munmap(start_, length_); }

  std::span<std::byte> bytes;

 private:
  std::size_t length_;
  void* start_;
};

Figures cache_line(const Arguments& arguments) {
  if (arguments.cpus.client == arguments.cpus.server) throw cli::UsageError("cache-line needs two cores");
  const SharedPages there(8, 0);
  const SharedPages back(8, 0);
  const std::atomic_ref ping(*reinterpret_cast<std::uint64_t*>(there.bytes.data()));
  const std::atomic_ref pong(*reinterpret_cast<std::uint64_t*>(back.bytes.data()));
  const auto await = [](std::atomic_ref<std::uint64_t> word, std::uint64_t value) {
    while (word.load(std::memory_order_acquire) != value) {
    }
  };
  const ServerProcess server(arguments.cpus.server, [&](const ServerProcess::Ready& ready) {
    ready("shared memory");
    for (std::uint64_t round = 1;; ++round) {
      await(ping, round);
      pong.store(round, std::memory_order_release);
    }
  });
  std::uint64_t round = 0;
  return Meter::measure({arguments.duration, 2}, [&](Meter& meter) {
    while (meter.step()) {
      ping.store(++round, std::memory_order_release);
      await(pong, round);
    }
  });
}

Figures copy(const Arguments& arguments) {
  const SharedPages source(arguments.size, arguments.offset);
  const SharedPages target(arguments.size, arguments.offset);
  cli::bench::fill_pattern(source.bytes, 0);
  return Meter::measure({arguments.duration}, [&](Meter& meter) {
    while (meter.step()) {
      std::memcpy(target.bytes.data(), source.bytes.data(), arguments.size);
      asm volatile("" ::: "memory");  // Or the compiler may keep only the last copy.
    }
  });
}

bool is_stream(const Arguments& arguments) { return static_cast<Test>(arguments.test) >= Test::stream; }
bool uses_tls(const Arguments& arguments) { return static_cast<Test>(arguments.test) >= Test::tls_stream; }

Waiting waiting(const Arguments& arguments) {
  const auto test = static_cast<Test>(arguments.test);
  return test == Test::blocking_stream || test == Test::blocking_tls_stream ? Waiting::blocking : Waiting::polled;
}

/// In place of a message, this one byte asks the server to say that it has read everything. Messages are zeros.
constexpr std::array end_of_stream{std::byte{1}};

void serve_socket(const Arguments& arguments, const Address& address, const ServerProcess::Ready& ready) {
  const SharedPages source(arguments.size, arguments.offset);
  const SharedPages target(arguments.size, arguments.offset);
  BareSocket socket = BareSocket::accept(address, waiting(arguments), ready);
  if (uses_tls(arguments)) socket.start_tls(true);
  while (const std::size_t got = socket.receive_some(target.bytes)) {
    if (target.bytes[0] == end_of_stream[0]) {
      socket.send_all(end_of_stream);
      continue;
    }
    socket.receive_all(target.bytes.subspan(got));
    if (!is_stream(arguments)) socket.send_all(source.bytes);
  }
}

Figures drive_socket(const Arguments& arguments, const Address& address) {
  const SharedPages source(arguments.size, arguments.offset);
  const SharedPages target(arguments.size, arguments.offset);
  BareSocket socket = BareSocket::connect(address, waiting(arguments));
  if (uses_tls(arguments)) socket.start_tls(false);
  const bool stream = is_stream(arguments);
  const std::uint32_t per_step = static_cast<Test>(arguments.test) == Test::socket ? 2 : 1;
  return Meter::measure({arguments.duration, per_step}, [&](Meter& meter) {
    while (meter.step()) {
      socket.send_all(source.bytes);
      if (!stream) socket.receive_all(target.bytes);
    }
    if (!stream) return;
    socket.send_all(end_of_stream);
    socket.receive_all(target.bytes.first(1));
  });
}

Figures measure(const Arguments& arguments) {
  cli::pin_to(arguments.cpus.client);
  if (static_cast<Test>(arguments.test) == Test::cache_line) return cache_line(arguments);
  if (static_cast<Test>(arguments.test) == Test::copy) return copy(arguments);
  if (arguments.connect) return drive_socket(arguments, *arguments.connect);
  const ServerProcess server(arguments.cpus.server, [&](const ServerProcess::Ready& ready) {
    serve_socket(arguments, {{}, "127.0.0.1", 0}, ready);
  });
  return drive_socket(arguments, Address::parse(server.address()));
}

int run(const Arguments& arguments) {
  if (arguments.listen) {
    cli::pin_to(arguments.cpus.server);
    serve_socket(arguments, *arguments.listen, cli::announce_listening);
    return cli::exit_done;
  }
  const Figures figures = measure(arguments);
  cli::print_json({{"test", test_names[arguments.test]},
                   {"size", arguments.size},
                   {"mean_us", figures.mean_us},
                   {"p50_us", figures.p50_us},
                   {"p99_us", figures.p99_us},
                   {"mb_per_s", figures.mb_per_s(arguments.size)}});
  return cli::exit_done;
}

}  // namespace
}  // namespace yonder::bench

int main(int count, char** words) {
  using namespace yonder;
  return cli::run_program("yonder-limits",
                          [&] { return bench::run(bench::parse_arguments(count, words, bench::test_names)); });
}
