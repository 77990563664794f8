#pragma once

#include "soft/iwarp/encoder.hpp"
#include "soft/iwarp/mpa.hpp"
#include "soft/queues/inbound_stream.hpp"
#include "soft/queues/work.hpp"

namespace yonder::soft::iwarp {

/// Where the protocol's events go. The calls mean what those of `soft::QueuePair` do.
class Queues {
 public:
  virtual void retire(std::uint64_t released, std::uint64_t proved) noexcept = 0;
  /// Asked at the first segment of a message. The receive stays in place until it is completed.
  virtual const Receive* await_receive() noexcept = 0;
  [[nodiscard]] virtual bool drops_unreceived() const noexcept = 0;
  virtual void count_drop() noexcept = 0;
  virtual void complete_receive(std::uint32_t length, Errc status, const Marks* marks) noexcept = 0;
  virtual void stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept = 0;

 protected:
  ~Queues() = default;
};

/// What the requester and the responder of one connection share.
struct Channel {
  const Terms terms;
  Queues& queues;
  MemoryView& memory;
  InboundStream* const stream;  ///< If any.
  Encoder encoder{terms.crc};
  bool stopped = false;
  std::optional<Terminate> terminate{};  ///< To be sent as the last frame.

  /// These two return false, which halts their callers.
  [[gnu::cold]] bool stop(const Error& error, std::optional<std::uint64_t> culprit = {}) noexcept {
    stopped = true;
    queues.stop(error, culprit);
    return false;
  }
  [[gnu::cold]] bool refuse(Fault fault, std::optional<Segment> culprit = {},
                            std::optional<ReadRequest> read = {}) noexcept {
    terminate = {.fault = fault, .culprit = culprit, .read = read};
    return stop(refused_here(fault));
  }
};

}  // namespace yonder::soft::iwarp
