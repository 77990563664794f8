#include "verbs/failure.hpp"

#include <array>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "base/locked_memory.hpp"

namespace yonder::verbs {
namespace {

constexpr std::string_view raise_the_limit =
    "raise it with ulimit -l, LimitMEMLOCK= in a systemd unit or --ulimit memlock=-1 for a container";

Error with_native(const Error& error, int native) noexcept {
  return {code_of(error), error.what(), error.scope(), native};
}

/// As ulimit shows it.
std::optional<std::uint64_t> limit_in_kib() noexcept {
  const std::uint64_t limit = locked_memory_limit();
  if (limit == RLIM_INFINITY) return {};
  return limit / 1024;
}

Error advise(Errc code, std::string_view call, std::string_view device, int number,
             std::string_view advice) noexcept {
  return with_native(make_error(code, "{} on {}: {}; {}", call, device, strerrordesc_np(number), advice), number);
}

/// The reasons of InfiniBand's REJ message (IBA volume 1, 12.6.7.2).
Verdict judge_reject(int reason) noexcept {
  switch (reason) {
    case 1:
    case 3: return {Errc::rejected, "the peer is out of resources; try again later"};
    case 4: return {Errc::timed_out, "the peer gave up waiting; answer sooner, or raise its time-out"};
    case 8: return {Errc::refused, "nothing listens there; check that the server is running, and its port"};
    case 10: return {Errc::rejected, "the peer still holds an earlier connection; try again"};
    case 12: return {Errc::rejected, "the peer lacks the GID; use the same RoCE version at both ends"};
    case 26: return {Errc::rejected, "the peer cannot use the path MTU; give both ends the same MTU"};
    case 28: return {Errc::rejected, "the peer turned the connection down"};
    default: return {Errc::rejected, "the peer's connection manager refused the path; check the fabric's set-up"};
  }
}

Verdict judge_handshake(rdma_cm_event_type event, int status, bool has_private_data) noexcept {
  if (event == RDMA_CM_EVENT_REJECTED) {
    if (status > 0) return judge_reject(status);
    // iWARP gives an errno, and drivers differ in which one stands for a reject.
    return judge_reject(status == -ECONNREFUSED && !has_private_data ? 8 : 28);
  }
  if (status == -ETIMEDOUT) {
    return {Errc::timed_out, "the peer did not answer; check that it has an RDMA device, and the firewall"};
  }
  if (event == RDMA_CM_EVENT_UNREACHABLE || status == -EHOSTUNREACH) {
    return {Errc::unreachable, "the peer cannot be reached; check the address, the routes and the firewall"};
  }
  if (event == RDMA_CM_EVENT_DISCONNECTED) return {Errc::peer_lost, "the peer left during the handshake"};
  return {Errc::protocol, "the handshake failed; check that the peer is an RDMA server of the same kind"};
}

}  // namespace

Error call_error(std::string_view call, std::string_view device, int number) noexcept {
  number = std::abs(number);
  switch (number) {
    case ENOMEM:
      if (const auto limit = limit_in_kib()) {
        return with_native(make_error(Errc::limit_reached,
                                      "{} on {}: out of memory, or over the locked-memory limit of {} KiB; {}",
                                      call, device, *limit, raise_the_limit),
                           number);
      }
      return advise(Errc::out_of_memory, call, device, number, "use fewer or shallower queues, or free memory");
    case EPERM:
    case EACCES:
      return advise(Errc::system, call, device, number,
                    "check the rights to /dev/infiniband; a port below 1024 needs CAP_NET_BIND_SERVICE");
    case ENOENT:
    case ENODEV:
      return advise(Errc::no_device, call, device, number,
                    "load ib_uverbs and rdma_ucm, and give a container /dev/infiniband");
    case EIO:
      return advise(Errc::device_failure, call, device, number, "the device is gone or broken: see dmesg")
          .with(Scope::device);
    case EOPNOTSUPP:
    case ENOSYS: return advise(Errc::unsupported, call, device, number, "see what `yonder info` says it offers");
    case EINVAL:
      return advise(Errc::invalid_argument, call, device, number,
                    "compare the options with the limits that `yonder info` shows");
    default: return system_error(make_error(Errc::system, "{} on {}", call, device).what(), number);
  }
}

Error address_error(std::string_view call, std::string_view device, const rdma::Endpoint& peer, int number) {
  const std::string whole = fmt::format("{} for {}", call, peer.to_string());
  if (number != ETIMEDOUT && number != EHOSTUNREACH && number != ENETUNREACH)
    return call_error(whole, device, number);
  return advise(Errc::unreachable, whole, device, number,
                "check the peer's GID, and that ping reaches that address");
}

Error registration_error(std::string_view device, std::size_t size, int number) noexcept {
  // A limit of 0 gives EPERM.
  if (const auto limit = limit_in_kib(); limit && (number == ENOMEM || number == EPERM)) {
    return with_native(make_error(Errc::limit_reached,
                                  "ibv_reg_mr on {}: cannot pin {} bytes more under the locked-memory limit of "
                                  "{} KiB; {}",
                                  device, size, *limit, raise_the_limit),
                       number);
  }
  if (number == EFAULT) {
    return advise(Errc::local_access, "ibv_reg_mr", device, number,
                  "the memory must be mapped, and to be written to must be writable and not a file on disk");
  }
  return call_error(make_error(Errc::system, "ibv_reg_mr of {} bytes", size).what(), device, number);
}

Verdict judge(ibv_wc_status status, rdma::Opcode opcode) noexcept {
  constexpr Verdict too_large{Errc::message_too_large, "the message exceeds the receive; post larger receives"};
  constexpr Verdict refused{Errc::remote_access, "the peer refused the key, range or right; check its grant"};
  switch (status) {
    case IBV_WC_SUCCESS: return {Errc::ok, ""};
    case IBV_WC_WR_FLUSH_ERR: return {Errc::flushed, "the queue pair had stopped"};
    case IBV_WC_LOC_LEN_ERR: return too_large;
    case IBV_WC_LOC_QP_OP_ERR:
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_MW_BIND_ERR:
      return {Errc::local_access, "keep each buffer inside a live region that has the right for it"};
    case IBV_WC_REM_INV_REQ_ERR:
      return opcode == rdma::Opcode::send || opcode == rdma::Opcode::receive ? too_large : refused;
    case IBV_WC_REM_ACCESS_ERR: return refused;
    case IBV_WC_REM_OP_ERR:
      return {Errc::remote_access, "the peer's device could not use its buffer; check the peer's registration"};
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
      return {Errc::peer_silent, "check the peer's host and the link, and that both ends have the same MTU"};
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return {Errc::receiver_not_ready, "have the peer post receives sooner, or raise rnr_retry_count"};
    case peer_takes_no_reads: return {Errc::unsupported, "the peer takes no reads or atomics"};
    case cannot_register_sink:
      return {Errc::limit_reached, "an iWARP NIC pins a read's buffer once more while it lasts; raise ulimit -l"};
    case IBV_WC_BAD_RESP_ERR: return {Errc::protocol, "the peer's device answered wrongly; check its firmware"};
    default: return {Errc::device_failure, "see dmesg"};
  }
}

Error completion_error(std::string_view device, ibv_wc_status status, rdma::Opcode opcode) noexcept {
  constexpr std::array names{"a send",         "a write", "a read",        "a fetch-add",
                             "a compare-swap", "a bind",  "an invalidate", "a receive"};
  const Verdict verdict = judge(status, opcode);
  if (status == peer_takes_no_reads || status == cannot_register_sink) {
    return make_error(verdict.code, "cannot post {} on {}: {}", names[static_cast<std::size_t>(opcode)], device,
                      verdict.advice);
  }
  return with_native(
      make_error(verdict.code, "{} on {} completed with \"{}\"; {}", names[static_cast<std::size_t>(opcode)],
                 device, ibv_wc_status_str(status), verdict.advice),
      status);
}

Error retry_error(std::string_view device, const rdma::Endpoint& peer) noexcept try {
  return with_native(
      make_error(Errc::peer_silent,
                 "a request on {} to {} completed with \"{}\"; likely causes: a wrong PSN, queue pair number, LID "
                 "or GID in either side's endpoint, a peer that is not ready to receive or has gone, different "
                 "MTUs, or a link that is down",
                 device, peer.to_string(), ibv_wc_status_str(IBV_WC_RETRY_EXC_ERR)),
      IBV_WC_RETRY_EXC_ERR);
} catch (const std::bad_alloc&) {
  return {Errc::peer_silent, "the peer did not answer", Scope::operation, IBV_WC_RETRY_EXC_ERR};
}

Error handshake_error(std::string_view device, rdma_cm_event_type event, int status,
                      bool has_private_data) noexcept {
  const Verdict verdict = judge_handshake(event, status, has_private_data);
  return with_native(make_error(verdict.code, "{} on {}: {}", rdma_event_str(event), device, verdict.advice),
                     std::abs(status));
}

}  // namespace yonder::verbs
