// How the connection tier moves data through a queue pair: one call down, and one call up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "device/access_counts.hpp"
#include "device/stream.hpp"

namespace yonder::device {

/// Four bytes that go in front of a Send's payload, as they lie in memory. They mean nothing to the device.
using Prefix = std::uint32_t;

/// One Send, Write, Read or atomic on one piece of memory. It is the only record of a request above the device,
/// which reads it in place and keeps no pointer to it.
struct Step {
  struct Flags {
    bool prefixed = false;     ///< A Send that starts with `prefix`.
    bool deferrable = false;   ///< A Send that may wait for the next one, or for the engine's next turn.
    bool unconfirmed = false;  ///< Only on a Write. This and the next are as in `rdma::SendRequest`.
    bool fenced = false;
    bool registered = false;  ///< `local_key` is valid. Otherwise the memory may be used only within the call.
  };

  rdma::Opcode opcode;
  Flags flags;
  std::uint32_t local_key;
  union {
    std::uint32_t remote_key;
    Prefix prefix;
  };
  std::byte* data;
  std::uint64_t size;  ///< Without the prefix. It is 8 for an atomic, and 0 only for a Send.
  void* owner;         ///< This and a Send's `pieces` are the caller's own.
  union {
    std::uint64_t remote_address;
    std::uint64_t pieces;
  };
  std::uint64_t operand;  ///< These two are set only for an atomic.
  std::uint64_t compare;

  [[nodiscard]] std::size_t prefix_size() const noexcept { return flags.prefixed ? sizeof(Prefix) : 0; }
  [[nodiscard]] bool streamed() const noexcept { return is_streamed(opcode, remote_key, remote_address); }
};

/// The answer to a run of steps: the first `done` are finished, and the next `posted` have taken a send queue entry
/// each. If any are left, the first of them needs registered memory, with a Send's prefix inside it.
struct Submitted {
  std::uint32_t done = 0;
  std::uint32_t posted = 0;
};

struct Received {
  enum class Status : std::uint8_t {
    done,
    nothing_yet,
    too_long,   ///< It stays where it is.
    must_poll,  ///< What comes next will arrive as a completion.
  };
  Status status = Status::must_poll;
  Prefix prefix = 0;
  std::size_t size = 0;  ///< Without the prefix; also with `too_long`.
};

/// Gives memory of this size that lasts until a withdrawn step completes, or throws.
using MakeCopy = std::function<std::byte*(std::size_t)>;

/// That of an established reliable queue pair, for the one thread that uses its engine.
class DataPath {
 public:
  /// Work request ids count on in this many low bits, and wrap around there.
  static constexpr unsigned counted_bits = 19;
  static constexpr std::uint64_t id_after(std::uint64_t id, std::uint64_t count) noexcept {
    constexpr std::uint64_t mask = (std::uint64_t{1} << counted_bits) - 1;
    return (id & ~mask) | ((id + count) & mask);
  }

  /// Takes steps in order, with one doorbell. The caller has checked them against the device's limits and
  /// capabilities, and has a free send queue entry for each.
  ///
  /// Posted steps have ids from `first_id` on, and complete in order. The device chooses which of them report their
  /// success, and that vouches for those before. It always reports a failure, and always comes to report on a step
  /// that is not an inlined Send with a prefix. Of those, fewer than half the queue's depth stay unreported.
  virtual Submitted submit(std::span<const Step> steps, std::uint64_t first_id) noexcept = 0;

  /// A matched receive that ends within the call, with no receive request and no completion. It takes the next Send
  /// if that has a prefix with none of the bits of `mask`, and all earlier ones have been polled. With `patient` it
  /// polls the wire for a few microseconds first.
  virtual Received receive(Prefix /*mask*/, std::byte* /*into*/, std::size_t /*room*/, bool /*patient*/) noexcept {
    return {};
  }

  /// Receives come back without the application's help, so a Send that waits for one may outlast the peer's end.
  virtual void expect_receives() noexcept {}

  /// Before the first step, if `withdraw` may be called. Only for a device that is not `offloaded`.
  virtual void expect_withdrawals() noexcept {}
  /// Unless it throws, nothing touches the memory of this posted step any more. The step still completes in its
  /// turn.
  ///
  /// With `copy`, which a Send needs, what is left of a Send, a Write or an atomic is carried out from the memory
  /// that it gives. Otherwise the step goes no further than it has got. A late response is dropped.
  virtual void withdraw(std::uint64_t /*id*/, const MakeCopy& /*copy*/) {}

  /// The peer's memory under this key, if a Read of it would be a copy by this process. It stays mapped for as long
  /// as the pointer lives.
  virtual std::shared_ptr<const std::byte> map_for_reading(std::uint32_t /*key*/, std::uint64_t /*address*/,
                                                           std::uint64_t /*size*/) noexcept {
    return {};
  }

  /// A hint that a Write will follow. The trip of its first cache line then overlaps the work in between.
  void prefetch_for_write(std::uint32_t key, std::uint64_t address) const noexcept {
    if (key == mapped_key_) claim_line(pointer_to(address + mapped_offset_));
  }

  /// A posted Send or Write of at most this many bytes, with its prefix, is copied by the post and needs no key.
  std::uint32_t inline_size = 0;
  /// It is a NIC: it sends what is posted with no help from this process, and `receive` never finds anything.
  bool offloaded = false;
  /// The peer reads pool memory by itself, with one copy.
  bool shares_pool = false;
  /// What the peer has done to our memory, if the device knows. Any thread may read it.
  const AccessCounts* served = nullptr;
  /// If set, the peer takes its `served` from here, so the caller keeps its counts in this place.
  AccessCounts* requested = nullptr;

 protected:
  ~DataPath() = default;

  /// Where the peer's memory of one key is mapped here, relative to its remote address.
  std::uint32_t mapped_key_ = 0;
  std::uint64_t mapped_offset_ = 0;
};

}  // namespace yonder::device
