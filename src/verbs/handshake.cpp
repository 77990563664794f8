// Connects a queue pair. We move it through its states ourselves, as librdmacm would ignore the tuning.
#include "base/thread.hpp"
#include "verbs/failure.hpp"
#include "verbs/queue_pair.hpp"

namespace yonder::verbs {

void QueuePair::tune(ibv_qp_attr& attributes) {
  if (attributes.qp_state == IBV_QPS_RTR) {
    ibv_ah_attr& path = attributes.ah_attr;
    if (gid_ && path.is_global != 0 && path.grh.sgid_index != *gid_) {
      throw make_error(Errc::no_device,
                       "the connection manager uses GID {} of {} for this address, not GID {}; name that one, or "
                       "change default_roce_mode in configfs",
                       path.grh.sgid_index, domain_->nic().name(), *gid_);
    }
    attributes.min_rnr_timer = tuning_.rnr_timer;
    attributes.max_dest_rd_atomic = std::min(attributes.max_dest_rd_atomic, reads_in_);
    path.sl = tuning_.service_level.value_or(path.sl);
    path.grh.traffic_class = tuning_.traffic_class.value_or(path.grh.traffic_class);
  } else if (attributes.qp_state == IBV_QPS_RTS) {
    attributes.retry_cnt = tuning_.retry_count;
    attributes.rnr_retry = tuning_.rnr_retry_count;
    attributes.max_rd_atomic = reads_out_ = std::min(attributes.max_rd_atomic, reads_out_);
  }
}

void QueuePair::move_to(const Identifier& identifier, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  if (rdma_init_qp_attr(identifier.get(), &attributes, &mask) != 0) {
    // The handshake's state is gone, and with it the attributes.
    if (errno == EINVAL) throw handshake_error(identifier.device_name(), RDMA_CM_EVENT_DISCONNECTED, 0, false);
    throw call_error("rdma_init_qp_attr", identifier.device_name());
  }
  if (!traits_.iwarp) tune(attributes);
  if (const int error = ibv_modify_qp(native_, &attributes, mask)) {
    throw call_error("ibv_modify_qp", identifier.device_name(), error);
  }
}

void QueuePair::make_ready() {
  // The rights that go with INIT are known only now.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_to(*endpoint_->identifier, state);
}

rdma_conn_param QueuePair::begin_handshake(const rdma::ConnectOptions& options, bool incoming) {
  if (state_ != State::idle || incoming != incoming_) {
    throw Error(Errc::invalid_state,
                "connect takes a queue pair of a resolved link and accept one of a request, once");
  }
  std::vector<std::byte>& data = endpoint_->private_data;
  data.assign(options.private_data.begin(), options.private_data.end());
  if (traits_.siw) device::ProofTarget{proof_byte_->address, proof_byte_->remote_key}.append_to(data);
  reads_out_ = static_cast<std::uint8_t>(std::min<std::uint32_t>(reads_out_, options.reads_in_flight));
  reads_in_ = static_cast<std::uint8_t>(std::min<std::uint32_t>(reads_in_, options.reads_in_flight));
  state_ = State::connecting;
  timeout_ = options.timeout;
  began_ = Clock::now();
  set_deadline(timeout_);
  return {.private_data = data.data(),
          .private_data_len = static_cast<std::uint8_t>(data.size()),
          .responder_resources = reads_in_,
          .initiator_depth = reads_out_,
          .flow_control = 1,
          .retry_count = tuning_.retry_count,
          .rnr_retry_count = tuning_.rnr_retry_count,
          .srq = 0,
          .qp_num = native_->qp_num};
}

void QueuePair::connect_in_background(const rdma_conn_param& parameters) {
  start_thread("yonder-verbs", [endpoint = endpoint_, copy = parameters]() mutable {
    if (rdma_connect(endpoint->identifier->get(), &copy) == 0) return;
    endpoint->connect_error = errno;
    endpoint->bell->raise();
  }).detach();
}

void QueuePair::connect(const rdma::ConnectOptions& options) {
  const auto lock = engine().lock();
  rdma_conn_param parameters = begin_handshake(options, false);
  try {
    if (traits_.siw) {
      connect_in_background(parameters);
    } else if (rdma_connect(endpoint_->identifier->get(), &parameters) != 0) {
      throw call_error("rdma_connect", domain_->nic().name());
    }
    connect_pending_ = traits_.iwarp;
  } catch (...) {
    stop(current_error());
    engine().stop_failed();
  }
}

void QueuePair::accept(const rdma::ConnectOptions& options) {
  const auto lock = engine().lock();
  rdma_conn_param parameters = begin_handshake(options, true);
  try {
    make_ready();
    if (rdma_accept(endpoint_->identifier->get(), &parameters) != 0) {
      throw call_error("rdma_accept", domain_->nic().name());
    }
    state_ = State::accepting;
  } catch (...) {
    stop(current_error());
    engine().stop_failed();
  }
}

void QueuePair::establish(Bytes private_data) {
  report({.type = rdma::EventType::established, .private_data = {private_data.begin(), private_data.end()}});
  cancel_deadline();
  state_ = State::established;
  if (sends_->failed() || receives_->failed()) engine().stop_later(*this);
  inspect();
}

void QueuePair::handle(ManagerEvent& event) {
  const std::string& name = domain_->nic().name();
  Bytes data = event.private_data();
  switch (event.type) {
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      make_ready();
      if (rdma_establish(endpoint_->identifier->get()) != 0) throw call_error("rdma_establish", name);
      return establish(data);
    case RDMA_CM_EVENT_ESTABLISHED:
      // iWARP drivers differ in which of the two figures is ours.
      if (std::exchange(connect_pending_, false) && event.reads_out == 0 && event.reads_in == 0) reads_out_ = 0;
      if (incoming_) return greets() ? await_greeting() : establish({});
      proof_target_ = device::ProofTarget::take_from(data);
      establish(data);
      if (greets()) greet();
      return;
    case RDMA_CM_EVENT_DISCONNECTED:
      // The peer's last message of the handshake can be lost, or overtaken by its disconnect.
      if (state_ == State::accepting) establish({});
      if (state_ != State::connecting) return await_last_answers();
      [[fallthrough]];
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      connect_pending_ = false;
      if (state_ == State::established) return stop(ended_by_peer());
      return stop(handshake_error(name, event.type, event.status, !data.empty()), {data.begin(), data.end()});
    default: return;
  }
}

void QueuePair::time_out() noexcept {
  stop(make_error(Errc::timed_out,
                  "{} on {}: the peer did not answer within {} ms; check that it has an RDMA device and is running",
                  incoming_ ? "rdma_accept" : "rdma_connect", domain_->nic().name(), timeout_.count()));
}

}  // namespace yonder::verbs
