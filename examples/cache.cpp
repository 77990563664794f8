// A paged cache. The server only opens its memory; clients read and write lists of pages with deadlines, and go on
// after it has restarted.
#include <algorithm>
#include <array>
#include <atomic>
#include <iostream>
#include <optional>
#include <thread>
#include <vector>
#include <yonder/manager.hpp>

using namespace std::chrono_literals;

constexpr std::size_t page_size = 16 << 10;
constexpr std::size_t pages_per_block = 4;
constexpr std::size_t blocks = 24;

class Server {
 public:
  explicit Server(std::string_view where) {
    const yonder::Buffer memory = manager_.allocate(blocks * pages_per_block * page_size);
    std::ranges::fill(memory.bytes(), std::byte{0});
    share_ = manager_.domain().share(memory, yonder::Access::read | yonder::Access::write).wait();
    address = manager_.listen(where);
  }
  [[nodiscard]] yonder::Statistics statistics() const { return manager_.statistics(); }

  std::string address;

 private:
  void on_accept(yonder::ConnectionId client) const {
    manager_.send(client, share_.remote().encode()).then([](const yonder::Completion&) {});
  }

  yonder::Grant share_;
  yonder::ConnectionManager manager_{
      {.free_when_disconnected = true, .on_accept = [this](yonder::ConnectionId client) { on_accept(client); }}};
};

/// One thread's use of the cache.
class Client {
 public:
  Client(const yonder::ConnectionManager& manager, yonder::ConnectionId server)
      : manager_(manager), server_(server) {}

  /// Gives whether the cache had the block. If not, it makes the block and stores it.
  bool fetch(std::size_t number) {
    // A block's pages lie apart in the cache, as they would after a while.
    std::array<std::uint64_t, pages_per_block> here{};
    std::array<std::uint64_t, pages_per_block> there{};
    for (std::size_t i = 0; i < pages_per_block; ++i) {
      here.at(i) = i * page_size;
      there.at(i) = (i * blocks + number) * page_size;
    }
    const yonder::Pages pages{page_size, here, there};
    // A real cache would check a checksum, since a write that was late may have stored only a part.
    const auto content = static_cast<std::byte>(number + 1);
    if (attempt([&](auto session, auto cache) { return manager_.read_pages(session, block_, cache, pages); }) &&
        std::ranges::all_of(block_.bytes(), [&](std::byte byte) { return byte == content; })) {
      return true;
    }
    std::ranges::fill(block_.bytes(), content);
    attempt([&](auto session, auto cache) { return manager_.write_pages(session, block_, cache, pages); });
    return false;
  }

 private:
  template <class Transfer>
  bool attempt(Transfer transfer) {
    for (int tries = 0; tries < 3; ++tries) {
      if (!keys_) keys_ = manager_.greeting(server_).within(10s).result();
      if (keys_->status) {
        const auto done = transfer(keys_->session, yonder::Remote::decode(keys_->message)).within(5s).result();
        if (done.status) return true;
        if (done.status.error().scope() == yonder::Scope::operation) return false;  // Late; the keys still hold.
      }
      keys_.reset();
    }
    return false;
  }

  const yonder::ConnectionManager& manager_;
  yonder::ConnectionId server_;
  std::optional<yonder::Completion> keys_;
  yonder::Buffer block_ = manager_.allocate(pages_per_block * page_size);
};

void fetch_all(std::vector<Client>& clients, std::string_view title) {
  std::atomic<std::size_t> hits = 0;
  std::vector<std::jthread> threads;
  threads.reserve(clients.size());
  for (std::size_t i = 0; i < clients.size(); ++i) {
    threads.emplace_back([&, i] {
      for (std::size_t block = i; block < blocks; block += clients.size()) hits += clients[i].fetch(block) ? 1 : 0;
    });
  }
  threads.clear();
  std::cout << title << ": " << hits << " hits of " << blocks << '\n';
}

int main(int count, char** arguments) {
  std::optional<Server> server(std::in_place, count > 1 ? arguments[1] : "127.0.0.1:0");
  const std::string address = server->address;

  const yonder::ConnectionManager manager(
      {.connection = {.survive_deadlines = true}, .reconnect = {.enabled = true}});
  const yonder::ConnectionId id = manager.connect(address).wait().connection;
  std::vector<Client> clients;
  clients.reserve(3);
  for (int i = 0; i < 3; ++i) clients.emplace_back(manager, id);

  fetch_all(clients, "cold");
  fetch_all(clients, "warm");
  server.emplace(address);  // With new memory and new keys.
  fetch_all(clients, "restarted");
  fetch_all(clients, "warm");
  std::cout << manager.statistics(id).connections_made << " connections; the server has served "
            << server->statistics().served_bytes_out / page_size << " pages\n";
}
