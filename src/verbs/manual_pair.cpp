// The attributes of each move are those that ibv_modify_qp(3) lists for the type.
#include "verbs/manual_pair.hpp"

#include <algorithm>
#include <bit>

#include "verbs/failure.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {

using Type = rdma::QueuePairType;

ManualPair::ManualPair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup)
    : QueuePair(std::move(owner), setup), exit_(find_exit(domain_->nic(), setup.options.path)) {
  port_ = exit_.path.port;
  local_ = exit_.gid.address;
  facts_.local.lid = exit_.lid;
  facts_.local.gid = rdma::Gid::of(local_);
  facts_.local.psn = setup.options.psn.value_or(0);
  facts_.mtu = exit_.mtu;
  facts_.queue_key = setup.options.queue_key;
}

ManualPair::~ManualPair() {
  const auto lock = engine().lock();
  // An attached queue pair cannot be destroyed.
  for (const rdma::Endpoint& group : groups_) {
    const ibv_gid gid = native_gid(group.gid);
    ibv_detach_mcast(held_->queue_pair.get(), &gid, group.lid);
  }
  retire();
}

void ManualPair::release_native() noexcept {
  if (state_ != State::reset) {
    set_native_state(IBV_QPS_ERR);
    drain();
    set_native_state(IBV_QPS_RESET);
    collect();
  }
  native_ = nullptr;
}

Error ManualPair::failure_of(const Entry& entry) const noexcept {
  if (entry.status != IBV_WC_RETRY_EXC_ERR || !facts_.peer) return QueuePair::failure_of(entry);
  return retry_error(domain_->nic().name(), *facts_.peer);
}

void ManualPair::reset() {
  reserve_report();
  if (state_ != State::error) release_native();
  Hook<Engine>::unlink();
  sends_->close();
  sends_->entries.forget();
  receives_->forget();
  domain_->nic().read_events();  // Those of its last life.
  held_->event = EventContext::none;
  held_->drained = false;
  failure_.reset();
  facts_.peer.reset();
  facts_.mtu = exit_.mtu;
  peer = {};
  native_ = held_->queue_pair.get();
  state_ = State::reset;
  engine().stop_failed();
}

int ManualPair::to_init(ibv_qp_attr& attributes) const noexcept {
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = port_;
  return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == Type::datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
}

