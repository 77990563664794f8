#pragma once

#include <memory>
#include <string_view>

#include "yonder/context.hpp"
#include "yonder/offload/status.hpp"
#include "yonder/offload/values.hpp"

namespace yonder::offload {

class InitiatorState;
class Membership;

/// Bytes, and the area at whose start they go.
struct Piece {
  Area to;
  std::span<const std::byte> bytes;
};

struct RequestOptions {
  /// Start only after all of this initiator's earlier requests to that worker have ended.
  bool fenced = false;
  /// `Queue::request`: the largest answer to take, up to `max_payload`.
  std::uint32_t max_answer = 4096;
};

/// An initiator's way to one target's memory. It belongs to the thread of its context.
///
/// Each call copies its arguments before it returns. Requests that are started while others are under way travel
/// together, at the loop's next turn. Without a fence, appends to one log keep their order, scatters keep theirs,
/// and a gather sees earlier scatters.
///
/// A refused request changes nothing, and `status_of` its error says why. A deadline or a stop token ends a request
/// at once and leaves the queue working; if it had been sent, its outcome is `unknown`.
class YONDER_API Queue {
 public:
  Queue() noexcept = default;
  Queue(Queue&&) noexcept = default;
  Queue& operator=(Queue&&) noexcept = default;
  /// Leaves in the background, after the requests that have been started.
  ~Queue() = default;

  /// Gives the record's offset in `log.data`. Success means that the record is there, and the pointer past it.
  Operation<std::uint64_t> append(const Log& log, std::span<const std::byte> record, RequestOptions options = {});
  /// Success means that every piece is in the target's memory.
  Operation<> scatter(std::span<const Piece> pieces, RequestOptions options = {});
  /// Gives the areas' bytes, one after another.
  Operation<std::vector<std::byte>> gather(std::span<const Area> areas, RequestOptions options = {});
  /// Ends after all earlier requests, each of which has its own result.
  Operation<> flush();
  /// One of a plugin's operations. Gives its answer.
  Operation<std::vector<std::byte>> request(std::string_view plugin, std::uint16_t operation,
                                            std::span<const std::byte> body, RequestOptions options = {});

  /// Ends after all earlier requests. The ticket can then be used again.
  Operation<> leave();

  [[nodiscard]] Transport transport() const;

 private:
  friend InitiatorState;
  [[nodiscard]] Membership& live() const;

  std::shared_ptr<Membership> membership_;
};

struct InitiatorOptions {
  /// For the connections to workers. The mode, the private data and the message limit are the library's.
  ConnectionOptions connection{};
};

/// Joins queues. All that it joins at one address share a connection, which closes with the last of them. It
/// belongs to the thread of its context, and its queues may outlive it.
class YONDER_API Initiator {
 public:
  explicit Initiator(Context& context, const InitiatorOptions& options = {});
  Initiator(Initiator&&) noexcept = default;
  Initiator& operator=(Initiator&&) noexcept = default;
  ~Initiator() = default;

  /// Fails with `bad_token` or `queue_taken`. A queue is free again once its initiator has left or died.
  Operation<Queue> join(const Ticket& ticket);

 private:
  std::shared_ptr<InitiatorState> state_;
};

}  // namespace yonder::offload
