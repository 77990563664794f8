#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "yonder/context.hpp"
#include "yonder/offload/status.hpp"
#include "yonder/offload/values.hpp"

namespace yonder::offload {

class TargetState;
class Worker;

struct TargetOptions {
  /// For the connection to the worker. The mode, the private data and the message limit are the library's.
  ConnectionOptions connection{};
};

struct CommandOptions {
  /// The worker sends it back with its answer; see `Target::on_notification`.
  std::uint64_t cookie = 0;
  /// `Target::command`: the largest answer to take, up to `max_payload`.
  std::uint32_t max_answer = 4096;
};

/// A worker's answer to a command.
struct Notification {
  Status status = Status::ok;
  std::uint64_t cookie = 0;
};

/// The owner of memory, as a worker's client. It belongs to the thread of its context, which may sleep or compute
/// while the worker serves initiators.
///
/// A refused command changes nothing, and `status_of` its error says why. A deadline or a stop token ends the wait,
/// but perhaps not the command. Destruction ends the target's queues, and all access to its regions.
class YONDER_API Target {
 public:
  /// Connects to a worker, as the client `id`. Fails with `id_taken` if the worker has such a client.
  static Operation<Target> init(Context& context, std::string_view worker, std::uint64_t id,
                                const TargetOptions& options = {});
  /// The same for a worker in this process, on any thread, which then uses the memory directly.
  static Operation<Target> init(Context& context, const Worker& worker, std::uint64_t id,
                                const TargetOptions& options = {});

  Target() noexcept = default;
  Target(Target&&) noexcept = default;
  Target& operator=(Target other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Target();

  /// Where initiators reach the worker.
  [[nodiscard]] const std::string& worker_address() const;
  /// Where that plugin wants its initiators. Throws if the worker has no such plugin.
  [[nodiscard]] const std::string& plugin_address(std::string_view plugin) const;

  Operation<Ticket> create_queue(CommandOptions options = {});
  /// Ends once the queue's requests have. Later ones fail.
  Operation<> destroy_queue(const Ticket& ticket, CommandOptions options = {});

  /// Opens `buffer` to this target's initiators, under a random key. The target keeps the buffer until it is
  /// deregistered.
  Operation<Area> register_region(const Buffer& buffer, Access access, CommandOptions options = {});
  /// After success, the worker touches the region no more. It may be tried again after a deadline.
  Operation<> deregister_region(const Area& region, CommandOptions options = {});

  /// One of a plugin's commands. Gives its notification, as the plugin packed it.
  Operation<std::vector<std::byte>> command(std::string_view plugin, std::uint16_t operation,
                                            std::span<const std::byte> body, CommandOptions options = {});

  /// The context's loop calls it for each later answer, awaited or not. It may destroy the target.
  void on_notification(detail::Function<Notification> callback);
  /// Ends when the connection to the worker does, as `Connection::closed`.
  Operation<> closed();

 private:
  friend TargetState;
  [[nodiscard]] TargetState& live() const;

  std::shared_ptr<TargetState> state_;
};

}  // namespace yonder::offload
