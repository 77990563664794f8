#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "yonder/error.hpp"

namespace yonder::device {
class AddressHandle;
}

namespace yonder::rdma {

enum class Opcode : std::uint8_t {
  send,
  write,
  read,
  fetch_add,
  compare_swap,
  bind,
  invalidate,
  receive,
  notice,  ///< A receive that a Write with immediate data has used up. Its own memory is untouched.
};

/// One piece of a scatter or gather list. A piece of no bytes is ignored, whatever its address and key.
struct Piece {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

/// Where a datagram goes: see `AddressHandle::destination`.
struct Destination {
  const device::AddressHandle* address = nullptr;
  std::uint32_t number = 0;
  std::uint32_t queue_key = 0;
};

/// A request for the send queue. The list is copied by the post; the memory that it names belongs to the device
/// until this request, or a later one, completes.
struct SendRequest {
  std::uint64_t id = 0;
  Opcode opcode = Opcode::send;
  /// Report success with a completion. A failure is always reported. An unsignalled request keeps its queue entry
  /// until a later one is signalled.
  bool signalled = true;
  /// Sends and writes: the post copies the bytes. Addresses are then plain pointers, and keys are ignored.
  bool inlined = false;
  /// Start only after earlier reads and atomics have completed.
  bool fenced = false;
  /// Writes: complete once the buffer is free, without proof that the bytes were placed.
  bool unconfirmed = false;
  /// Sends, and writes with immediate data: wake a receiver that has called `arm_solicited`.
  bool solicited = false;
  std::uint32_t remote_key = 0;
  std::uint64_t remote_address = 0;
  /// Atomics take one piece of 8 bytes, which receives the earlier value.
  std::span<const Piece> local{};
  std::uint64_t operand = 0;  ///< What to add, or to swap in.
  std::uint64_t compare = 0;
  /// Sends and writes: a number for the peer's completion, in host order. With it a write uses up a receive.
  std::optional<std::uint32_t> immediate{};
  const Destination* destination = nullptr;  ///< Datagrams only. The post copies it.
};

struct ReceiveRequest {
  std::uint64_t id = 0;
  std::span<const Piece> local{};
};

/// When `status` is not `ok`, only `id`, `native` and `queue_pair` are meaningful, and the queue pair has stopped.
struct Completion {
  std::uint64_t id;
  std::uint32_t length;  ///< The bytes that a receive took, or that a notice's Write placed.
  Errc status;
  Opcode opcode;
  std::uint16_t native;      ///< The verbs status, or 0.
  std::uint32_t queue_pair;  ///< Its number.
  std::uint32_t immediate;
  /// This and the next four are for datagrams: see `Datagram`.
  std::uint32_t sender_number;
  std::uint16_t sender_lid;
  std::uint8_t path_bits;  ///< Which of this port's LIDs it was sent to.
  std::uint8_t service_level : 4;
  bool has_header : 1;
  bool has_immediate : 1;
};

/// Requests before `count` were posted. If `error` is set, it says why the one at `count` was not.
struct Posted {
  std::size_t count = 0;
  Errc error = Errc::ok;
};

}  // namespace yonder::rdma
