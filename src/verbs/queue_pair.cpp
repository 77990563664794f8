#include "verbs/queue_pair.hpp"

#include "base/log.hpp"
#include "base/thread.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {
namespace {

void dispose_in_background(std::shared_ptr<Endpoint> endpoint) noexcept {
  try {
    auto box = std::make_shared<std::shared_ptr<Endpoint>>(std::move(endpoint));
    start_thread("yonder-verbs", [box] { box->reset(); }).detach();
  } catch (...) {
    log::write(log::Area::verbs, log::Level::warn, "had to wait for a connect: {}", current_error().what());
  }
}

}  // namespace

QueuePair::QueuePair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup)
    : Client(std::move(owner), setup.tag),
      traits_(static_cast<Device&>(*setup.domain->device).traits),
      atomics_(setup.domain->capabilities.atomics),
      request_size_(setup.domain->device->attributes.limits.request_size),
      domain_(std::static_pointer_cast<ProtectionDomain>(setup.domain)),
      endpoint_(std::make_shared<Endpoint>()) {
  auto& link = static_cast<Link&>(*setup.link);
  if (!link.identifier || !link.ready) {
    throw Error(Errc::invalid_state, "a queue pair needs a link that is resolved, and has not failed or been used");
  }
  const auto sends = std::static_pointer_cast<CompletionQueue>(setup.sends);
  const auto receives = std::static_pointer_cast<CompletionQueue>(setup.receives);
  if (sends->broken() || receives->broken()) {
    throw Error(Errc::device_failure, "the completion queue has overrun; make a new, deeper one", Scope::device);
  }
  endpoint_->bell = engine().bell();
  endpoint_->domain = domain_;
  endpoint_->sends = sends->native();
  endpoint_->receives = receives->native();
  if (traits_.iwarp) proof_byte_ = domain_->allocate(1, traits_.siw ? Access::read | Access::write : Access::write);
  create_native(setup.limits);
  sends_.emplace(*this, sends, limits.send_depth, !traits_.iwarp);
  receives_.emplace(*this, receives, limits.receive_depth, !traits_.iwarp);
  move_to(*link.identifier, IBV_QPS_INIT);
  link.identifier->move_to(engine().manager());

  endpoint_->identifier = std::move(link.identifier);
  endpoint_->identifier->report_to(this);
  transport = Transport::verbs;
  peer = link.peer;
  local_ = link.local;
  incoming_ = link.incoming;
  port_ = link.port;
  reads_out_ = std::min(link.reads_out, traits_.reads_out);
  reads_in_ = std::min(link.reads_in, traits_.reads_in);
  gid_ = link.selector.gid;
  tuning_ = link.tuning;
  proof_target_ = link.proof_target;
}

void QueuePair::create_native(const rdma::QueueLimits& wanted) {
  limits = wanted;
  // No device has more, and some round a wish up without a check.
  limits.inline_size = std::min(wanted.inline_size, 1024U);
  for (;;) {
    ibv_qp_init_attr attributes{};
    attributes.qp_context = static_cast<Trouble*>(endpoint_.get());
    attributes.send_cq = endpoint_->sends->queue.get();
    attributes.recv_cq = endpoint_->receives->queue.get();
    attributes.cap = {.max_send_wr = limits.send_depth * traits_.expansion,
                      .max_recv_wr = limits.receive_depth,
                      .max_send_sge = limits.send_list_length,
                      .max_recv_sge = limits.receive_list_length,
                      .max_inline_data = limits.inline_size};
    attributes.qp_type = IBV_QPT_RC;
    native_ = ibv_create_qp(domain_->native(), &attributes);
    if (native_ != nullptr) break;
    // Verbs has no query for the inline limit.
    if (limits.inline_size == 0) throw call_error("ibv_create_qp", domain_->nic().name());
    limits.inline_size /= 2;
  }
  endpoint_->queue_pair.reset(native_);
}

QueuePair::~QueuePair() {
  const auto lock = engine().lock();
  if (state_ != State::stopped) release_native();
  state_ = State::stopped;
  leave();
  Hook<Engine>::unlink();
  endpoint_.reset();
  sends_.reset();
  receives_.reset();
  engine().stop_failed();
}

