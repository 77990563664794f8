#pragma once

#include <algorithm>

#include "connection/send/transfer.hpp"

namespace yonder::detail {

/// The transfers that wait to be posted, and the order in which they go. Internal reads and grants come first. A
/// read may pass sends that wait for credit, but not a write or an atomic.
class Backlog {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool has_user_work() const noexcept { return !reads_.empty() || !ordered_.empty(); }

  void add(Transfer& transfer) noexcept {
    using rdma::Opcode;
    transfer.sequence = ++last_sequence_;
    ++size_;
    if (transfer.internal() || transfer.window != nullptr) return urgent_.push_back(transfer);
    const auto has = [&](auto test) { return std::any_of(transfer.steps.begin(), transfer.steps.end(), test); };
    const bool writes =
        has([](const Step& step) { return step.opcode != Opcode::send && step.opcode != Opcode::read; });
    if (writes) writers_.push_back(transfer);
    (writes || has([](const Step& step) { return step.opcode == Opcode::send; }) ? ordered_ : reads_)
        .push_back(transfer);
  }

  /// It need not be here.
  void remove(Transfer& transfer) noexcept {
    if (!transfer.Hook<Queued>::linked()) return;
    --size_;
    transfer.Hook<Queued>::unlink();
    transfer.Hook<Writing>::unlink();
  }

  template <class Test>
  [[nodiscard]] Transfer* find_internal(Test test) const noexcept {
    Transfer* transfer = urgent_.empty() ? nullptr : &urgent_.front();
    while (transfer != nullptr && !test(transfer)) transfer = urgent_.after(*transfer);
    return transfer;
  }

  /// The one whose turn it is, if any. `starved` says that the oldest that sends waits for credit.
  [[nodiscard]] Transfer* next(bool starved) const noexcept {
    if (!urgent_.empty()) return &urgent_.front();
    Transfer* ordered = ordered_.empty() || starved ? nullptr : &ordered_.front();
    if (reads_.empty()) return ordered;
    Transfer& read = reads_.front();
    if (ordered != nullptr) return ordered->sequence < read.sequence ? ordered : &read;
    return writers_.empty() || writers_.front().sequence > read.sequence ? &read : nullptr;
  }

 private:
  std::size_t size_ = 0;
  List<Transfer, Queued> urgent_;
  List<Transfer, Queued> reads_;
  List<Transfer, Queued> ordered_;
  List<Transfer, Writing> writers_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace yonder::detail
