// The time for each datagram that a process on another core has received: on soft queue pairs, and on bare UDP
// sockets. The receiver counts in shared memory, and the sender stays within a window of that, so none is lost.
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <vector>

#include "arguments.hpp"
#include "base/descriptor.hpp"
#include "cli/bench/meter.hpp"
#include "cli/json.hpp"
#include "cli/status.hpp"
#include "yonder/rdma.hpp"

namespace yonder::bench {
namespace {

using cli::checked;
using cli::ServerProcess;
using cli::bench::Figures;
using cli::bench::Meter;

enum class Test : std::uint8_t {
  lists,      ///< Queue pairs, with a list of requests in each post.
  posts,      ///< Queue pairs, with one in each.
  coalesced,  ///< The same, on an engine that coalesces.
  calls,      ///< Sockets, with send and recv.
  batches,    ///< Sockets, with sendmmsg and recvmmsg.
  segments,   ///< The same, but the kernel cuts one long send into datagrams.
};
constexpr std::array<std::string_view, 6> test_names{"lists", "posts", "coalesced", "calls", "batches", "segments"};

constexpr std::uint32_t batch = 32;
constexpr std::uint32_t window = 4 * batch;

/// How many datagrams the receiver has had. It is shared with the forked receiver, and lasts as long as the
/// program.
std::atomic<std::uint64_t>& make_count() {
  void* page = mmap(nullptr, sizeof(std::uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) cli::throw_errno("cannot map memory");
  return *new (page) std::atomic<std::uint64_t>(0);
}

template <class SendBatch>
Figures drive(const Arguments& arguments, const std::atomic<std::uint64_t>& received, SendBatch send_batch) {
  std::uint64_t sent = 0;
  const auto await = [&](std::uint64_t most_in_flight) {
    if (sent - received <= most_in_flight) return;
    for (const auto start = std::chrono::steady_clock::now(); sent - received > most_in_flight;) {
      if (std::chrono::steady_clock::now() - start < std::chrono::seconds(10)) continue;
      throw std::runtime_error("datagrams were lost; raise net.core.rmem_max");
    }
  };
  return Meter::measure({arguments.duration, batch, window / batch}, [&](Meter& meter) {
    for (; meter.step(); sent += batch) {
      await(window - batch);
      send_batch();
    }
    await(0);
  });
}

struct Station {
  static rdma::Path loopback() {
    for (const rdma::PortAttributes& port : rdma::Device::soft().ports()) {
      for (const rdma::GidEntry& gid : port.gids) {
        if (gid.address.host() == "127.0.0.1") return {.gid_index = gid.index};
      }
    }
    throw std::runtime_error("loopback is down");
  }

  rdma::EngineOptions options{};
  rdma::Engine engine{options};
  rdma::ProtectionDomain domain{rdma::Device::soft()};
  rdma::CompletionQueue completions{engine, rdma::Device::soft(), 1024};
  rdma::QueuePair pair{
      domain, completions, completions, 0, {.type = rdma::QueuePairType::datagram, .path = loopback()}};
};

void require_posted(rdma::Posted posted) {
  if (posted.error != Errc::ok) throw std::system_error(posted.error, "cannot post");
}

void receive_on_queue_pair(std::uint32_t size, std::atomic<std::uint64_t>& received,
                           const ServerProcess::Ready& ready) {
  Station station;
  station.pair.start();
  const std::uint32_t room = rdma::routing_header_size + size;
  const rdma::MemoryRegion memory(station.domain, std::size_t{window} * room, Access::local_write);
  const auto post = [&](std::uint64_t id) {
    require_posted(
        station.pair.post_receive(std::array{rdma::ReceiveRequest{id, std::array{memory.piece(id * room, room)}}}));
  };
  for (std::uint64_t id = 0; id < window; ++id) post(id);
  ready(station.pair.endpoint().to_string());
  for (std::array<rdma::Completion, batch> done{};;) {
    const std::size_t count = station.completions.poll(done);
    for (const rdma::Completion& completion : std::span(done).first(count)) {
      if (completion.status != Errc::ok || completion.length != room) throw std::runtime_error("a receive failed");
      post(completion.id);
    }
    if (count > 0) received += count;
  }
}

Figures on_queue_pairs(const Arguments& arguments, std::atomic<std::uint64_t>& received) {
  const auto size = static_cast<std::uint32_t>(arguments.size);
  const ServerProcess server(arguments.cpus.server, [&](const ServerProcess::Ready& ready) {
    receive_on_queue_pair(size, received, ready);
  });
  Station station{{.coalesce = static_cast<Test>(arguments.test) == Test::coalesced}};
  station.pair.start();
  const rdma::Endpoint peer = rdma::Endpoint::parse(server.address());
  const rdma::AddressHandle address(station.domain, peer);
  const rdma::Destination destination = address.destination(peer.number, 0);
  const rdma::MemoryRegion memory(station.domain, size, Access::none);
  const std::array pieces{memory.piece(0, size)};
  std::vector list(batch, rdma::SendRequest{.signalled = false, .local = pieces, .destination = &destination});
  list.back().signalled = true;
  const std::size_t per_post = static_cast<Test>(arguments.test) == Test::lists ? batch : 1;
  return drive(arguments, received, [&] {
    for (std::size_t i = 0; i < batch; i += per_post)
      require_posted(station.pair.post_send(std::span(list).subspan(i, per_post)));
    for (rdma::Completion done{}; station.completions.poll({&done, 1}) == 0;) {
    }
  });
}

/// A socket, and the memory of one batch.
struct Bare {
  explicit Bare(std::size_t size) : bytes(batch * size) {
    for (std::size_t i = 0; i < batch; ++i) {
      parts[i] = {&bytes[i * size], size};
      messages[i].msg_hdr = {nullptr, 0, &parts[i], 1, nullptr, 0, 0};
    }
  }
  void set(int level, int name, int value) const {
    checked(setsockopt(socket.get(), level, name, &value, sizeof(value)), "cannot set a socket option");
  }
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&loopback); }

