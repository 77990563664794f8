#pragma once

#include "soft/queues/queue_pair.hpp"
#include "soft/shm/peer_memory.hpp"
#include "soft/shm/ring_copier.hpp"
#include "soft/shm/session.hpp"

namespace yonder::soft::shm {

/// The shm wire. A request for memory in the peer's arena is carried out here, once all before it are done. The
/// rest go through the lanes. The parts are in wire.cpp (sleep and the end), shortcut.cpp, direct.cpp,
/// initiator.cpp and target.cpp.
class Wire final : public soft::Wire {
 public:
  /// `light` says that both sides have heavy barriers.
  Wire(QueuePair& pair, std::shared_ptr<Session> session, PeerMemory peer, std::uint64_t peer_number, bool light);
  ~Wire() override;

  void on_ready(std::uint32_t events) noexcept override;
  bool poll() noexcept override;
  [[gnu::noinline]] void flush() noexcept override;
  bool park() noexcept override;

  void on_sends_posted() noexcept override;
  void on_receive_posted() noexcept override;
  void on_receive_overdue() noexcept override;
  bool close() noexcept override;
  [[nodiscard]] std::weak_ptr<Visitor> visitor() const noexcept override { return session_; }

  bool write(std::uint32_t key, std::uint64_t address, const std::byte* from, std::size_t size) noexcept override;
  bool read(std::uint32_t key, std::uint64_t address, std::byte* into, std::size_t size) noexcept override;
  bool fetch_add(std::uint32_t key, std::uint64_t address, std::byte* before,
                 std::uint64_t addend) noexcept override;
  bool compare_swap(std::uint32_t key, std::uint64_t address, std::byte* before, std::uint64_t desired,
                    std::uint64_t expected) noexcept override;
  bool send(const std::byte* bytes, std::size_t size) noexcept override;
  bool send(Head head, const std::byte* rest, std::size_t size) noexcept override;
  std::size_t send_each(Head head, std::span<const Bytes> messages) noexcept override;
  Taken take(Head unwanted, std::byte* into, std::size_t room, unsigned tries) noexcept override;

 private:
  /// Long copies go in pieces of this size, and check the key for each, so that a revoke can finish.
  static constexpr std::uint32_t piece_size = longest_copy;
  /// The bytes moved in one call, so that other connections get their turn.
  static constexpr std::size_t most_moved = 1 << 20;
  static constexpr std::size_t most_in_a_hurry = 16 << 10;
  static constexpr std::uint32_t room_in_cell = sizeof(Cell::body);
  static constexpr std::uint32_t room_behind_head = room_in_cell - sizeof(Head);
  static constexpr unsigned tries_before_flush = 512;
  static constexpr std::uint32_t cells_ahead = 8;
  static constexpr unsigned most_per_poll = 64;

  /// What the peer is owed, in the order of its requests.
  struct Answer {
    Kind request;  ///< `write` stands for anything that needs only an acknowledgement.
    std::uint16_t number;
    std::uint32_t key;
    std::uint64_t address_or_value;
    std::uint32_t remaining;
  };

  /// An access to the peer's arena.
  struct Direct {
    rdma::Opcode opcode;
    std::uint32_t key;
    std::uint64_t address;
    std::byte* local;
    std::uint32_t length;
    std::uint64_t operand;
    std::uint64_t compare;
  };

