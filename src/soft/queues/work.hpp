// Posted requests, as the soft device keeps them.
#pragma once

#include "base/ring_queue.hpp"
#include "device/stream.hpp"
#include "soft/memory/memory_view.hpp"

namespace yonder::soft {

inline constexpr std::uint32_t max_request_size = 1U << 31;
inline constexpr std::uint32_t max_inline_size = 1024;

/// As the operand of a Send with immediate data, it makes that a Send with Invalidate, and the data the key.
inline constexpr std::uint64_t invalidating_operand = 0x696e'7661'6c69'6421;

/// A posted send request. Requests are numbered in the order posted.
struct Work {
  std::uint64_t id;
  PieceList local;
  std::uint64_t remote_address;
  std::uint64_t operand;
  std::uint64_t compare;
  std::uint32_t remote_key;
  std::uint32_t immediate;
  rdma::Opcode opcode;
  bool signalled;
  bool fenced;
  bool needs_proof;  ///< It completes when the peer confirms it, not when its bytes have left.
  bool has_immediate;
  bool solicited;  ///< Only if it takes a receive.

  [[nodiscard]] bool marked() const noexcept { return has_immediate || solicited; }
  [[nodiscard]] bool invalidates() const noexcept {
    return has_immediate && opcode == rdma::Opcode::send && operand == invalidating_operand;
  }
  [[nodiscard]] bool streamed() const noexcept { return device::is_streamed(opcode, remote_key, remote_address); }
};

struct Receive {
  std::uint64_t id;
  PieceList local;
};

/// What a message brings besides its bytes.
struct Marks {
  std::optional<std::uint32_t> immediate{};
  bool solicited = false;
  bool notice = false;                           ///< It is a Write.
  std::optional<std::uint32_t> sender_number{};  ///< It is a datagram.
  bool over_ipv6 = false;                        ///< That is how the datagram came.
  std::uint32_t invalidated = 0;                 ///< The key that it ends, if any.
};

constexpr bool is_atomic(rdma::Opcode opcode) noexcept {
  return opcode == rdma::Opcode::fetch_add || opcode == rdma::Opcode::compare_swap;
}

/// Copies the pieces that have any bytes to `storage`.
inline Errc store_list(std::span<const rdma::Piece> pieces, std::uint32_t limit, std::byte* storage,
                       PieceList& list) noexcept {
  if (pieces.size() > limit) return Errc::invalid_argument;
  auto* stored = reinterpret_cast<rdma::Piece*>(storage);
  std::uint64_t length = 0;
  std::uint32_t count = 0;
  for (const rdma::Piece& piece : pieces) {
    if (piece.length > 0) new (stored + count++) rdma::Piece(piece);
    length += piece.length;
  }
  list = {stored, count, static_cast<std::uint32_t>(length), false};
  return length > max_request_size ? Errc::message_too_large : Errc::ok;
}

/// Receives, with room for their lists.
class ReceiveRing : public RingQueue<Receive> {
 public:
  ReceiveRing(std::uint32_t depth, std::uint32_t list_length)
      : RingQueue(depth),
        list_length_(list_length),
        lists_(std::make_unique_for_overwrite<std::byte[]>(places() * list_length * sizeof(rdma::Piece))) {}

  /// The caller has seen that there is room.
  Errc add(const rdma::ReceiveRequest& request, bool in_front = false) noexcept {
    const std::uint64_t number = in_front ? head() - 1 : tail();
    std::byte* storage = &lists_[place(number) * list_length_ * sizeof(rdma::Piece)];
    const Errc stored = store_list(request.local, list_length_, storage, (*this)[number].local);
    if (stored == Errc::ok) [[likely]]
      (in_front ? push_front() : push()).id = request.id;
    return stored;
  }

 private:
  std::uint32_t list_length_;
  std::unique_ptr<std::byte[]> lists_;
};

}  // namespace yonder::soft
