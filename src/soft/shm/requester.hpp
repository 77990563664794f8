#pragma once

#include "soft/queues/queue_pair.hpp"
#include "soft/queues/withdrawal.hpp"
#include "soft/shm/direct_access.hpp"
#include "soft/shm/ring_copier.hpp"

namespace yonder::soft::shm {

/// Works through a queue pair's posted requests, and takes the responses to them. A request for memory in the
/// peer's arena is carried out here, once all before it are done. The rest go through the lane.
class Requester {
 public:
  Requester(QueuePair& pair, Duplex& duplex, DirectAccess& direct)
      : pair_(pair), duplex_(duplex), direct_(direct) {}

  [[nodiscard]] bool has_work() const noexcept { return issued_ != pair_.sends().tail(); }
  /// Does one record's worth, or at most `most` bytes directly, and adds what it copied to `moved`. False if it has
  /// to wait.
  bool advance(std::size_t most, std::size_t& moved) noexcept;
  /// A response or an acknowledgement.
  Fault take_response(const Record& record, Bytes payload) noexcept;
  /// The peer has refused the request with this number, and ended.
  void on_refused(Fault fault, std::uint16_t number) noexcept;

  /// A stopped peer could not be made to let go of our arena, so all bytes are then copied to the lane.
  void expect_withdrawals() noexcept { allows_zero_copy_ = false; }
  void withdraw(std::uint64_t id, const device::MakeCopy& copy) {
    withdraw_request(pair_.sends(), pair_.memory(), id, copy, issued_, issued_bytes_);
  }

  /// For a Send that is no request: the number of one that has completed.
  [[nodiscard]] std::uint16_t spare_number() const noexcept { return static_cast<std::uint16_t>(issued_ - 1); }

 private:
  bool access_directly(const Work& work, std::size_t most, std::size_t& moved) noexcept;
  [[gnu::noinline]] bool push_mark(const Work& work) noexcept;
  bool push_bytes(Work& work, std::size_t& moved) noexcept;
  bool push_read(const Work& work) noexcept;
  void prefetch_memory_of(std::uint64_t request) const noexcept;
  void finish_request() noexcept;
  [[nodiscard]] std::optional<std::uint64_t> request_numbered(std::uint16_t number) const noexcept;

  QueuePair& pair_;
  Duplex& duplex_;
  DirectAccess& direct_;
  std::uint64_t issued_ = 0;  ///< The request in hand, and how many of its bytes are done.
  std::uint32_t issued_bytes_ = 0;
  bool in_lane_ = false;  ///< Part of that request has gone through the lane, so the rest must.
  std::uint64_t proved_ = 0;
  bool allows_zero_copy_ = true;
  RingQueue<std::uint64_t> outstanding_reads_{max_reads_in_flight};  ///< And atomics.
  std::uint32_t response_bytes_ = 0;
  RingCopier copier_;
};

}  // namespace yonder::soft::shm
