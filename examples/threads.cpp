// Each thread has a context of its own. They share the process's domain, and so its buffers and keys.
#include <cstring>
#include <iostream>
#include <thread>
#include <vector>
#include <yonder/yonder.hpp>

constexpr int workers = 4;

yonder::Task<> count(yonder::Context& context, std::string address, yonder::Remote counter) {
  auto peer = co_await context.connect(address);
  for (int i = 0; i < 1000; ++i) co_await peer.fetch_add(counter, 1);
  co_await peer.close();
}

yonder::Task<> host(yonder::Listener& listener) {
  auto peer = co_await listener.accept();
  co_await peer.closed();
}

int main() {
  yonder::Context context;
  yonder::Listener listener = context.listen("127.0.0.1:0");
  const yonder::Buffer counter = context.allocate(8);
  std::memset(counter.data(), 0, counter.size());
  // Unlike a connection's grant, a share works for every peer that is given it.
  const yonder::Grant share = context.domain().share(counter, yonder::Access::atomic).wait();

  std::vector<std::jthread> threads;
  std::vector<yonder::Task<>> hosts;
  for (int i = 0; i < workers; ++i) {
    hosts.push_back(host(listener));
    threads.emplace_back([address = listener.address(), remote = share.remote()] {
      yonder::Context own;
      own.run(count(own, address, remote));
    });
  }
  context.run(yonder::when_all(std::move(hosts)));
  threads.clear();

  std::uint64_t total = 0;
  std::memcpy(&total, counter.data(), sizeof(total));
  std::cout << "the counter is " << total << '\n';
}
