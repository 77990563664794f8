#include "verbs/linked_pair.hpp"

#include <endian.h>

#include <atomic>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {
namespace {

using namespace std::chrono_literals;

void dispose_in_background(std::shared_ptr<NativePair> held) noexcept {
  try {
    auto box = std::make_shared<std::shared_ptr<NativePair>>(std::move(held));
    start_thread("yonder-verbs", [box] { box->reset(); }).detach();
  } catch (...) {
    log::write(log::Area::verbs, log::Level::warn, "had to wait for a connect: {}", current_error().what());
  }
}

}  // namespace

LinkedPair::LinkedPair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup)
    : QueuePair(std::move(owner), setup) {
  auto& link = static_cast<Link&>(*setup.link);
  if (!link.identifier || !link.ready) {
    throw Error(Errc::invalid_state, "a queue pair needs a link that is resolved, and has not failed or been used");
  }
  if (traits_.iwarp) proof_byte_ = domain_->allocate(1, traits_.siw ? Access::read | Access::write : Access::write);
  move_to(*link.identifier, IBV_QPS_INIT);
  link.identifier->move_to(engine().manager());

  state_ = State::init;
  held_->identifier = std::move(link.identifier);
  held_->identifier->report_to(this);
  peer = link.peer;
  local_ = link.local;
  incoming_ = link.incoming;
  port_ = link.port;
  reads_out_ = std::min(link.reads_out, traits_.reads_out);
  reads_in_ = std::min(link.reads_in, traits_.reads_in);
  gid_ = link.selector.gid;
  tuning_ = link.tuning;
  proof_target_ = link.proof_target;

  facts_.local.gid =
      traits_.iwarp ? rdma::Gid::of(local_) : gid_from(held_->identifier->get()->route.addr.addr.ibaddr.sgid);
}

LinkedPair::~LinkedPair() {
  const auto lock = engine().lock();
  retire();
}

void* LinkedPair::native_id() const noexcept {
  const auto lock = engine().lock();
  return held_ ? held_->identifier->get() : nullptr;
}

void LinkedPair::release_native() noexcept {
  const bool connected = state_ >= State::ready_to_receive;
  // iWARP closes its stream in good order only from a queue pair that still works.
  if (connected && traits_.iwarp) rdma_disconnect(held_->identifier->get());
  set_native_state(IBV_QPS_ERR);
  if (connected && !traits_.iwarp) rdma_disconnect(held_->identifier->get());
  drain();
  native_ = nullptr;
  held_->identifier->report_to(nullptr);
  if (connect_pending_) {
    dispose_in_background(std::move(held_));
    return;
  }
  held_->queue_pair.reset();
  collect();
  // That of a connection stays, to repeat a disconnect request that is lost.
  if (state_ != State::ready_to_send) held_.reset();
}

void LinkedPair::inspect() noexcept {
  if (state_ == State::error) return;
  if (const int error = held_->connect_error) {
    connect_pending_ = false;
    return stop(call_error("rdma_connect", domain_->nic().name(), error));
  }
  QueuePair::inspect();
}

void LinkedPair::tune(ibv_qp_attr& attributes) {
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
    const rdma_route& route = held_->identifier->get()->route;
    facts_.peer = rdma::Endpoint{path.dlid, gid_from(route.addr.addr.ibaddr.dgid), attributes.dest_qp_num,
                                 attributes.rq_psn & rdma::max_number};
    // On RoCE, the LIDs of a path record are undefined.
    if (path.dlid != 0 && route.num_paths > 0) facts_.local.lid = be16toh(route.path_rec->slid);
    facts_.mtu = 128U << attributes.path_mtu;
    path.sl = tuning_.service_level.value_or(path.sl);
    path.grh.traffic_class = tuning_.traffic_class.value_or(path.grh.traffic_class);
  } else if (attributes.qp_state == IBV_QPS_RTS) {
    facts_.local.psn = attributes.sq_psn & rdma::max_number;
    if (tuning_.ack_timeout) attributes.timeout = acknowledgement_timeout(*tuning_.ack_timeout);
    attributes.retry_cnt = tuning_.retry_count;
    attributes.rnr_retry = tuning_.rnr_retry_count;
    attributes.max_rd_atomic = reads_out_ = std::min(attributes.max_rd_atomic, reads_out_);
  }
}

void LinkedPair::move_to(const Identifier& identifier, ibv_qp_state state) {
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

void LinkedPair::make_ready() {
  // The rights that go with INIT are known only now.
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_to(*held_->identifier, state);
}

rdma_conn_param LinkedPair::begin_handshake(const rdma::ConnectOptions& options, bool incoming) {
  if (state_ != State::init || begun_ || incoming != incoming_) {
    throw Error(Errc::invalid_state,
                "connect takes a queue pair of a resolved link and accept one of a request, once");
  }
  std::vector<std::byte>& data = held_->private_data;
  data.assign(options.private_data.begin(), options.private_data.end());
  if (traits_.siw) device::ProofTarget{proof_byte_->address, proof_byte_->remote_key}.append_to(data);
  reads_out_ = static_cast<std::uint8_t>(std::min<std::uint32_t>(reads_out_, options.reads_in_flight));
  reads_in_ = static_cast<std::uint8_t>(std::min<std::uint32_t>(reads_in_, options.reads_in_flight));
  begun_ = true;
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
          .srq = shared_ ? std::uint8_t{1} : std::uint8_t{0},
          .qp_num = native_->qp_num};
}

