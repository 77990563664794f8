// Plain TCP with TCP_NODELAY. Calls go to an epoll server, and everything else to a thread that blocks.
#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <system_error>
#include <thread>

#include "programs.hpp"

namespace everyday {
namespace {

template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

sockaddr_in parse_address(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  sockaddr_in address{};
  address.sin_family = AF_INET;
  if (colon == std::string::npos || inet_pton(AF_INET, text.substr(0, colon).c_str(), &address.sin_addr) != 1)
    throw std::invalid_argument("not an IPv4 address and a port: " + text);
  address.sin_port = htons(static_cast<std::uint16_t>(std::stoi(text.substr(colon + 1))));
  return address;
}

int configured(const Plan& plan, int socket) {
  const int on = 1;
  checked(setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "setsockopt");
  if (plan.deadline) {
    const timeval limit{timeout.count(), 0};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      checked(setsockopt(socket, SOL_SOCKET, option, &limit, sizeof(limit)), "setsockopt");
  }
  return socket;
}

int accept_client(const Plan& plan, int listener) {
  return configured(plan, checked(accept(listener, nullptr, nullptr), "accept"));
}

void send_all(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = checked(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL), "send");
    bytes = bytes.subspan(static_cast<std::size_t>(sent));
  }
}

/// False at the end of the stream.
bool receive_all(int socket, std::span<std::byte> room) {
  while (!room.empty()) {
    const ssize_t got = checked(recv(socket, room.data(), room.size(), 0), "recv");
    if (got == 0) return false;
    room = room.subspan(static_cast<std::size_t>(got));
  }
  return true;
}

void receive_reply(int socket, std::span<std::byte> room) {
  if (!receive_all(socket, room)) throw std::runtime_error("the server closed the connection");
}

/// Moves the pieces at `offsets` by `readv` or `writev`.
void move_pieces(decltype(readv) move, int socket, const Plan& plan, const Memory& memory,
                 std::span<const std::uint64_t> offsets) {
  std::vector<iovec> pieces;
  pieces.reserve(offsets.size());
  for (const std::uint64_t offset : offsets) {
    if (offset > memory.bytes().size() - plan.size) throw std::runtime_error("a piece lies outside the memory");
    pieces.push_back({&memory.bytes()[offset], plan.size});
  }
  for (std::span<iovec> left = pieces; !left.empty();) {
    const int count = static_cast<int>(std::min<std::size_t>(left.size(), IOV_MAX));
    auto moved = static_cast<std::size_t>(checked(move(socket, left.data(), count), "readv or writev"));
    if (moved == 0) throw std::runtime_error("the peer closed the connection");
    for (; !left.empty() && moved >= left[0].iov_len; left = left.subspan(1)) moved -= left[0].iov_len;
    if (moved > 0) left[0] = {static_cast<std::byte*>(left[0].iov_base) + moved, left[0].iov_len - moved};
  }
}

void serve_calls(const Plan& plan, int listener) {
  struct Request {
    Memory memory;
    std::size_t received = 0;
  };
  std::map<int, Request> requests;
  const int epoll = checked(epoll_create1(0), "epoll_create1");
  const auto watch = [&](int socket) {
    epoll_event event{EPOLLIN, {.fd = socket}};
    checked(epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event), "epoll_ctl");
  };
  watch(listener);
  const int limit = plan.deadline ? static_cast<int>(std::chrono::milliseconds(timeout).count()) : -1;
  for (std::array<epoll_event, 64> events{};;) {
    const int count = checked(epoll_wait(epoll, events.data(), events.size(), limit), "epoll_wait");
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
      const int socket = event.data.fd;
      if (socket == listener) {
        const int client = accept_client(plan, listener);
        requests.emplace(client, Request{Memory(plan.size)});
        watch(client);
        continue;
      }
      Request& request = requests.at(socket);
      const std::span<std::byte> room = request.memory.bytes().subspan(request.received);
      const ssize_t got = recv(socket, room.data(), room.size(), 0);
      if (got <= 0) {
        requests.erase(socket);
        close(socket);
      } else if ((request.received += static_cast<std::size_t>(got)) == plan.size) {
        request.received = 0;
        send_all(socket, request.memory.bytes());
      }
    }
  }
}

void serve_stream(const Plan& plan, int socket) {
  const Memory message(plan.size);
  while (receive_all(socket, message.bytes())) {
    if (message.bytes()[0] == last_message) send_all(socket, message.bytes().first(1));
  }
}

/// A request is a list of offsets. One byte confirms a write.
void serve_memory(const Plan& plan, int socket, const Memory& memory) {
  std::vector<std::uint64_t> offsets = plan.offsets(true);
  while (receive_all(socket, std::as_writable_bytes(std::span(offsets)))) {
    move_pieces(plan.test == Test::read ? writev : readv, socket, plan, memory, offsets);
    if (plan.test == Test::write) send_all(socket, std::span(&last_message, 1));
  }
}

void run_calls(const Plan& plan, Meter& meter, int socket) {
  const Memory request(plan.size, std::byte{1});
  const Memory reply(plan.size);
  while (meter.next_phase()) {
    while (meter.next_operation()) {
      send_all(socket, request.bytes());
      receive_reply(socket, reply.bytes());
    }
  }
  reply.check_echo(request);
}

void run_stream(const Plan& plan, Meter& meter, int socket) {
  const Memory message(plan.size);
  const Memory last(plan.size, last_message);
  while (meter.next_phase()) {
    for (bool more = meter.next_operation(); more;) {
      more = meter.next_operation();
      send_all(socket, (more ? message : last).bytes());
    }
    receive_reply(socket, last.bytes().first(1));
  }
}

void run_transfers(const Plan& plan, Meter& meter, int socket) {
  const Memory memory(plan, false);
  const std::vector<std::uint64_t> here = plan.offsets(false);
  const std::vector<std::uint64_t> there = plan.offsets(true);
  std::array<std::byte, 1> confirmation{};
  while (meter.next_phase()) {
    while (meter.next_operation()) {
      send_all(socket, std::as_bytes(std::span(there)));
      move_pieces(plan.test == Test::read ? readv : writev, socket, plan, memory, here);
      if (plan.test == Test::write) receive_reply(socket, confirmation);
    }
  }
  if (plan.test == Test::read) memory.check_read(plan);
}

}  // namespace

void serve_with_sockets(const Plan& plan) {
  const int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  sockaddr_in address = parse_address(plan.address);
  socklen_t length = sizeof(address);
  checked(bind(listener, reinterpret_cast<sockaddr*>(&address), length), "bind");
  checked(listen(listener, SOMAXCONN), "listen");
  checked(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &length), "getsockname");
  const Memory memory(plan, true);
  announce(plan.address.substr(0, plan.address.rfind(':') + 1) + std::to_string(ntohs(address.sin_port)));
  if (plan.test == Test::call) return serve_calls(plan, listener);
  for (;;) {
    std::thread([&, client = accept_client(plan, listener)] {
      plan.test == Test::send ? serve_stream(plan, client) : serve_memory(plan, client, memory);
      close(client);
    }).detach();
  }
}

void run_with_sockets(const Plan& plan, Meter& meter) {
  const int server = configured(plan, checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
  const sockaddr_in address = parse_address(plan.address);
  checked(connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), "connect");
  if (plan.test == Test::call) return run_calls(plan, meter, server);
  if (plan.test == Test::send) return run_stream(plan, meter, server);
  run_transfers(plan, meter, server);
}

}  // namespace everyday
