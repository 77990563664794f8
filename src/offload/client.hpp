// A target as its worker keeps it, and the calls that plugins are working on for it.
#pragma once

#include "base/list.hpp"
#include "offload/plugins.hpp"
#include "offload/target_memory.hpp"
#include "yonder/counter.hpp"

namespace yonder::offload {

class Client;
class Session;
class WorkerState;
struct Parcel;

struct QueueState {
  std::uint64_t number = 0;
  Token token{};
  Client* client = nullptr;
  Session* initiator = nullptr;
  std::size_t running = 0;
  detail::Function<> on_drained;  ///< Once it has been destroyed.
};

/// A call that a plugin has. Its seat's list owns it.
struct Job : yonder_call, Hook<> {
  CallHeader header;
  std::shared_ptr<Parcel> parcel;
  std::shared_ptr<QueueState> queue;  ///< Null for a command.
};

/// What one plugin has of one client.
struct Seat : yonder_client {
  Seat(Client& its_client, Plugin& its_plugin);

  Client& client;
  Plugin& plugin;
  List<Job> jobs;
  Counter commands;
  Counter requests;
  Counter failures;
  Counter bytes_in;
  Counter bytes_out;
};

/// Destruction fails its calls, and ends its queues.
class Client {
 public:
  Client(WorkerState& worker, Connection& connection, std::uint64_t its_id, std::shared_ptr<Shelf> shelf);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  /// Hands a call to its plugin, which exists. It is a request if it has a queue.
  void submit(const Record<CallHeader>& call, const std::shared_ptr<Parcel>& parcel,
              std::shared_ptr<QueueState> queue);

  const QueueState& create_queue();
  /// No request gets in any more. Gives null if the queue is not this client's.
  std::shared_ptr<QueueState> end_queue(std::uint64_t number) noexcept;
  [[nodiscard]] std::size_t queue_count() const noexcept { return queues_.size(); }

  const std::uint64_t id;
  TargetMemory memory;

 private:
  WorkerState& worker_;
  std::deque<Seat> seats_;  ///< By the plugins' numbers.
  std::unordered_map<std::uint64_t, std::shared_ptr<QueueState>> queues_;
};

/// What plugins call.
const yonder_host& plugin_host() noexcept;

}  // namespace yonder::offload
