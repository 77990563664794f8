#include "soft/fault.hpp"

#include "base/errors.hpp"

namespace yonder::soft {
namespace {

struct Meaning {
  Errc code;
  std::string_view text;
};

Meaning meaning(Fault fault) noexcept {
  switch (fault) {
    case Fault::bad_key:
      return {Errc::remote_access, "its key is unknown, revoked or for another connection; use a live grant"};
    case Fault::out_of_bounds: return {Errc::remote_access, "its range leaves the grant; check offset and size"};
    case Fault::no_right: return {Errc::remote_access, "the grant lacks the right; grant it with that Access"};
    case Fault::bad_request: return {Errc::protocol, "it is malformed, unexpected or a misaligned atomic"};
    case Fault::no_receive:
      return {Errc::receiver_not_ready, "no receive was posted in time; post more, or sooner"};
    case Fault::too_long: return {Errc::message_too_large, "it is longer than the receive; raise the receive size"};
    case Fault::local: return {Errc::peer_lost, "the target could not use its own memory"};
    case Fault::bad_crc: return {Errc::protocol, "a frame's CRC is wrong; the link corrupts data"};
    case Fault::bad_version: return {Errc::protocol, "a frame has an unknown DDP or RDMAP version"};
    case Fault::bad_opcode: return {Errc::protocol, "a frame has an unexpected opcode"};
    case Fault::bad_queue: return {Errc::protocol, "a frame names the wrong queue"};
    case Fault::bad_sequence: return {Errc::protocol, "a message is out of sequence, or one too many"};
    case Fault::bad_offset: return {Errc::protocol, "a frame has the wrong offset in its message"};
    case Fault::cannot_invalidate:
      return {Errc::unsupported, "only a verbs program's type 2 window can be invalidated by a Send"};
    case Fault::none:
    case Fault::unknown: break;
  }
  return {Errc::protocol, "the reason is not a known one"};
}

}  // namespace

Error refused_by_peer(Fault fault, int native) noexcept {
  const Meaning why = meaning(fault);
  return {why.code, make_error(why.code, "the peer refused a request: {}", why.text).what(), Scope::connection,
          fault == Fault::local && native == 0 ? failed_at_target : native};
}

Error refused_here(Fault fault) noexcept {
  const Meaning why = meaning(fault);
  return make_error(why.code, "refused a request from the peer: {}", why.text).with(Scope::connection);
}

Error bad_local_memory() noexcept {
  return {Errc::local_access,
          "a request's own memory is not registered for this use, or was released while the request was posted"};
}

}  // namespace yonder::soft