int ManualPair::to_receive(ibv_qp_attr& attributes, const rdma::MoveOptions& options) const {
  attributes.qp_state = IBV_QPS_RTR;
  if (!options.peer) return 0;
  const std::uint32_t mtu = options.tuning.path_mtu == 0 ? exit_.mtu : options.tuning.path_mtu;
  if (mtu > exit_.mtu) {
    throw make_error(Errc::invalid_argument,
                     "path_mtu is {}, but port {} of {} carries {}; raise the MTU of the link", mtu, port_,
                     domain_->nic().name(), exit_.mtu);
  }
  attributes.ah_attr = address_vector(exit_, *options.peer, options.tuning);
  attributes.path_mtu = static_cast<ibv_mtu>(std::countr_zero(mtu) - 7);
  attributes.dest_qp_num = options.peer->number;
  attributes.rq_psn = options.peer->psn;
  const Access access = type == Type::reliable ? options.access : options.access & Access::write;
  attributes.qp_access_flags = domain_->native_access(access) & ~static_cast<unsigned>(IBV_ACCESS_LOCAL_WRITE);
  const int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_ACCESS_FLAGS;
  if (type != Type::reliable) return mask;
  attributes.max_dest_rd_atomic = static_cast<std::uint8_t>(options.reads_in_flight);
  attributes.min_rnr_timer = options.tuning.rnr_timer;
  return mask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int ManualPair::to_send(ibv_qp_attr& attributes, const rdma::MoveOptions& options) const noexcept {
  attributes.qp_state = IBV_QPS_RTS;
  if (state_ == State::ready_to_send) return 0;
  attributes.sq_psn = options.psn.value_or(facts_.local.psn);
  if (type != Type::reliable) return IBV_QP_SQ_PSN;
  attributes.retry_cnt = std::min<std::uint8_t>(options.tuning.retry_count, traits_.rxe ? 6 : 7);
  attributes.timeout = options.tuning.ack_timeout
                           ? acknowledgement_timeout(*options.tuning.ack_timeout)
                           : acknowledgement_timeout(options.timeout / (attributes.retry_cnt + 1));
  attributes.rnr_retry = options.tuning.rnr_retry_count;
  attributes.max_rd_atomic = static_cast<std::uint8_t>(options.reads_in_flight);
  return IBV_QP_SQ_PSN | IBV_QP_RETRY_CNT | IBV_QP_TIMEOUT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

void ManualPair::change_state(rdma::QueuePairState state, const rdma::MoveOptions& options) {
  const auto lock = engine().lock();
  if (state == State::error) return disconnect();
  if (state == State::reset) return reset();
  if (state_ == State::error) throw Error(Errc::invalid_state, "the queue pair has just stopped; move it to reset");
  check(options.tuning);
  ibv_qp_attr attributes{};
  attributes.qkey = options.queue_key.value_or(facts_.queue_key);
  int mask = IBV_QP_STATE | (type == Type::datagram && options.queue_key ? IBV_QP_QKEY : 0);
  switch (state) {
    case State::init: mask |= to_init(attributes); break;
    case State::ready_to_receive: mask |= to_receive(attributes, options); break;
    default: mask |= to_send(attributes, options);
  }
  if (const int error = ibv_modify_qp(native_, &attributes, mask)) {
    const std::string& name = domain_->nic().name();
    if (error == EPERM && attributes.qkey >> 31 != 0) {
      throw make_error(Errc::invalid_argument, "{} keeps queue keys with the top bit set for privileged users",
                       name);
    }
    if (!options.peer || state != State::ready_to_receive) throw call_error("ibv_modify_qp", name, error);
    throw address_error("ibv_modify_qp", name, *options.peer, error);
  }
  state_ = state;
  facts_.queue_key = attributes.qkey;
  if ((mask & IBV_QP_SQ_PSN) != 0) facts_.local.psn = attributes.sq_psn;
  if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) reads_ = attributes.max_rd_atomic > 0;
  if ((mask & IBV_QP_AV) != 0) {
    facts_.peer = options.peer;
    facts_.mtu = 128U << attributes.path_mtu;
    peer = options.peer.value_or(rdma::Endpoint{}).gid.address();
  }
  if (state == State::ready_to_send) {
    sends_->open({.native = native_, .reads = reads_, .mtu = facts_.mtu, .queue_key = facts_.queue_key});
  }
}

std::vector<rdma::Endpoint>::iterator ManualPair::find_group(const rdma::Endpoint& group) noexcept {
  return std::ranges::find_if(
      groups_, [&](const rdma::Endpoint& known) { return known.gid == group.gid && known.lid == group.lid; });
}

void ManualPair::attach(const rdma::Endpoint& group) {
  const auto lock = engine().lock();
  if (find_group(group) != groups_.end()) return;
  groups_.push_back(group);
  const ibv_gid gid = native_gid(group.gid);
  if (const int error = ibv_attach_mcast(held_->queue_pair.get(), &gid, group.lid)) {
    groups_.pop_back();
    throw address_error("ibv_attach_mcast", domain_->nic().name(), group, error);
  }
}

void ManualPair::detach(const rdma::Endpoint& group) {
  const auto lock = engine().lock();
  const auto known = find_group(group);
  if (known == groups_.end()) {
    throw make_error(Errc::invalid_argument, "the queue pair is not attached to {}", group.gid.address().host());
  }
  const ibv_gid gid = native_gid(group.gid);
  if (const int error = ibv_detach_mcast(held_->queue_pair.get(), &gid, group.lid)) {
    throw call_error("ibv_detach_mcast", domain_->nic().name(), error);
  }
  groups_.erase(known);
}

}  // namespace yonder::verbs
