#pragma once

#include "device/proof_target.hpp"
#include "verbs/memory.hpp"
#include "verbs/work_queue.hpp"

namespace yonder::verbs {

class Chain;

/// Turns steps and requests into work requests, adapts them to the device, and posts them. Except for `submit`, the
/// caller holds the engine's lock.
class SendQueue final : public device::DataPath {
 public:
  /// What is known once the queue pair is ready to send.
  struct Settings {
    ibv_qp* native = nullptr;
    bool reads = false;  ///< The peer takes Reads and atomics.
    std::uint32_t mtu = 0;
    std::uint32_t queue_key = 0;
    std::optional<device::ProofTarget> proof_target{};
    ibv_sge proof_sink{};
  };

  /// `windows` gets the registrations that Reads land in, on devices that need those.
  SendQueue(QueuePair& owner, std::shared_ptr<CompletionQueue> completions,
            std::shared_ptr<ProtectionDomain> domain, BoundWindows& windows, bool shared_engine);

  void open(const Settings& settings) noexcept;
  /// From now on, what is posted is flushed.
  void close() noexcept;

  device::Submitted submit(std::span<const device::Step> steps, std::uint64_t first_id) noexcept override;
  rdma::Posted post(std::span<const rdma::SendRequest> requests) noexcept;
  /// Posts a bind or an invalidate, and returns the errno of that.
  [[nodiscard]] int post_local(ibv_send_wr& native, std::uint64_t id, rdma::Opcode opcode) noexcept;

  WorkQueue entries;

 private:
  [[nodiscard]] bool fits_inline(const device::Step& step) const noexcept {
    return step.opcode <= rdma::Opcode::write && step.size + step.prefix_size() <= inline_size;
  }
  /// Fills in a work request whose list has room for a piece, and records it. False if the step needs registered
  /// memory. It reports if `signalled`, or if it is a prefixed Send whose turn has come. Such a Send is put
  /// together in `room`, for the reason at `join_pieces`.
  bool enter(ibv_send_wr& native, const device::Step& step, std::uint64_t id, bool signalled,
             std::byte* room) noexcept;
  [[gnu::noinline]] device::Submitted submit_chain(std::span<const device::Step> steps, std::uint64_t id) noexcept;
  Errc append(Chain& chain, const rdma::SendRequest& request) noexcept;
  Errc extend(ibv_send_wr& native, const rdma::SendRequest& request, std::uint64_t size) const noexcept;
  Errc adapt(Chain& chain, bool unconfirmed) noexcept;
  void open_sinks(std::span<ibv_sge> pieces);
  void fill_empty_read(Chain& chain) const noexcept;
  void ring(ibv_send_wr* first) noexcept;
  void ring(Chain& chain) noexcept;

  /// The queue is open, and needs no lock and no adapting.
  bool direct_ = false;
  bool unproven_ = false;  ///< iWARP: a Write has been posted that no Read follows yet.
  bool shared_engine_;
  std::uint32_t sends_per_report_;
  std::uint32_t sends_until_report_;
  Settings settings_;
  /// The chain of a single step, which stays linked to its list.
  ibv_send_wr single_{};
  ibv_sge single_piece_{};
  std::vector<std::byte> single_bytes_;

  Traits traits_;
  std::uint32_t request_size_;
  QueuePair& owner_;
  std::shared_ptr<ProtectionDomain> domain_;
  BoundWindows& windows_;
};

}  // namespace yonder::verbs
