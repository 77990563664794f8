#include "verbs/queue_pair.hpp"

#include <poll.h>

#include "base/log.hpp"
#include "verbs/chain.hpp"
#include "verbs/failure.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {
QueuePair::QueuePair(std::shared_ptr<Engine> owner, const device::QueuePairSetup& setup)
    : Client(std::move(owner), setup.tag),
      traits_(static_cast<Device&>(*setup.domain->device).traits),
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
  held_->wakeup = engine().wakeup();
  held_->domain = domain_;
  held_->sends = sends->native();
  held_->receives = receives->native();
  if (shared_) held_->shared = shared_->native();
  limits = setup.limits;
  held_->create(type, limits);
  native_ = held_->queue_pair.get();
  facts_.local.number = queue_pair_number = native_->qp_num;
  sends_.emplace(*this, sends, domain_, windows_, engine().shared());
  receives_.emplace(*this, receives, limits.receive_depth, !traits_.iwarp);
  if (shared_) receives->attach_sharer(*this);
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

rdma::Posted QueuePair::post_send(std::span<const rdma::SendRequest> requests) noexcept {
  const auto lock = engine().lock();
  return state_ < State::ready_to_send ? rdma::Posted{0, Errc::invalid_state} : sends_->post(requests);
}

rdma::Posted QueuePair::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const auto lock = engine().lock();
  if (state_ == State::reset || shared_) return {0, Errc::invalid_state};
  return post_receives(
      requests, receives_->room(), limits.receive_list_length, *domain_,
      [&](std::uint64_t id, const ibv_sge& suspect) { return receives_->push_receive(id, suspect); },
      [&](ibv_recv_wr* first, rdma::Posted& /*posted*/) {
        if (native_ == nullptr) return receives_->flush();
        ibv_recv_wr* refused = nullptr;
        if (const int error = ibv_post_recv(native_, first, &refused)) post_failed("ibv_post_recv", error);
      });
}

void QueuePair::post_failed(std::string_view call, int error) noexcept {
  // Once the stream has ended, siw's doorbell gives -1, and cxgb4 refuses every post with -EINVAL.
  const bool ended = traits_.iwarp && error == (traits_.siw ? -1 : -EINVAL);
  stop(ended ? ended_by_peer() : call_error(call, domain_->nic().name(), error));
  engine().stop_failed();
}

void QueuePair::check_room() const {
  if (sends_->entries.room() == 0)
    throw Error(Errc::queue_full, "the send queue is full; poll its completions first");
}

bool QueuePair::bind(device::Window& any_window, device::Region& any_region, std::span<std::byte> slice,
                     Access access, std::uint64_t id) {
  auto& window = static_cast<Window&>(any_window);
  auto& region = static_cast<Region&>(any_region);
  const auto engine_lock = engine().lock();
  if (state_ < State::ready_to_send) throw Error(Errc::invalid_state, "a window can be bound only once connected");
  if (type == rdma::QueuePairType::datagram)
    throw Error(Errc::invalid_state, "a datagram queue pair has no windows");
  // Held over the post, so that no other thread frees what the request points to.
  std::unique_lock lock(domain_->mutex);
  window.check(region, slice, access);
  if (state_ == State::error) {
    lock.unlock();
    check_room();
    sends_->entries.push(id, rdma::Opcode::bind, true);
    sends_->entries.flush();
    return false;
  }
  if (!Window::fits(region, slice)) {
    window.open(region, slice, access, windows_);
    return true;
  }
  check_room();
  ibv_send_wr request{};
  window.prepare_bind(request, region, slice, access);
  const int error = sends_->post_local(request, id, rdma::Opcode::bind);
  window.bound(request, region, windows_);
  lock.unlock();
  if (error != 0) post_failed("ibv_post_send of a bind", error);
  return false;
}

bool QueuePair::invalidate(device::Window& any_window, std::uint64_t id) {
  auto& window = static_cast<Window&>(any_window);
  const auto engine_lock = engine().lock();
  std::unique_lock lock(domain_->mutex);
  if (!window.bound_through(windows_)) {
    window.close();
    return true;
  }
  check_room();
  ibv_send_wr request{};
  request.opcode = IBV_WR_LOCAL_INV;
  request.invalidate_rkey = window.key;
  const int error = sends_->post_local(request, id, rdma::Opcode::invalidate);
  window.invalidated();
  lock.unlock();
  if (error != 0) post_failed("ibv_post_send of an invalidate", error);
  return false;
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
  sends_->entries.completions().collect();
  receives_->completions().collect();
}

void QueuePair::stop(const Error& cause, std::vector<std::byte> private_data) noexcept {
  if (state_ == State::error) return;
  cancel_deadline();
  const bool send_failed_first = sends_->entries.failed() && (failure_ || !receives_->failed());
  const bool was_live = live();
  release_native();
  Hook<Engine>::unlink();
  state_ = State::error;
  sends_->close();
  if (send_failed_first) sends_->entries.flush();
  receives_->flush();
  sends_->entries.flush();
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
        entry.status == IBV_WC_WR_FLUSH_ERR && entry.opcode != rdma::Opcode::receive && !sends_->entries.failed();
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
  if (event == EventContext::none || (traits_.siw && event == IBV_EVENT_QP_FATAL)) return;
  const char* text = ibv_event_type_str(static_cast<ibv_event_type>(event));
  // A Write has completed by the time that the peer's Terminate comes, so an event may be about either end.
  if (traits_.iwarp && event == IBV_EVENT_QP_ACCESS_ERR) {
    return stop(make_error(Errc::remote_access,
                           "{} reported \"{}\"; one end refused the other's key, range or right", name, text));
  }
  stop(event == IBV_EVENT_QP_FATAL
           ? make_error(Errc::device_failure, "{} reported \"{}\"; see dmesg", name, text)
           : make_error(Errc::protocol, "{} reported \"{}\"; the peer used a bad key, range or right", name, text));
}

void QueuePair::on_fault(const Fault& fault, const Error& error) noexcept {
  if (fault.device != domain_->device.get() || (fault.port != 0 && fault.port != port_)) return;
  if (fault.queue == nullptr || fault.queue == &sends_->entries.completions() ||
      fault.queue == &receives_->completions()) {
    stop(error);
  }
}

}  // namespace yonder::verbs