  Descriptor socket{::socket(AF_INET, SOCK_DGRAM, 0), "cannot open a socket"};
  sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  std::vector<std::byte> bytes;
  std::array<iovec, batch> parts{};
  std::array<mmsghdr, batch> messages{};
};

void receive_on_socket(const Arguments& arguments, std::atomic<std::uint64_t>& received,
                       const ServerProcess::Ready& ready) {
  Bare bare(arguments.size);
  const int socket = bare.socket.get();
  bare.set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
  socklen_t length = sizeof(bare.loopback);
  checked(bind(socket, bare.address(), length), "cannot bind");
  checked(getsockname(socket, bare.address(), &length), "cannot learn the port");
  ready(std::to_string(ntohs(bare.loopback.sin_port)));
  for (;;) {
    const int count = static_cast<Test>(arguments.test) != Test::calls
                          ? recvmmsg(socket, bare.messages.data(), batch, MSG_DONTWAIT, nullptr)
                          : static_cast<int>(recv(socket, bare.bytes.data(), arguments.size, MSG_DONTWAIT) >= 0);
    if (count > 0) received += static_cast<std::uint64_t>(count);
  }
}

Figures on_sockets(const Arguments& arguments, std::atomic<std::uint64_t>& received) {
  const ServerProcess server(arguments.cpus.server, [&](const ServerProcess::Ready& ready) {
    receive_on_socket(arguments, received, ready);
  });
  const auto test = static_cast<Test>(arguments.test);
  Bare bare(arguments.size);
  const int socket = bare.socket.get();
  bare.loopback.sin_port = htons(static_cast<std::uint16_t>(std::stoi(server.address())));
  checked(connect(socket, bare.address(), sizeof(bare.loopback)), "cannot connect");
  if (test == Test::segments) bare.set(SOL_UDP, UDP_SEGMENT, static_cast<int>(arguments.size));
  // As many as fit in a UDP message, and divide the batch.
  const std::size_t per_call =
      test == Test::calls ? 1 : std::min<std::size_t>(batch, std::bit_floor(65'507 / arguments.size));
  return drive(arguments, received, [&] {
    if (test == Test::batches) {
      checked(sendmmsg(socket, bare.messages.data(), batch, 0), "cannot send");
      return;
    }
    for (std::size_t i = 0; i < batch; i += per_call) {
      checked(send(socket, bare.bytes.data(), per_call * arguments.size, 0), "cannot send");
    }
  });
}

int run(const Arguments& arguments) {
  const std::uint32_t mtu = rdma::Device::soft().ports().front().mtu;
  if (arguments.size == 0 || arguments.size > mtu) throw cli::UsageError("--size is 1 to " + std::to_string(mtu));
  cli::pin_to(arguments.cpus.client);
  const auto measure = static_cast<Test>(arguments.test) < Test::calls ? on_queue_pairs : on_sockets;
  const Figures figures = measure(arguments, make_count());
  cli::print_json({{"test", test_names[arguments.test]}, {"size", arguments.size}, {"mean_us", figures.mean_us}});
  return cli::exit_done;
}

}  // namespace
}  // namespace yonder::bench

int main(int count, char** words) {
  using namespace yonder;
  return cli::run_program("yonder-datagrams",
                          [&] { return bench::run(bench::parse_arguments(count, words, bench::test_names)); });
}