  // wire.cpp
  void wake_up() noexcept {
    activate();
    if (asleep_) [[unlikely]]
      stop_sleeping();
  }
  /// No store unless dashes were possible: on other biased locks, a dash reads the flag from outside.
  void stop_dashes() noexcept {
    if (dashing_) dashing_ = false;
  }
  [[gnu::noinline]] void stop_sleeping() noexcept;
  /// The lanes have changed in a way that a peer sleeping with `wish` cares about.
  void changed(std::uint32_t wish) noexcept {
    unannounced_ |= wish;
    if (!lazy_ || (in_.sleeps.load(std::memory_order_relaxed) & wish) != 0) [[unlikely]]
      flush();
  }
  [[nodiscard]] std::size_t turn_budget() const noexcept { return must_hurry() ? most_in_a_hurry : most_moved; }
  void note_moved(std::size_t bytes) noexcept {
    if (bytes >= most_in_a_hurry) note_stream();
  }
  [[nodiscard]] bool peer_ended() const noexcept { return hung_up_ || in_.ended.load() != 0; }
  [[gnu::cold]] void follow_peer_end() noexcept;
  [[gnu::cold]] void refuse(Fault fault, std::uint16_t number) noexcept;
  /// The request in hand fails the checks that the peer would make.
  void refuse_own(Fault fault) noexcept;

  // direct.cpp
  /// `reach` checks the request against the key; `carry_out` then does it, unless the key or the peer has ended.
  Fault reach(rdma::Opcode opcode, std::uint32_t key, std::uint64_t address, std::uint32_t length) noexcept;
  bool carry_out(const Direct& direct) noexcept;
  [[nodiscard]] bool still_allowed() const noexcept;
  /// These bracket a change of the peer's memory, unless `hold` fails.
  bool hold(std::uint32_t key, bool light) noexcept;
  void unhold() noexcept;
  /// After a copy: wipes it if the bytes may be from after a revoke.
  bool keep_read(std::byte* into, std::size_t size) noexcept;
  bool advance_directly(const Work& work) noexcept;

  // shortcut.cpp. What ends a dash, or is `in_full`, is entered inside one and leaves it.
  bool dash() noexcept;
  bool end_dash() noexcept;
  bool end_dash(std::uint32_t wish) noexcept;
  [[gnu::noinline]] bool flush_and_end_dash() noexcept;
  void prepare_dashes() noexcept;
  bool give_up_dash() noexcept;
  [[gnu::noinline]] bool end_write(std::byte* to, const std::byte* from, std::size_t size) noexcept;
  [[gnu::noinline]] bool end_read(std::byte* into, std::byte* from, std::size_t size) noexcept;
  template <rdma::Opcode Which>
  bool change_word(std::uint32_t key, std::uint64_t address, std::byte* before, std::uint64_t operand,
                   std::uint64_t compare) noexcept;
  template <rdma::Opcode Which>
  [[gnu::noinline]] bool copy_in_full(std::uint32_t key, std::uint64_t address, std::byte* local,
                                      std::size_t size) noexcept;
  [[gnu::noinline]] bool access_in_full(const Direct& direct) noexcept;
  [[gnu::noinline]] bool send_in_full(Head head, const std::byte* rest, std::size_t size) noexcept;
  void foresee() noexcept;
  Taken end_take(Taken taken) noexcept;
  [[gnu::noinline]] Taken flush_and_end_take(Taken taken) noexcept;
  [[gnu::noinline]] Taken take_in_full(Head unwanted, std::byte* into, std::size_t room, unsigned tries) noexcept;
  /// A Send that is no request takes the number of one that has completed.
  [[nodiscard]] std::uint16_t spare_number() const noexcept { return static_cast<std::uint16_t>(issued_ - 1); }

  // initiator.cpp
  [[gnu::noinline]] bool transmit() noexcept;
  bool advance_request() noexcept;
  [[gnu::noinline]] bool push_mark(const Work& work) noexcept;
  bool push_bytes(Work& work) noexcept;
  [[nodiscard]] bool can_lend(const Work& work) const noexcept;
  bool push_lent(Work& work) noexcept;
  bool push_question(const Work& work) noexcept;
  void finish_request() noexcept;
  /// Room for the record's payload, in the cell if it fits after `offset_in_cell`. Null if the lane is full.
  std::byte* take_room(Record& record, std::uint32_t offset_in_cell) noexcept {
    const bool small = record.length <= room_in_cell - offset_in_cell;
    if (!has_room(small ? 0 : record.length)) [[unlikely]]
      return nullptr;
    record.place = small ? Place::cell : Place::ring;
    return small ? writer_.body() + offset_in_cell : writer_.take_ring(record.length);
  }
  bool has_room(std::uint32_t payload = 0) noexcept {
    if (writer_.has_room(payload)) [[likely]]
      return true;
    out_of_room_ = true;
    return false;
  }
  void publish(const Record& record) noexcept {
    writer_.publish(record);
    changed(wants_records);
  }
  [[nodiscard]] std::optional<std::uint64_t> request_numbered(std::uint16_t number) const noexcept;
  [[gnu::noinline]] Fault take_answer(const Record& record, Bytes payload) noexcept;

