#include <unistd.h>

#include <cstring>
#include <memory>

#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/worker/bench.hpp"
#include "cli/worker/command.hpp"
#include "yonder/offload/target.hpp"

namespace yonder::cli::worker {
namespace {

/// This bounds the target's memory.
constexpr std::uint32_t most_bench_clients = 16;

Task<> host_client(Context& context, offload::Target& target, Connection peer) {
  constexpr Access rights = Access::read | Access::write | Access::atomic;
  const Buffer memory = context.allocate(bench_data_offset + bench_data_size);
  std::memset(memory.data(), 0, memory.size());
  const offload::Area area = co_await target.register_region(memory, rights);
  const offload::Ticket ticket = co_await target.create_queue();
  try {
    const Grant grant = co_await peer.grant(memory, rights);
    co_await peer.send(grant.remote().encode());
    co_await peer.send(area.encode());
    co_await peer.send(ticket.encode());
    co_await peer.closed();
  } catch (const Error& error) {
    print_note(error.what());
  }
  co_await target.destroy_queue(ticket);
  co_await target.deregister_region(area);
}

Task<> host_clients(Context& context, offload::Target& target, Listener& listener) {
  for (;;) {
    Connection peer = co_await listener.accept();
    context.spawn(host_client(context, target, std::move(peer)));
  }
}

}  // namespace

Address worker_beside(const Address& server, std::optional<Transport> transport, std::uint16_t port) {
  if (server.path.empty()) return {transport, server.host, port};
  return {Transport::shm, "", 0, server.path + ".w"};
}

void serve_bench(const Address& address, unsigned cpu, const ServerProcess::Ready& ready) {
  Options beside;
  beside.listen = worker_beside(address, {}, 0);
  const ServerProcess worker(cpu, [&](const ServerProcess::Ready& started) { serve(beside, started); });
  Address way = Address::parse(worker.address());
  // The worker is ended by SIGKILL, so it cannot remove its socket file.
  const std::unique_ptr<const char, int (*)(const char*)> socket_file(way.path.empty() ? nullptr : way.path.c_str(),
                                                                      unlink);
  if (way.path.empty() && way.resolve().front().is_wildcard()) way.host = "127.0.0.1";

  Context context(command_domain());
  const StopOnInterrupt stop(context);
  offload::Target target = finish(context, offload::Target::init(context, way.to_string(), 1));
  ListenOptions listening{.max_connections = most_bench_clients};
  listening.connection.private_data = std::as_bytes(std::span(bench_greeting));
  Listener listener = context.listen(address.to_string(), listening);
  ready(listener.address());
  context.spawn(host_clients(context, target, listener));
  finish(context, target.closed());
  throw std::runtime_error("the worker has ended");
}

}  // namespace yonder::cli::worker
