// Coroutines on a Context.
#include <yonder/yonder.hpp>

#include "programs.hpp"

namespace everyday {
namespace {

using yonder::Buffer;
using yonder::Connection;
using yonder::Context;
using yonder::Task;

constexpr std::chrono::microseconds pause_between_calls{200};

Task<> serve_messages(Context& context, const Plan& plan, Connection client) {
  const Memory memory(plan.size);
  const Buffer message = context.adopt(memory.bytes());
  while (co_await limited(plan, client.receive_into(message)).as_result()) {
    if (plan.test == Test::call) {
      co_await limited(plan, client.send(message));
    } else if (message.data()[0] == last_message) {
      co_await limited(plan, client.send("."));
    }
  }
}

/// Grants the memory, and then echoes small calls.
Task<> serve_memory(Connection client, Buffer memory) {
  const yonder::Grant grant = co_await client.grant(memory, yonder::Access::read | yonder::Access::write);
  co_await client.send(grant.remote().encode());
  while (const auto request = co_await client.receive().as_result()) co_await client.send(request->bytes());
}

Task<> serve(Context& context, const Plan& plan) {
  const Memory memory(plan, true);
  const Buffer adopted = context.adopt(memory.bytes());
  yonder::Listener listener = context.listen(plan.address);
  announce(listener.address());
  for (;;) {
    Connection client = co_await listener.accept();
    if (plan.test == Test::call || plan.test == Test::send) {
      context.spawn(serve_messages(context, plan, std::move(client)));
    } else {
      context.spawn(serve_memory(std::move(client), adopted));
    }
  }
}

Task<> run_calls(Context& context, const Plan& plan, Meter& meter, Connection& server) {
  const Memory request_memory(plan.size, std::byte{1});
  const Memory reply_memory(plan.size);
  const Buffer request = context.adopt(request_memory.bytes());
  const Buffer reply = context.adopt(reply_memory.bytes());
  while (meter.next_phase()) {
    while (meter.next_operation()) {
      co_await limited(plan, server.send(request));
      co_await limited(plan, server.receive_into(reply));
    }
  }
  reply_memory.check_echo(request_memory);
}

Task<> run_stream(Context& context, const Plan& plan, Meter& meter, Connection& server) {
  const Memory message_memory(plan.size);
  const Memory last_memory(plan.size, last_message);
  const Buffer message = context.adopt(message_memory.bytes());
  const Buffer last = context.adopt(last_memory.bytes());
  while (meter.next_phase()) {
    for (bool more = meter.next_operation(); more;) {
      more = meter.next_operation();
      const Buffer& next = more ? message : last;
      co_await limited(plan, server.send(next));
    }
    co_await limited(plan, server.receive());
  }
}

Task<> call_now_and_then(Context& context, const Plan& plan, Meter& meter, Connection server) {
  for (;;) {
    co_await context.sleep(pause_between_calls);
    const auto start = std::chrono::steady_clock::now();
    co_await limited(plan, server.send("sixteen bytes..."));
    co_await limited(plan, server.receive());
    meter.note_call(std::chrono::steady_clock::now() - start);
  }
}

Task<> run_transfers(Context& context, const Plan& plan, Meter& meter, Connection& server) {
  const Memory memory(plan, false);
  const Buffer local = context.adopt(memory.bytes());
  const yonder::Remote remote = yonder::Remote::decode(co_await server.receive());
  const std::vector<std::uint64_t> here = plan.offsets(false);
  const std::vector<std::uint64_t> there = plan.offsets(true);
  std::vector<yonder::Range> pages;
  for (std::size_t i = 0; i < here.size(); ++i)
    pages.push_back({local.slice(here[i], plan.size), remote.slice(there[i], plan.size)});
  const auto transfer = [&] {
    if (plan.test == Test::read) return plan.list ? server.read(pages) : server.read(local, remote);
    return plan.list ? server.write(pages) : server.write(local, remote);
  };
  if (plan.beside_calls) {
    Connection second = co_await context.connect(plan.address);
    co_await second.receive();
    context.spawn(call_now_and_then(context, plan, meter, std::move(second)));
  }
  while (meter.next_phase()) {
    while (meter.next_operation()) co_await limited(plan, transfer());
  }
  if (plan.test == Test::read) memory.check_read(plan);
}

}  // namespace

void serve_with_context(const Plan& plan) {
  Context context;
  context.run(serve(context, plan));
}

void run_with_context(const Plan& plan, Meter& meter) {
  Context context;
  Connection server = context.connect(plan.address).wait();
  const auto client = plan.test == Test::call ? run_calls : plan.test == Test::send ? run_stream : run_transfers;
  context.run(client(context, plan, meter, server));
}

}  // namespace everyday
