// Turns the numbers that verbs reports into errors that name the call, the device, the cause and the usual fix.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstddef>
#include <string_view>

#include "base/errors.hpp"
#include "yonder/rdma/endpoint.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::verbs {

/// `number` is an errno of either sign: some providers negate it.
[[gnu::cold]] Error call_error(std::string_view call, std::string_view device, int number = errno) noexcept;
[[gnu::cold]] Error registration_error(std::string_view device, std::size_t size, int number) noexcept;

/// For a call that takes a peer's or a group's address. On RoCE, it asks the neighbour for its MAC address.
[[gnu::cold]] Error address_error(std::string_view call, std::string_view device, const rdma::Endpoint& peer,
                                  int number);

/// Our own statuses, for steps that were never posted. Their numbers are those of reliable datagrams, which no
/// device has.
inline constexpr ibv_wc_status peer_takes_no_reads = IBV_WC_REM_INV_RD_REQ_ERR;
inline constexpr ibv_wc_status cannot_register_sink = IBV_WC_LOC_RDD_VIOL_ERR;

/// What a failed work completion means.
struct Verdict {
  Errc code;
  std::string_view advice;
};
Verdict judge(ibv_wc_status status, rdma::Opcode opcode) noexcept;
[[gnu::cold]] Error completion_error(std::string_view device, ibv_wc_status status, rdma::Opcode opcode) noexcept;

/// For a queue pair that was connected by hand, where a silent peer has more causes.
[[gnu::cold]] Error retry_error(std::string_view device, const rdma::Endpoint& peer) noexcept;

/// Why a connect or accept failed, from the connection manager's event.
[[gnu::cold]] Error handshake_error(std::string_view device, rdma_cm_event_type event, int status,
                                    bool has_private_data) noexcept;

}  // namespace yonder::verbs
