#pragma once

#include "group/links.hpp"

namespace yonder::group {

/// Moves the pieces of the running collective between this rank and others. A piece has at most `piece_size` bytes,
/// and each pair's pieces arrive in order.
///
/// A small piece is a message. A larger one is made in a slot of this rank's staging memory. A shm peer is told
/// which, reads it there, and gives it back with a credit. To any other peer, the slot is sent as a message.
class Exchange {
 public:
  /// An algorithm that sends at most this many pieces ahead of what it receives cannot run out of slots for good.
  static constexpr std::size_t window = 4;
  /// A piece of up to this size takes no slot, so it never waits for its receiver.
  static constexpr std::size_t always_small = 1024;

  Exchange(Context& context, const Roster& roster, Links& links, GroupStatistics& statistics);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  const std::size_t piece_size;

  /// What the next pieces belong to.
  void set_call(const Call& call) noexcept {
    call_ = call;
    header_ = call.encode();
  }
  [[nodiscard]] const Call& call() const noexcept { return call_; }
  /// Starts to connect, so that several connections are made at once.
  void open(Rank peer);

  /// Gives the memory of the next piece, which the caller fills and then commits.
  Task<std::byte*> reserve(Rank to, std::size_t size);
  Task<> commit(Rank to, std::size_t size);
  Task<> put(Rank to, Bytes piece);
  /// The same for memory that does not change until the peer has the piece, so TCP may read it in place.
  Task<> lend(Rank to, Bytes piece);

  /// Gives the next piece, which the caller releases before it takes another.
  Task<const std::byte*> take(Rank from, std::size_t size);
  Task<> release(Rank from);
  /// If not, `release` would do nothing.
  [[nodiscard]] bool must_release() const noexcept { return taken_slot_.has_value(); }
  Task<> get(Rank from, Room piece);

  /// Waits until no peer needs this rank's help or its staging memory any more.
  Task<> drain();
  [[nodiscard]] bool is_drained() const noexcept { return free_slots_.size() == slot_count; }
  /// Throws unless the peer had that slot.
  void on_credit(Rank peer, std::uint64_t slot);

  /// The rank that it waits for, if it waits.
  [[nodiscard]] Rank awaited() const noexcept { return awaited_; }
  /// Grows whenever a piece arrives or a slot comes back.
  [[nodiscard]] std::uint64_t progress() const noexcept { return progress_; }
  [[nodiscard]] Error mismatch(Rank peer, const Call& theirs) const;

 private:
  static constexpr std::size_t slot_count = 2 * window;
  /// A piece starts this far into its slot or frame, on a cache line, and the call is right before it.
  static constexpr std::size_t lead = 64;
  static constexpr std::size_t header_offset = lead - Call::encoded_size;
  /// Adopting a smaller piece costs more than copying it.
  static constexpr std::size_t smallest_lent = 32 << 10;
  static constexpr Rank nobody = ~Rank{0};

  struct Route {
    Connection* connection = nullptr;  ///< Set once both lanes are open.
    bool shared = false;               ///< It is shm.
    Grant grant;                       ///< Of this rank's staging memory.
    /// The peer's staging memory.
    std::shared_ptr<const std::byte> view;
  };

  Task<> connect(Rank peer);
  [[nodiscard]] bool is_small(Rank peer, std::size_t size) const noexcept {
    return size <= (routes_[peer].shared ? always_small : largest_eager_message - lead);
  }
  [[nodiscard]] std::size_t staging_size() const noexcept { return lead + slot_count * (lead + piece_size); }
  [[nodiscard]] std::size_t offset_of(std::size_t slot) const noexcept { return lead + slot * (lead + piece_size); }
  Task<> wait_for_slots(std::size_t count);
  Operation<> send_frame(Rank to, std::size_t size);
  void send_slot(Rank to, std::size_t size);
  Task<> send_in_place(Rank to, Bytes piece);
  void free_slot(std::size_t slot) noexcept;
  const std::byte* check_piece(Rank from, std::size_t size, std::size_t received);
  const std::byte* find_staged(Rank from, Bytes description);
  [[nodiscard]] Error violation(Rank peer) const;

  Context& context_;
  const Roster& roster_;
  Links& links_;
  GroupStatistics& statistics_;
  Call call_;
  Call::Encoded header_{};
  Rank awaited_ = 0;
  std::uint64_t progress_ = 0;

  Buffer outgoing_;  ///< The frame of a small piece.
  Buffer frame_;     ///< The part of that which was last sent.
  Buffer incoming_;
  Buffer staging_;  ///< Made for the first large piece.
  std::vector<Route> routes_;
  std::vector<std::uint8_t> free_slots_;
  std::array<Rank, slot_count> readers_{};
  /// The caller's memory, where that is sent behind a slot's call. Dropping it stops all access.
  std::array<Buffer, slot_count> lent_;
  std::optional<std::pair<Rank, Error>> failed_send_;
  std::uint8_t reserved_slot_ = 0;
  std::optional<std::uint8_t> taken_slot_;  ///< In the peer's staging memory.
  /// For callbacks, which may outlive this.
  const std::shared_ptr<Exchange*> self_ = std::make_shared<Exchange*>(this);
};

}  // namespace yonder::group
