#pragma once

#include "cli/cluster/choice.hpp"
#include "cli/cluster/ledger.hpp"
#include "cli/cluster/meeting.hpp"
#include "yonder/rdma.hpp"

namespace yonder::cli::cluster {

/// One rank's queue pairs: one for every other rank, or one for all datagrams. They are connected by hand.
class Mesh {
 public:
  struct Progress {
    std::size_t sends = 0;
    std::size_t receives = 0;
  };

  /// Every rank makes its own at the same time: they swap endpoints. `group` is for multicast.
  Mesh(const Plan& plan, Meeting& meeting, const Choice& choice, const SocketAddress& group, Time timeout);

  /// How many receives a rank keeps posted.
  static std::uint32_t receives(const Plan& plan, Rank rank);

  /// How many more messages the lane takes now.
  [[nodiscard]] std::uint32_t room(std::uint32_t lane) const noexcept;
  /// Sends that many, numbered from the stamp's on.
  void send(std::uint32_t lane, Stamp stamp, std::uint32_t count);
  /// Sends an empty message on each lane, which no ledger counts.
  void probe();
  /// Enters what has come into the ledger, at the time since `start`.
  Progress poll(Ledger* ledger, Clock::time_point start);
  /// Until there may be something to poll, or the descriptor is readable. -1 is none.
  void sleep(Time timeout, int descriptor);

  [[nodiscard]] bool sends_done() const noexcept;
  /// Stops the queue pairs that still have sends in flight.
  void give_up_on_sends(Time waited);
  [[nodiscard]] bool broken(Rank peer) const noexcept { return pair_of(peer).broken; }
  /// Messages whose sends have completed.
  [[nodiscard]] std::uint64_t sent() const noexcept { return sent_; }
  [[nodiscard]] const std::vector<std::string>& faults() const noexcept { return faults_; }
  /// The device, and on the soft device the wires in use.
  [[nodiscard]] std::string device_name() const;

 private:
  struct Pair {
    std::optional<rdma::QueuePair> queues;
    bool broken = false;
  };
  struct Lane {
    Rank target = 0;
    std::uint32_t in_flight = 0;
    std::optional<rdma::AddressHandle> address{};
    rdma::Destination destination{};
  };

  [[nodiscard]] bool datagrams() const noexcept { return plan_.type == Type::ud; }
  [[nodiscard]] const Pair& pair_of(Rank peer) const noexcept { return pairs_[datagrams() ? 0 : peer]; }
  [[nodiscard]] Pair& pair_of(Rank peer) noexcept { return pairs_[datagrams() ? 0 : peer]; }
  void create_pairs();
  /// The note has each rank's endpoint, and its MTU or 0 on the soft device.
  void connect(const Note& peers, Time timeout);
  void post(std::uint32_t lane, std::span<const rdma::SendRequest> requests);
  /// Receives are numbered through all of a rank's sources.
  void post_receive(std::uint64_t number);
  void take_events();
  void note_fault(Rank peer, std::string_view cause);

  Plan plan_;
  Rank rank_;
  Choice choice_;
  std::vector<Rank> sources_;
  std::uint32_t receive_size_;
  std::uint32_t receives_per_pair_;
  rdma::Engine engine_;
  rdma::ProtectionDomain domain_;
  rdma::MemoryRegion heads_;
  rdma::MemoryRegion bodies_;
  rdma::MemoryRegion inbox_;
  rdma::CompletionQueue send_completions_;
  rdma::CompletionQueue receive_completions_;
  std::optional<rdma::Membership> membership_;
  std::vector<Lane> lanes_;
  std::vector<Pair> pairs_;
  std::uint64_t sent_ = 0;
  Clock::time_point events_taken_;
  std::vector<std::string> faults_;
};

}  // namespace yonder::cli::cluster