  // target.cpp
  [[gnu::noinline]] bool receive() noexcept;
  Fault find_payload(const Cell& cell, const Record& record, const Operands& operands, Bytes& payload) noexcept;
  [[nodiscard]] bool withdrawn(const Record& record) const noexcept;
  Fault take_send(const Cell& cell, const Record& record, Bytes payload) noexcept;
  Taken take_lent(const Cell& cell, Head unwanted, std::span<std::byte> room) noexcept;
  [[gnu::noinline]] Fault miss_send(const Record& record) noexcept;
  [[gnu::noinline]] void take_mark(const Record& record, const Operands& operands) noexcept;
  Fault place_write(const Record& record, const Operands& operands, Bytes payload) noexcept;
  [[gnu::noinline]] Fault take_notice(const Record& record, const Operands& operands, Bytes payload) noexcept;
  [[gnu::noinline]] Fault take_write(const Record& record, const Operands& operands, Bytes payload) noexcept;
  [[gnu::noinline]] Fault take_question(const Record& record, const Operands& operands) noexcept;
  Fault owe(const Answer& answer) noexcept;
  bool advance_answer() noexcept;

  QueuePair& pair_;
  BiasedLock& lock_;
  Lane& out_;
  Lane& in_;
  LaneWriter writer_;
  LaneReader reader_;
  PeerMemory peer_;
  const std::uint64_t peer_number_;
  const bool light_;
  /// The fence that makes a wake-up certain may wait for the next turn, since the standby thread ensures one.
  const bool lazy_;
  bool dashing_ = false;    ///< It is awake, polled and not hung up, and needs no fences.
  bool sent_last_ = false;  ///< Of the shortcuts for messages.
  bool asleep_ = false;
  bool hung_up_ = false;  ///< Either side has.
  bool blocked_ = false;  ///< A Send waits for a receive.
  bool out_of_room_ = false;
  std::uint32_t unannounced_ = 0;
  std::uint32_t ending_ = 1;
  std::size_t budget_ = 0;  ///< The bytes that this call may move, and has moved.
  std::size_t moved_ = 0;
  RingCopier copier_;
  bool behind_ = false;  ///< The last `transmit` ran out of budget.

  std::uint64_t issued_ = 0;  ///< The request in hand, and how many of its bytes are done.
  std::uint32_t issued_bytes_ = 0;
  bool in_lane_ = false;  ///< Part of that request has gone through the lane, so the rest must.
  std::uint64_t proved_ = 0;
  RingQueue<std::uint64_t> questions_{max_reads_in_flight};
  std::uint32_t answered_bytes_ = 0;

  /// The records that a poll may handle. 0 after a `take`, since another is cheaper than a receive; then doubling.
  unsigned records_per_poll_ = most_per_poll;
  std::uint32_t received_bytes_ = 0;
  bool send_wants_answer_ = false;
  bool dropping_ = false;                 ///< The rest of a Send that found no receive.
  std::optional<std::uint32_t> noticed_;  ///< The bytes so far of a Write with immediate data.
  RingQueue<Answer> answers_{max_reads_in_flight + 1};

  std::shared_ptr<Session> session_;
};

}  // namespace yonder::soft::shm
