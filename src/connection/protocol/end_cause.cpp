#include "connection/protocol/end_cause.hpp"

#include "base/errors.hpp"

namespace yonder::detail {
namespace {

std::string_view explain(Errc status) noexcept {
  switch (status) {
    case Errc::remote_access:
      return "the peer refused a request's key, range or right; use a live grant, within its size and rights";
    case Errc::local_access:
      return "a request's own memory was not registered, or was released while it was posted";
    case Errc::message_too_large: return "a message was longer than its receive; raise receive_size";
    case Errc::receiver_not_ready:
      return "the peer posted no receive in time; raise its receive_depth, or rnr_retry_count";
    case Errc::peer_lost:
    case Errc::peer_silent: return "the peer stopped acknowledging; check its process, its host and the link";
    default: return "the device failed a request";
  }
}

}  // namespace

void EndCause::note_failed_request(const rdma::Completion& completion, std::string_view device_name) noexcept {
  if (completion.status == Errc::flushed || request) return;
  const Error error = make_error(completion.status, "{} (device {}, status {})", explain(completion.status),
                                 device_name, completion.native);
  request = Error(completion.status, error.what(), Scope::connection, completion.native);
}

Error EndCause::decide(bool orderly, std::string_view peer_name) const noexcept {
  const bool refused = request && request->code() != Errc::peer_lost && request->code() != Errc::peer_silent;
  Error cause(Errc::closed, "the connection is closed");
  if (own) {
    cause = *own;
  } else if (!orderly || refused) {
    const Error lost(Errc::peer_lost,
                     "the peer died, failed or dropped the connection without closing it; see its log");
    cause = !hung_up() && (!refused || device->code() == request->code()) ? *device : request.value_or(lost);
  }
  if (std::string_view(cause.what()).find(peer_name) == std::string_view::npos) cause = cause.prefixed(peer_name);
  return cause.scope() == Scope::device ? cause : cause.with(Scope::connection);
}

}  // namespace yonder::detail
