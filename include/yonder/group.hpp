#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "yonder/context.hpp"
#include "yonder/group_data.hpp"

namespace yonder {

namespace group {
class State;
}

/// A key-value store that all ranks see. `Group::join` calls it from the context's loop, and what it throws fails
/// the join. Groups that meet at the same time need different stores, or different prefixes for their keys.
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(std::string_view key, std::string_view value) = 0;
  /// Nothing if the key has not been set yet. It does not wait.
  virtual std::optional<std::string> get(std::string_view key) = 0;
};

struct GroupOptions {
  /// Give both, or neither to take them from the environment of torchrun, mpirun or srun.
  std::optional<int> rank{};
  std::optional<int> size{};
  /// Where rank 0 listens while the ranks meet. Without it or a store: `YONDER_MEET`, or what the launcher implies.
  std::string_view meet{};
  /// Rank 0 takes any free port instead, and puts its address here. It must live until the join has ended.
  Store* store = nullptr;
  /// The name or the address of the network interface to listen on. Without it: `YONDER_INTERFACE`, or the one on
  /// which the ranks have met.
  std::string_view interface{};
  /// Without it: `YONDER_TRANSPORT`, or the best one for each pair of ranks.
  std::optional<Transport> transport{};
  /// For the ranks to come, and for any later operation to move that has no deadline of its own. A `receive` that
  /// runs out of it fails alone.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  /// For all of the group's connections, its meeting's too. The group sets the mode, the depths, the sizes, the
  /// private data, `connect_timeout` and `survive_deadlines`. A frozen rank is noticed within `keepalive`.
  ConnectionOptions connection{};
};

/// Of one rank's collectives, without headers.
struct GroupStatistics {
  std::uint64_t collectives = 0;
  std::uint64_t steps = 0;  ///< The pieces of data that it has sent.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t staging_bytes = 0;
  /// The ranks that it has connected with, by `Transport`.
  std::uint32_t shm_peers = 0;
  std::uint32_t verbs_peers = 0;
  std::uint32_t iwarp_peers = 0;
};

/// Processes that compute together. It belongs to the thread of its context, and works while that runs.
///
/// All ranks start the same collectives in the same order. Several may be in flight, and they end in that order. An
/// operation has its memory from its start until it ends, however it ends, and after a failure its output is
/// unspecified. Input and output may overlap. A call with a bad argument fails at once, and harms nothing.
///
/// Any other failure of a collective, by a deadline, a stop token or abandonment too, fails the group on every
/// rank, with an error that names the rank at fault. All later operations give that error.
///
/// Destruction fails its operations with `cancelled`, and closes its connections in the background.
class YONDER_API Group {
 public:
  static constexpr int any_rank = -1;

  struct Received {
    int rank = 0;
    std::size_t size = 0;  ///< In bytes.
  };

  Group() noexcept = default;
  Group(Group&&) noexcept = default;
  Group& operator=(Group other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Group();

  /// Ends once all ranks have come, of which there may be 4,096.
  static Operation<Group> join(Context& context, const GroupOptions& options = {});

  /// False if default-constructed or moved from. Every other call then throws `invalid_state`.
  explicit operator bool() const noexcept { return state_ != nullptr; }
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;

  Operation<> barrier();
  Operation<> broadcast(Array data, int root);
  /// Every rank gets the same bits, and so does every run with the same ranks on the same hosts and transports.
  Operation<> all_reduce(Array data, Reduction reduction = Reduction::sum);
  Operation<> all_reduce(ConstArray input, Array output, Reduction reduction = Reduction::sum);
  /// Only the root's `data` changes.
  Operation<> reduce(Array data, int root, Reduction reduction = Reduction::sum);
  /// Part r of `output` gets rank r's `input`.
  Operation<> all_gather(ConstArray input, Parts output);
  /// Rank r's `output` gets the reduction of every rank's part r.
  Operation<> reduce_scatter(ConstParts input, Array output, Reduction reduction = Reduction::sum);
  /// In these two, only the root's parts are looked at.
  Operation<> gather(ConstArray input, Parts output, int root);
  Operation<> scatter(ConstParts input, Array output, int root);
  /// Part r of `input` goes to rank r, and part r of `output` comes from it.
  Operation<> all_to_all(ConstParts input, Parts output);

  /// Messages from one rank with one tag arrive in the order started, whatever the collectives do. Success means
  /// that the memory is free, which takes a matching receive above 8 KiB, or once the receiver holds 256 KiB of
  /// this rank's messages. Ending it early fails the group.
  Operation<> send(ConstArray data, int to, std::int64_t tag = 0);
  /// `from` may be `any_rank`. A message that does not fit fails with `message_too_large`, and stays for the next
  /// receive. Ending it early loses nothing and harms nothing, unless a large message is already landing.
  Operation<Received> receive(Array data, int from, std::int64_t tag = 0);

  /// A collective. The ranks that give the same `color` form a group of their own, which is independent of this
  /// one. They are numbered by `order`, and then by their ranks here.
  Operation<Group> split(int color, int order = 0);

  /// Lets started operations finish and their callbacks run, delivers what was sent, and leaves the group. It is no
  /// collective.
  Operation<> close();

  /// Replaces `GroupOptions::timeout`.
  void set_timeout(std::chrono::milliseconds timeout);
  [[nodiscard]] GroupStatistics statistics() const;

 private:
  friend group::State;
  [[nodiscard]] const std::shared_ptr<group::State>& live() const;

  std::shared_ptr<group::State> state_;
};

}  // namespace yonder
