#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"

namespace yonder::device {

/// What an established queue pair can do within the call, with no request and no completion. Local memory is given
/// by plain pointers, and all arguments fit in registers, since the call is most of a small operation's cost.
///
/// The send queue must be empty. False means that nothing was done, and that the request has to be posted, which
/// also reports whatever is wrong with it.
class Shortcut {
 public:
  /// The most bytes of one write or read.
  static constexpr std::uint32_t longest_copy = 256 << 10;

  /// The first four bytes of a Send, as they lie in memory.
  using Head = std::uint32_t;

  struct Taken {
    enum class Found : std::uint8_t { send, nothing_yet, no_room, must_poll };
    Found found = Found::must_poll;
    Head head = 0;
    std::size_t size = 0;  ///< Of the rest; also with `no_room`.
  };

  /// A hint that a write will follow. The trip of its first cache line then overlaps the work in between.
  void expect_write(std::uint32_t key, std::uint64_t address) const noexcept {
    if (key == latest_key_) claim_line(pointer_to(address + latest_shift_));
  }

  virtual bool write(std::uint32_t /*key*/, std::uint64_t /*address*/, const std::byte* /*from*/,
                     std::size_t /*size*/) noexcept {
    return false;
  }
  /// After false, `into` may have been zeroed.
  virtual bool read(std::uint32_t /*key*/, std::uint64_t /*address*/, std::byte* /*into*/,
                    std::size_t /*size*/) noexcept {
    return false;
  }
  virtual bool fetch_add(std::uint32_t /*key*/, std::uint64_t /*address*/, std::byte* /*before*/,
                         std::uint64_t /*addend*/) noexcept {
    return false;
  }
  virtual bool compare_swap(std::uint32_t /*key*/, std::uint64_t /*address*/, std::byte* /*before*/,
                            std::uint64_t /*desired*/, std::uint64_t /*expected*/) noexcept {
    return false;
  }

  virtual bool send(const std::byte* /*bytes*/, std::size_t /*size*/) noexcept { return false; }
  virtual bool send(Head /*head*/, const std::byte* /*rest*/, std::size_t /*size*/) noexcept { return false; }

  /// Sends messages that all have this head, from the first on, and returns how many.
  virtual std::size_t send_each(Head /*head*/, std::span<const Bytes> /*messages*/) noexcept { return 0; }

  /// A Send of only a head, which may wait for the next one, or for the engine's next turn.
  virtual bool send_soon(Head head) noexcept { return send(head, nullptr, 0); }

  /// Receives come back without the application's help, so a Send that waits for one may outlast the peer's end.
  virtual void expect_receives() noexcept = 0;

  /// Takes the next Send, using no receive, if it was sent with a head that has none of the `unwanted` bits and all
  /// earlier ones have been polled. It looks `tries` times, each about a nanosecond; or, for more than one on a
  /// slower wire, for as long as nothing else is held up.
  virtual Taken take(Head /*unwanted*/, std::byte* /*into*/, std::size_t /*room*/, unsigned /*tries*/) noexcept {
    return {};
  }

 protected:
  ~Shortcut() = default;

  /// Where the memory of the latest key was mapped. Only the application's thread uses them, and only to prefetch.
  std::uint32_t latest_key_ = 0;
  std::uint64_t latest_shift_ = 0;
};

}  // namespace yonder::device