void LinkedPair::connect_in_background(const rdma_conn_param& parameters) {
  start_thread("yonder-verbs", [held = held_, copy = parameters]() mutable {
    if (rdma_connect(held->identifier->get(), &copy) == 0) return;
    held->connect_error = errno;
    held->wakeup->raise();
  }).detach();
}

void LinkedPair::connect(const rdma::ConnectOptions& options) {
  const auto lock = engine().lock();
  rdma_conn_param parameters = begin_handshake(options, false);
  try {
    if (traits_.siw) {
      connect_in_background(parameters);
    } else if (rdma_connect(held_->identifier->get(), &parameters) != 0) {
      throw call_error("rdma_connect", domain_->nic().name());
    }
    connect_pending_ = traits_.iwarp;
  } catch (...) {
    stop(current_error());
    engine().stop_failed();
  }
}

void LinkedPair::accept(const rdma::ConnectOptions& options) {
  const auto lock = engine().lock();
  rdma_conn_param parameters = begin_handshake(options, true);
  try {
    make_ready();
    if (rdma_accept(held_->identifier->get(), &parameters) != 0) {
      throw call_error("rdma_accept", domain_->nic().name());
    }
    state_ = State::ready_to_receive;
  } catch (...) {
    stop(current_error());
    engine().stop_failed();
  }
}

void LinkedPair::establish(Bytes private_data) {
  report({.type = rdma::EventType::established, .private_data = {private_data.begin(), private_data.end()}});
  cancel_deadline();
  state_ = State::ready_to_send;
  sends_->open({.native = native_,
                .reads = reads_out_ > 0,
                .proof_target = proof_target_,
                .proof_sink = proof_byte_ ? ibv_sge{proof_byte_->address, 1, proof_byte_->local_key} : ibv_sge{}});
  local_ = held_->identifier->local_address();
  if (traits_.iwarp) facts_.peer = rdma::Endpoint{.gid = rdma::Gid::of(peer)};
  if (sends_->entries.failed() || receives_->failed()) engine().stop_later(*this);
  inspect();
}

void LinkedPair::handle(ManagerEvent& event) {
  const std::string& name = domain_->nic().name();
  Bytes data = event.private_data();
  switch (event.type) {
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      make_ready();
      if (rdma_establish(held_->identifier->get()) != 0) throw call_error("rdma_establish", name);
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
      if (state_ == State::ready_to_receive) establish({});
      if (state_ != State::init) return await_last_acks();
      [[fallthrough]];
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
      connect_pending_ = false;
      if (state_ == State::ready_to_send) return stop(ended_by_peer());
      return stop(handshake_error(name, event.type, event.status, !data.empty()), {data.begin(), data.end()});
    default: return;
  }
}

void LinkedPair::time_out() noexcept {
  stop(make_error(Errc::timed_out,
                  "{} on {}: the peer did not answer within {} ms; check that it has an RDMA device and is running",
                  incoming_ ? "rdma_accept" : "rdma_connect", domain_->nic().name(), timeout_.count()));
}

// What follows makes up for races in the kernel's software devices. NICs take none of these waits.

void LinkedPair::expire() noexcept {
  if (peer_left_) return await_last_acks();
  if (state_ == State::ready_to_send) return greet();
  if (state_ == State::ready_to_receive && greets() && Clock::now() - began_ < timeout_) return await_greeting();
  time_out();
}

bool LinkedPair::pause_longer(std::chrono::milliseconds longest) noexcept {
  if (2 * pause_ > longest) return false;
  pause_ = std::max(2 * pause_, 1ms);
  set_deadline(pause_);
  return true;
}

/// The side that accepts may not send first (RFC 5044, 7.1.2). siw lets it, though a siw that connects then fails
/// its handshake. So the side that connects writes to the other's byte, and only that makes it established.
void LinkedPair::await_greeting() noexcept {
  if (std::atomic_ref(proof_byte_->bytes.front()).load(std::memory_order_relaxed) != std::byte{}) {
    return establish({});
  }
  if (!pause_longer(16ms)) set_deadline(pause_);
}

/// It is repeated, since siw reads what arrives during its accept only when more follows.
void LinkedPair::greet() noexcept {
  if (state_ != State::ready_to_send || !proof_target_) return;
  const std::byte greeting{1};
  ibv_sge piece{address_of(&greeting), 1, 0};
  ibv_send_wr request{};
  request.wr_id = ~std::uint64_t{0};  // No work queue has this id.
  request.sg_list = &piece;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_INLINE;
  request.wr.rdma = {proof_target_->address, proof_target_->key};
  ibv_send_wr* refused = nullptr;
  // Anything else that is on its way does as well, and needs the room.
  if (!sends_->entries.busy()) ibv_post_send(native_, &request, &refused);
  pause_ = std::max(pause_, 32ms);
  pause_longer(1s);
}

/// rxe can report a disconnect before it has looked at the acknowledgements, or the refusal, that came first.
void LinkedPair::await_last_acks() noexcept {
  if (state_ == State::error) return;
  peer_left_ = true;
  if (traits_.rxe) {
    sends_->entries.completions().collect();
    if (sends_->entries.awaits_result() && !sends_->entries.failed() && pause_longer(32ms)) return;
  }
  stop(ended_by_peer());
}

}  // namespace yonder::verbs
