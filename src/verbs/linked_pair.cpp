#include "verbs/linked_pair.hpp"

#include "base/log.hpp"
#include "base/thread.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"

namespace yonder::verbs {
namespace {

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

}  // namespace yonder::verbs
