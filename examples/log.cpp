// Three writers append to one log through a worker. Each could as well be a process on another host.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <thread>
#include <yonder/offload.hpp>

namespace offload = yonder::offload;
using yonder::Access;

yonder::Task<> write_lines(yonder::Context& context, offload::Ticket ticket, offload::Log log, std::string name) {
  offload::Initiator initiator(context);
  offload::Queue queue = co_await initiator.join(ticket);
  for (int i = 1; i <= 100; ++i) {
    const std::string line = name + " says " + std::to_string(i) + '\n';
    co_await queue.append(log, std::as_bytes(std::span(line)));  // One round trip. It gives the line's offset.
  }
  co_await queue.leave();
}

int main() {
  yonder::Context context;
  const offload::Worker worker(context, "127.0.0.1:0");
  auto target = offload::Target::init(context, worker, 1).wait();  // Or the address of a `yonder worker`.

  const auto memory = context.allocate(64 << 10);
  std::memset(memory.data(), 0, 8);
  const auto area = target.register_region(memory, Access::write | Access::atomic).wait();
  const offload::Log log{.pointer = area.slice(0, 8), .data = area.slice(8, area.size - 8)};

  int writing = 3;
  std::vector<std::jthread> writers;
  for (const char* name : {"ada", "bo", "cy"}) {
    writers.emplace_back([&, name, ticket = target.create_queue().wait()] {
      yonder::Context own;
      own.run(write_lines(own, ticket, log, name));
      context.post([&] {
        if (--writing == 0) context.stop();
      });
    });
  }
  context.run();

  std::uint64_t used = 0;
  std::memcpy(&used, memory.data(), 8);
  const std::string_view text(reinterpret_cast<const char*>(memory.data()) + 8, used);
  std::cout << std::ranges::count(text, '\n') << " lines in " << used << " bytes\n";
}
