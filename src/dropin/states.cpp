// ibv_modify_qp: which attributes each move takes, and what they mean to the device.
#include "dropin/objects.hpp"

namespace yonder::dropin {
namespace {

using namespace std::chrono_literals;
using State = rdma::QueuePairState;

struct Rule {
  int required;
  int optional;
};

/// The table of the InfiniBand specification, 11.2.5.2, without alternate paths. Nothing for an illegal move.
std::optional<Rule> rule_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) noexcept {
  const bool reliable = type == IBV_QPT_RC;
  const bool datagram = type == IBV_QPT_UD;
  const int admission = datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT | admission;
  const int while_sending =
      IBV_QP_CUR_STATE | admission | (reliable ? IBV_QP_MIN_RNR_TIMER : 0) | (datagram ? 0 : IBV_QP_PATH_MIG_STATE);
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Rule{0, 0};
  if (to == IBV_QPS_INIT && from == IBV_QPS_RESET) return Rule{place, 0};
  if (to == IBV_QPS_INIT && from == IBV_QPS_INIT) return Rule{0, place};
  if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
    return Rule{(datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                    (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
                IBV_QP_PKEY_INDEX | admission};
  }
  if (to == IBV_QPS_RTS && from == IBV_QPS_RTR) {
    const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    return Rule{IBV_QP_SQ_PSN | (reliable ? retries : 0), while_sending};
  }
  if (to == IBV_QPS_RTS && from == IBV_QPS_RTS) return Rule{0, while_sending};
  return {};
}

ibv_qp_attr merged(ibv_qp_attr all, const ibv_qp_attr& wanted, int mask) noexcept {
  const auto take = [&](int flag, auto field) {
    if ((mask & flag) != 0) all.*field = wanted.*field;
  };
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  // Linux drops the upper bits too.
  all.rq_psn &= rdma::max_number;
  all.sq_psn &= rdma::max_number;
  return all;
}

void check_values(const ibv_qp_attr& all, int mask) {
  const std::uint32_t most_reads = Runtime::get().device.attributes().limits.reads_in_flight;
  require((mask & IBV_QP_PORT) == 0 || all.port_num == the_port, "the device has port 1 only");
  require(all.pkey_index == 0, "the port has one partition key");
  require((mask & IBV_QP_PATH_MTU) == 0 || (all.path_mtu >= IBV_MTU_256 && all.path_mtu <= IBV_MTU_4096),
          "no such MTU");
  require(all.timeout < 32 && all.min_rnr_timer < 32, "a timer is above 31");
  require(all.max_rd_atomic <= most_reads && all.max_dest_rd_atomic <= most_reads, "too many reads in flight");
}

/// The peer is a process, which may have to wait for a core; so neither wait is as short as a NIC's may be.
void set_patience(rdma::MoveOptions& options, const ibv_qp_attr& all) noexcept {
  const auto attempts = (4096ns * (std::int64_t{1} << all.timeout)) * (all.retry_cnt % 8 + 1);
  options.timeout = all.timeout == 0 ? 24h
                                     : std::max<std::chrono::milliseconds>(
                                           std::chrono::ceil<std::chrono::milliseconds>(attempts), 5s);
  // The device counts at the receiver. Both ends of a connection nearly always ask for the same.
  if (all.rnr_retry < 7) options.tuning.receive_wait = 655ms * (all.rnr_retry + 1);
}

rdma::MoveOptions move_options(ibv_qp_type type, ibv_qp_state to, const ibv_qp_attr& all) {
  rdma::MoveOptions options{.queue_key = all.qkey, .psn = all.sq_psn, .access = access_from(all.qp_access_flags)};
  if (to == IBV_QPS_RTR && type != IBV_QPT_UD) {
    options.peer = {.gid = destination_of(all.ah_attr), .number = all.dest_qp_num, .psn = all.rq_psn};
  }
  if (to == IBV_QPS_RTS && type == IBV_QPT_RC) set_patience(options, all);
  return options;
}

State state_for(ibv_qp_state state) noexcept {
  static_assert(static_cast<int>(State::ready_to_send) == IBV_QPS_RTS);
  return state == IBV_QPS_ERR ? State::error : static_cast<State>(state);
}

}  // namespace

int required_attributes(ibv_qp_type type, ibv_qp_state to) {
  return rule_for(type, static_cast<ibv_qp_state>(to - 1), to).value().required;
}

ibv_qp_state Pair::refresh_state() {
  if (qp_base.state != IBV_QPS_RESET && pair.status().state == State::error) qp_base.state = IBV_QPS_ERR;
  return qp_base.state;
}

void Pair::modify(const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_state from = refresh_state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : from;
  if (to == IBV_QPS_SQD) fail_as_unsupported("IBV_QPS_SQD");
  if ((mask & (IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT)) != 0) {
    fail_as_unsupported("ibv_modify_qp with an alternate path, new limits or a rate");
  }
  const std::optional<Rule> rule = rule_for(qp_base.qp_type, from, to);
  if (!rule) fail(EINVAL, "the queue pair cannot make that move");
  require((mask & rule->required) == rule->required, "the move lacks an attribute that it needs");
  require((mask & ~(rule->required | rule->optional | IBV_QP_STATE)) == 0, "the move does not take an attribute");
  const ibv_qp_attr all = to == IBV_QPS_RESET ? ibv_qp_attr{} : merged(attributes, wanted, mask);
  check_values(all, mask);

  const bool joins_manager = to == IBV_QPS_RTR && qp_base.qp_type == IBV_QPT_RC && all.dest_qp_num == managed_peer;
  if (managed || joins_manager) {
    if (spent && to == IBV_QPS_INIT) {
      fail_as_unsupported("using a queue pair again after the connection manager has");
    }
    if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) pair.disconnect();
    managed = true;
    spent = spent || to == IBV_QPS_RESET;
  } else {
    if (to == IBV_QPS_RTS && access_from(all.qp_access_flags) != access_from(attributes.qp_access_flags)) {
      fail_as_unsupported("changing a queue pair's access flags after the move to RTR");
    }
    pair.move_to(state_for(to), move_options(qp_base.qp_type, to, all));
  }
  attributes = all;
  qp_base.state = to;
}

}  // namespace yonder::dropin
