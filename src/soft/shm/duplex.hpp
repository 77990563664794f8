#pragma once

#include "soft/fault.hpp"
#include "soft/shm/session.hpp"

namespace yonder::soft::shm {

/// One end of a connection's two lanes: it writes one and reads the other, wakes the peer if that sleeps, and knows
/// whether either side has ended.
class Duplex {
 public:
  /// Why the peer ended, as it has left it in its lane.
  struct Ending {
    bool orderly;  ///< Otherwise its process died.
    Fault fault;
    bool in_own_request;   ///< The fault was in a request of the peer's.
    std::uint16_t number;  ///< Otherwise, that of our request.
  };

  explicit Duplex(std::shared_ptr<Session> session) noexcept
      : writer(session->out),
        reader(session->in),
        out(session->out),
        in(session->in),
        session_(std::move(session)) {}

  [[nodiscard]] const std::shared_ptr<Session>& session() const noexcept { return session_; }

  bool has_room(std::uint32_t payload = 0) noexcept {
    if (writer.has_room(payload)) [[likely]]
      return true;
    out_of_room = true;
    return false;
  }
  /// Room for the record's payload, in the cell if it fits after `offset_in_cell`. Null if the lane is full.
  std::byte* take_room(Record& record, std::uint32_t offset_in_cell) noexcept {
    const bool small = record.length <= sizeof(Cell::body) - offset_in_cell;
    if (!has_room(small ? 0 : record.length)) [[unlikely]]
      return nullptr;
    record.place = small ? Place::cell : Place::ring;
    return small ? writer.body() + offset_in_cell : writer.take_ring(record.length);
  }
  void publish(const Record& record) noexcept {
    writer.publish(record);
    announce_change(wants_records);
  }

  /// The lanes have changed in a way that a peer sleeping with `wish` cares about.
  [[gnu::always_inline]] void announce_change(std::uint32_t wish) noexcept {
    if (note_change(wish) || !lazy) [[unlikely]]
      flush();
  }
  /// The first half of that, which makes no call. True if `flush` has to follow, even where it is lazy.
  [[nodiscard, gnu::always_inline]] bool note_change(std::uint32_t wish) noexcept {
    unannounced_ |= wish;
    return (in.sleeps.load(std::memory_order_relaxed) & wish) != 0;
  }
  [[nodiscard]] bool has_unannounced(std::uint32_t wishes = ~0U) const noexcept {
    return (unannounced_ & wishes) != 0;
  }
  [[gnu::noinline]] void flush() noexcept {
    const std::uint32_t wishes = std::exchange(unannounced_, 0);
    if (wishes == 0 || (in.sleeps.fetch_or(0, std::memory_order_acq_rel) & wishes) == 0) return;
    if (in.sleeps.exchange(0, std::memory_order_acq_rel) != 0) session_->wake_peer();
  }

  /// Asks the peer for a wake-up. Look at the lanes once more afterwards.
  void go_to_sleep() noexcept {
    out.sleeps.exchange(out_of_room ? wants_records | wants_room : wants_records, std::memory_order_acq_rel);
    asleep_ = true;
  }
  void wake_up() noexcept {
    if (!asleep_) [[likely]]
      return;
    asleep_ = false;
    out.sleeps.store(0, std::memory_order_relaxed);
  }

  /// The peer's socket has ended, or this side has.
  void hang_up() noexcept { hung_up_ = true; }
  [[nodiscard]] bool hung_up() const noexcept { return hung_up_; }
  [[nodiscard]] bool peer_ended() const noexcept { return hung_up_ || in.ended.load() != 0; }

  // `Lane::ended` has bit 0 set, then the bit `own_request`, a Fault in its second byte and a number above that.
  void note_fault(Fault fault, std::uint16_t number) noexcept {
    ending_ |= static_cast<std::uint32_t>(fault) << 8 | std::uint32_t{number} << 16;
  }
  void note_own_fault(Fault fault) noexcept { ending_ |= static_cast<std::uint32_t>(fault) << 8 | own_request; }
  void end() noexcept {
    hang_up();
    session_->end(ending_);
  }
  [[nodiscard]] Ending peers_ending() const noexcept {
    const std::uint32_t word = in.ended.load();
    return {word != 0, static_cast<Fault>(word >> 8), (word & own_request) != 0,
            static_cast<std::uint16_t>(word >> 16)};
  }

  LaneWriter writer;
  LaneReader reader;
  Lane& out;
  Lane& in;
  bool out_of_room = false;  ///< Something waits for room in the lane.
  /// The fence that makes a wake-up certain may wait for `flush`, since a standby thread ensures one.
  bool lazy = false;

 private:
  static constexpr std::uint32_t own_request = 2;

  bool asleep_ = false;
  bool hung_up_ = false;
  std::uint32_t unannounced_ = 0;
  std::uint32_t ending_ = 1;
  std::shared_ptr<Session> session_;
};

}  // namespace yonder::soft::shm