void QueuePair::release_native() noexcept {
  const bool connected = state_ >= State::accepting;
  // iWARP closes its stream in good order only from a queue pair that still works.
  if (connected && traits_.iwarp) rdma_disconnect(endpoint_->identifier->get());
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  ibv_modify_qp(native_, &attributes, IBV_QP_STATE);
  if (connected && !traits_.iwarp) rdma_disconnect(endpoint_->identifier->get());
  {
    // A queue pair with a bound window cannot be destroyed.
    const std::lock_guard lock(domain_->mutex);
    while (!windows_.empty()) windows_.front().close();
  }
  // mlx5 drops the completions of a destroyed queue pair, while rxe goes on making them until it is destroyed.
  const auto collect = [this] {
    sends_->completions().collect();
    receives_->completions().collect();
  };
  collect();
  native_ = nullptr;
  endpoint_->identifier->report_to(nullptr);
  if (connect_pending_) {
    dispose_in_background(std::move(endpoint_));
    return;
  }
  endpoint_->queue_pair.reset();
  collect();
  // That of a connection stays, to repeat a disconnect request that is lost.
  if (state_ != State::established) endpoint_.reset();
}

void QueuePair::stop(const Error& cause, std::vector<std::byte> private_data) noexcept {
  if (state_ == State::stopped) return;
  cancel_deadline();
  const bool send_failed_first = sends_->failed() && (failure_ || !receives_->failed());
  release_native();
  Hook<Engine>::unlink();
  const bool established = std::exchange(state_, State::stopped) == State::established;
  if (send_failed_first) sends_->flush();
  receives_->flush();
  sends_->flush();
  Error error = established ? failure_.value_or(cause) : cause;
  if (error.scope() == Scope::operation) error = error.with(Scope::connection);
  log::write(log::Area::verbs, log::Level::debug, "a queue pair stopped: {}", error.what());
  report({.type = established ? rdma::EventType::disconnected : rdma::EventType::connect_failed,
          .private_data = std::move(private_data),
          .error = error});
}

void QueuePair::disconnect() noexcept {
  const auto lock = engine().lock();
  stop(state_ == State::established ? Error(Errc::closed, "this end disconnected")
                                    : Error(Errc::cancelled, "this end disconnected before the handshake ended"));
  engine().stop_failed();
}

Error QueuePair::ended_by_peer() const noexcept {
  if (!traits_.iwarp) return make_error(Errc::closed, "the peer disconnected from {}", domain_->nic().name());
  return make_error(Errc::closed, "the peer disconnected from {}, or refused a key, range or message",
                    domain_->nic().name());
}

void QueuePair::note_failure(Entry& entry) noexcept {
  if (traits_.vague_failures) {
    const bool general = entry.status == IBV_WC_LOC_QP_OP_ERR || entry.status == IBV_WC_GENERAL_ERR;
    const bool first_flush =
        entry.status == IBV_WC_WR_FLUSH_ERR && entry.opcode != rdma::Opcode::receive && !sends_->failed();
    if ((general || first_flush) && !registered(entry.suspect)) {
      entry.status = IBV_WC_LOC_PROT_ERR;
    } else if (general && traits_.siw) {
      entry.status = IBV_WC_WR_FLUSH_ERR;
    } else if (general && entry.opcode == rdma::Opcode::receive) {
      entry.status = IBV_WC_LOC_LEN_ERR;
    } else if (entry.status == IBV_WC_REM_OP_ERR && entry.opcode == rdma::Opcode::send) {
      entry.status = IBV_WC_REM_INV_REQ_ERR;  // The sender's side of the case above.
    }
  }
  if (entry.status != IBV_WC_WR_FLUSH_ERR && !failure_) {
    failure_ = completion_error(domain_->nic().name(), entry.status, entry.opcode);
  }
  // During a handshake, the connection manager has the last word.
  if (state_ == State::established) engine().stop_later(*this);
}

void QueuePair::stop_for_failure() noexcept {
  if (traits_.iwarp) return stop(ended_by_peer());
  stop(make_error(Errc::protocol, "{} stopped the queue pair; the peer may have used a bad key, range or right",
                  domain_->nic().name()));
}

void QueuePair::inspect() noexcept {
  if (state_ == State::stopped) return;
  const std::string& name = domain_->nic().name();
  if (const int error = endpoint_->connect_error) {
    connect_pending_ = false;
    return stop(call_error("rdma_connect", name, error));
  }
  const int event = endpoint_->event;
  // siw calls a broken socket fatal.
  if (event == Trouble::none || state_ != State::established || (traits_.siw && event == IBV_EVENT_QP_FATAL))
    return;
  const char* text = ibv_event_type_str(static_cast<ibv_event_type>(event));
  stop(event == IBV_EVENT_QP_FATAL
           ? make_error(Errc::device_failure, "{} reported \"{}\"; see dmesg", name, text)
           : make_error(Errc::protocol, "{} reported \"{}\"; the peer used a bad key, range or right", name, text));
}

void QueuePair::suffer(const Damage& damage, const Error& error) noexcept {
  if (damage.device != domain_->device.get() || (damage.port != 0 && damage.port != port_)) return;
  if (damage.queue == nullptr || damage.queue == &sends_->completions() ||
      damage.queue == &receives_->completions()) {
    stop(error);
  }
}

}  // namespace yonder::verbs
