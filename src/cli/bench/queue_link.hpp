#pragma once

#include <optional>

#include "cli/bench/workspace.hpp"
#include "yonder/rdma.hpp"

namespace yonder::cli::bench {

/// A queue pair to the session's peer, on the session's transport, with its memory and a count of its completions.
class QueueLink {
 public:
  /// The server listens on a free port and tells it, or on a socket file beside its own. Receives may be posted
  /// before `establish`.
  explicit QueueLink(Session& session);
  void establish();

  /// Only the last request may be signalled, and it must be.
  void post(std::span<const rdma::SendRequest> requests);
  void post(std::span<const rdma::ReceiveRequest> requests);
  /// Returns once the request has been carried out.
  void perform(const rdma::SendRequest& request) {
    post({&request, 1});
    wait_until([&] { return sends_in_flight == 0; });
  }

  /// Counts what has completed, and throws on a failure.
  void reap();
  template <class Done>
  void wait_until(Done done) {
    session_.spin_until(256, [&] { return done() || (reap(), done()); });
  }

  [[nodiscard]] const rdma::MemoryRegion& source() const { return *source_; }
  [[nodiscard]] const rdma::MemoryRegion& target() const { return *target_; }
  [[nodiscard]] std::uint32_t inline_size() const { return pair_->limits().inline_size; }

  std::uint64_t sends_in_flight = 0;  ///< Signalled requests.
  std::uint64_t received = 0;

 private:
  rdma::Link open_link();
  rdma::Event await_event(rdma::EventType type);
  [[noreturn]] void fail(const char* what, Errc code);
  [[noreturn]] void throw_about_peer(const Error& error) const;

  Session& session_;
  OwnArea own_source_;
  OwnArea own_target_;
  rdma::Engine engine_;
  std::optional<rdma::Listener> listener_;
  std::optional<rdma::MemoryRegion> source_;
  std::optional<rdma::MemoryRegion> target_;
  std::optional<rdma::CompletionQueue> completions_;
  std::optional<rdma::QueuePair> pair_;
};

}  // namespace yonder::cli::bench
