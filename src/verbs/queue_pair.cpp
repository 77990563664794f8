#include "verbs/queue_pair.hpp"

#include <poll.h>

#include "base/log.hpp"
#include "verbs/failure.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {
QueuePair::QueuePair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup)
    : Client(std::move(owner), setup.tag),
      traits_(static_cast<Device&>(*setup.domain->device).traits),
      atomics_(setup.domain->capabilities.atomics),
      request_size_(setup.domain->device->attributes.limits.request_size),
      domain_(std::static_pointer_cast<ProtectionDomain>(setup.domain)),
      shared_(std::static_pointer_cast<SharedReceiveQueue>(setup.shared_receives)),
      held_(std::make_shared<NativePair>()) {
  const auto sends = std::static_pointer_cast<CompletionQueue>(setup.sends);
  const auto receives = std::static_pointer_cast<CompletionQueue>(setup.receives);
  if (sends->broken() || receives->broken()) {
    throw Error(Errc::device_failure, "the completion queue has overrun; make a new, deeper one", Scope::device);
  }
  transport = Transport::verbs;
  facts_.type = type = setup.options.type;
  held_->bell = engine().bell();
  held_->domain = domain_;
  held_->sends = sends->native();
  held_->receives = receives->native();
  if (shared_) held_->shared = shared_->native();
  create_native(setup.limits);
  inline_size = limits.inline_size;
  offloaded = true;
  facts_.local.number = queue_pair_number = native_->qp_num;
  sends_.emplace(*this, sends, limits.send_depth, !traits_.iwarp);
  receives_.emplace(*this, receives, limits.receive_depth, !traits_.iwarp);
  if (shared_) receives->attach_sharer(*this);
}

void QueuePair::create_native(const rdma::QueueLimits& wanted) {
  if (shared_ && type == rdma::QueuePairType::unreliable) {
    throw Error(Errc::unsupported, "on verbs, only reliable and datagram queue pairs can share a receive queue");
  }
  limits = wanted;
  // No device has more, and some round a wish up without a check.
  limits.inline_size = std::min(wanted.inline_size, 1024U);
  for (;;) {
    ibv_qp_init_attr attributes{};
    attributes.qp_context = static_cast<Trouble*>(held_.get());
    attributes.send_cq = held_->sends->queue.get();
    attributes.recv_cq = held_->receives->queue.get();
    attributes.cap = {.max_send_wr = limits.send_depth * traits_.expansion,
                      .max_recv_wr = limits.receive_depth,
                      .max_send_sge = std::max(limits.send_list_length, 2U),  // A prefix is a piece.
                      .max_recv_sge = limits.receive_list_length,
                      .max_inline_data = limits.inline_size};
    attributes.qp_type = std::array{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}[static_cast<std::size_t>(type)];
    if (shared_) attributes.srq = held_->shared->queue.get();
    native_ = ibv_create_qp(domain_->native(), &attributes);
    if (native_ != nullptr) break;
    // Verbs has no query for the inline limit.
    if (limits.inline_size == 0) throw call_error("ibv_create_qp", domain_->nic().name());
    limits.inline_size /= 2;
  }
  held_->queue_pair.reset(native_);
}

QueuePair::~QueuePair() {
  const auto lock = engine().lock();
  leave();
  receives_->completions().detach_sharer(*this);
  held_.reset();
  sends_.reset();
  receives_.reset();
  engine().stop_failed();
}

void QueuePair::retire() noexcept {
  if (state_ != State::error) release_native();
  state_ = State::error;
  leave();
  Hook<Engine>::unlink();
}

bool QueuePair::set_native_state(ibv_qp_state state) const noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return ibv_modify_qp(held_->queue_pair.get(), &attributes, IBV_QP_STATE) == 0;
}

void QueuePair::drain() noexcept {
  {
    // A queue pair with a bound window cannot be destroyed.
    const std::lock_guard lock(domain_->mutex);
    while (!windows_.empty()) windows_.front().close();
  }
  // Until this event, it may hold a shared receive that it has not completed (IBA volume 1, 10.3.1).
  if (shared_ && !traits_.iwarp && state_ >= State::ready_to_receive) {
    Device& nic = domain_->nic();
    const auto deadline = Clock::now() + std::chrono::milliseconds(50);
    for (nic.read_events(); !held_->drained && !nic.failed() && Clock::now() < deadline; nic.read_events()) {
      pollfd events{nic.context()->async_fd, POLLIN, 0};
      ::poll(&events, 1, 1);
    }
  }
  collect();
}

void QueuePair::collect() noexcept {
  sends_->completions().collect();
  receives_->completions().collect();
}

void QueuePair::stop(const Error& cause, std::vector<std::byte> private_data) noexcept {
  if (state_ == State::error) return;
  cancel_deadline();
  const bool send_failed_first = sends_->failed() && (failure_ || !receives_->failed());
  const bool was_live = live();
  release_native();
  Hook<Engine>::unlink();
  state_ = State::error;
  if (send_failed_first) sends_->flush();
  receives_->flush();
  sends_->flush();
  Error error = was_live ? failure_.value_or(cause) : cause;
  if (error.scope() == Scope::operation) error = error.with(Scope::connection);
  log::write(log::Area::verbs, log::Level::debug, "a queue pair stopped: {}", error.what());
  report({.type = was_live ? rdma::EventType::disconnected : rdma::EventType::connect_failed,
          .private_data = std::move(private_data),
          .error = error});
}

void QueuePair::disconnect() noexcept {
  const auto lock = engine().lock();
  stop(live() ? Error(Errc::closed, "this end disconnected")
              : Error(Errc::cancelled, "this end disconnected before the handshake ended"));
  engine().stop_failed();
}

rdma::QueuePairStatus QueuePair::status() const {
  const auto lock = engine().lock();
  rdma::QueuePairStatus now = facts_;
  now.state = state_;
  return now;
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
    if ((general || first_flush) && !domain_->registered(entry.suspect)) {
      entry.status = IBV_WC_LOC_PROT_ERR;
    } else if (general && traits_.siw) {
      entry.status = IBV_WC_WR_FLUSH_ERR;
    } else if (general && entry.opcode == rdma::Opcode::receive) {
      entry.status = IBV_WC_LOC_LEN_ERR;
    } else if (entry.status == IBV_WC_REM_OP_ERR && entry.opcode == rdma::Opcode::send) {
      entry.status = IBV_WC_REM_INV_REQ_ERR;  // The sender's side of the case above.
    }
  }
  if (entry.status != IBV_WC_WR_FLUSH_ERR && !failure_) failure_ = failure_of(entry);
  if (entry.opcode == rdma::Opcode::receive) receives_->mark_failed();
  if (live()) engine().stop_later(*this);
}

Error QueuePair::failure_of(const Entry& entry) const noexcept {
  return completion_error(domain_->nic().name(), entry.status, entry.opcode);
}

void QueuePair::stop_for_failure() noexcept {
  if (traits_.iwarp) return stop(ended_by_peer());
  stop(make_error(Errc::protocol, "{} stopped the queue pair; the peer may have used a bad key, range or right",
                  domain_->nic().name()));
}

void QueuePair::inspect() noexcept {
  if (state_ == State::error || !live()) return;
  const std::string& name = domain_->nic().name();
  const int event = held_->event;
  // siw calls a broken socket fatal.
  if (event == Trouble::none || (traits_.siw && event == IBV_EVENT_QP_FATAL)) return;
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
