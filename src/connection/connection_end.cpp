// A connection's states, its orderly close and its failure.
#include <cassert>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "connection/connection_state.hpp"
#include "connection/state_table.hpp"

namespace yonder::detail {
namespace {

/// Once all that we sent has arrived, a peer that sends nothing more gets this long to close its side too. Waiting
/// for it without limit would make `close` depend on a peer that may be asleep.
constexpr std::chrono::milliseconds grace_time{250};
/// A device that has not flushed its queues by then loses its queue pair anyway.
constexpr std::chrono::milliseconds drain_time{500};

std::string_view explain(Errc status) noexcept {
  switch (status) {
    case Errc::remote_access:
      return "the peer refused a request's key, range or right; use a live grant, within its size and rights";
    case Errc::local_access:
      return "a request's own memory was not registered, or was released while it was posted";
    case Errc::message_too_large: return "a message was longer than its receive; raise receive_size";
    case Errc::receiver_not_ready:
      return "the peer posted no receive in time; raise its receive_depth, or rnr_retry_count";
    case Errc::peer_lost:
    case Errc::peer_silent: return "the peer stopped acknowledging; check its process, its host and the link";
    default: return "the device failed a request";
  }
}

}  // namespace

void ConnectionState::move_to(State next) noexcept {
  assert(is_legal_move(state_, next));
  log::write(log::Area::connection, log::Level::debug, "{} over {}: {}", name, to_string(transport),
             to_string(next));
  const bool was_open = state_ >= State::connected;
  state_ = next;
  statistics.state.store(next, std::memory_order_relaxed);
  if (!was_open) return;
  changes_[change_count_++] = next;
  if (on_state_ || on_end_) schedule_self();
}

Error ConnectionState::refusal() const noexcept {
  if (cause_) return *cause_;
  if (stopping_) return decide_cause();
  return make_error(Errc::closed, "{}: the connection is closed", name).with(Scope::connection);
}

Result<> ConnectionState::outcome() const noexcept {
  if (state_ == State::error) return tl::unexpected(refusal());
  return {};
}

void ConnectionState::wait_for_end(OperationState& waiter) noexcept {
  if (!ended()) return end_waiters_.push_back(waiter);
  state_ == State::error ? waiter.fail(refusal()) : waiter.finish();
}

void ConnectionState::close() noexcept {
  if (state_ != State::connected || stopping_) return;
  move_to(State::flushing);
  continue_closing();
}

void ConnectionState::on_peer_end() noexcept {
  peer_closed_ = true;
  state_ == State::connected ? close() : continue_closing();
}

void ConnectionState::continue_closing() noexcept {
  if (stopping_) return;
  if (state_ == State::flushing && !outbox.has_user_work() && (managed() || outbox.quiet())) {
    move_to(State::closing);
    if (!managed()) return part();
    outbox.send_end();
  }
  if (state_ != State::closing || stopping_) return;
  if (!outbox.end_due() && !std::exchange(end_probed_, true)) return probe();
  if (!end_confirmed_) return;
  if (peer_closed_ || abandoned_) return part();
  if (grace_timer_.pending()) return;
  progress_at_grace_ = inbox.progress();
  traffic_at_grace_ = traffic();
  context.set_timer(grace_timer_, Clock::now() + grace_time + traffic_at_grace_.longest_stall());
}

void ConnectionState::on_grace_over() noexcept {
  const bool active = inbox.progress() != progress_at_grace_ || traffic().flowed_since(traffic_at_grace_);
  active ? continue_closing() : part();
}

void ConnectionState::part() noexcept {
  parting_ = true;
  stop();
}

void ConnectionState::fail(const Error& cause) noexcept {
  if (!stopping_) own_cause_ = cause;
  stop();
}

void ConnectionState::fail_for(Transfer& culprit, const Error& cause) noexcept {
  if (stopping_) return;
  outbox.blame(culprit);
  fail(cause);
}

void ConnectionState::on_failed_request(const rdma::Completion& completion) noexcept {
  if (completion.status != Errc::flushed && !request_cause_) {
    const Error error = make_error(completion.status, "{} (device {}, status {})", explain(completion.status),
                                   device.device.attributes().name, completion.native);
    request_cause_ = Error(completion.status, error.what(), Scope::connection, completion.native);
  }
  stop();
}

void ConnectionState::stop() noexcept {
  if (ended()) return;
  schedule_self();  // To see whether it has drained.
  context.expect_event();
  inbox.doubt_drained();
  if (std::exchange(stopping_, true)) return;
  outbox.halt();
  inbox.halt();
  keepalive_timer_.cancel();
  grace_timer_.cancel();
  if (pair_) pair_->disconnect();
  // In plain mode, only the device knows when the last messages have left, and it has a limit of its own.
  if (managed() || !parting_) context.set_timer(drain_timer_, Clock::now() + drain_time);
}

void ConnectionState::stop_now(const Error& cause) noexcept {
  if (ended()) return;
  fail(cause);
  end();
}

void ConnectionState::defer(Transfer& transfer) noexcept {
  observed_.push_back(transfer);
  schedule_self();
}

void ConnectionState::notify_observers() noexcept {
  while (!observed_.empty()) observed_.pop_front().notify();
}

void ConnectionState::end_if_drained() noexcept {
  const bool explained = own_cause_ || device_cause_ || (parting_ && managed());
  if (!ended() && explained && outbox.drained() && inbox.drained()) end();
}

void ConnectionState::on_drain_overdue() noexcept { end(); }

Error ConnectionState::decide_cause() const noexcept {
  const bool hung_up = !device_cause_ || device_cause_->code() == Errc::closed;
  // After the peer's last message, or the proof of ours, nothing that we owe or are owed can be lost.
  const bool orderly = managed() ? peer_closed_ || end_confirmed_ : hung_up && device_cause_.has_value();
  const bool refused =
      request_cause_ && request_cause_->code() != Errc::peer_lost && request_cause_->code() != Errc::peer_silent;
  Error cause(Errc::closed, "the connection is closed");
  if (own_cause_) {
    cause = *own_cause_;
  } else if (!orderly || refused) {
    const Error lost(Errc::peer_lost,
                     "the peer died, failed or dropped the connection without closing it; see its log");
    cause = !hung_up && (!refused || device_cause_->code() == request_cause_->code())
                ? *device_cause_
                : request_cause_.value_or(lost);
  }
  if (std::string_view(cause.what()).find(name) == std::string_view::npos) cause = cause.prefixed(name);
  return cause.scope() == Scope::device ? cause : cause.with(Scope::connection);
}

void ConnectionState::end() noexcept {
  notify_observers();
  const Error cause = cause_.emplace(decide_cause());
  const bool orderly = cause.code() == Errc::closed && state_ >= State::connected;
  if (orderly && state_ == State::connected) move_to(State::flushing);
  if (orderly && state_ == State::flushing) move_to(State::closing);
  move_to(orderly ? State::closed : State::error);
  if (!orderly && !abandoned_) log::write(log::Area::connection, log::Level::info, "{}", cause.what());

  drain_timer_.cancel();
  pair_.reset();
  if (queue_ != nullptr) queue_->reserved -= reserved_;
  admission_.reset();
  outbox.fail_all(cause);
  notify_observers();
  for (const rdma::Completion& completion : std::exchange(early_, {})) inbox.discard(completion);
  inbox.end(cause);
  while (!end_waiters_.empty()) wait_for_end(end_waiters_.front());
  if (tag_ == 0) return;
  context.dispatcher().remove(std::exchange(tag_, 0));
  // The context's reference ends from the loop, since the caller may be using this object.
  schedule_self();
  --references_;
}

/// A peer that has closed waits for our end or for the answer to its probe. And a NIC, unlike the soft device,
/// drops what a queue pair has not yet sent.
bool ConnectionState::owes_last_word() const noexcept {
  return state_ == State::closing && managed() && !stopping_ && !end_confirmed_ &&
         (peer_closed_ || transport == Transport::verbs);
}

void ConnectionState::on_context_end() noexcept {
  stop_now(ContextState::ended_error());
  if (opener_ != nullptr) std::exchange(opener_, nullptr)->on_open_failed(*this, ContextState::ended_error());
}

void ConnectionState::abandon() noexcept {
  if (context.origin.inherited()) return leave_alone(this);
  abandoned_ = true;
  opener_ = nullptr;
  on_state_.reset();
  on_end_ = {};
  user_data.reset();
  if (!ended()) {
    const Error why = make_error(Errc::cancelled, "{}: the connection was destroyed", name).with(Scope::connection);
    if (state_ < State::connected || outbox.has_user_work() || !inbox.cancel_waiting(why)) {
      stop_now(why);
    } else {
      while (!end_waiters_.empty()) end_waiters_.front().fail(why);
      state_ == State::connected ? close() : continue_closing();
      context.nudge();
    }
  }
  release();
}

void ConnectionState::set_state_callback(Function<State> callback) {
  if (!on_state_) changes_told_ = change_count_;
  on_state_ = callback ? std::make_shared<Function<State>>(std::move(callback)) : nullptr;
}

void ConnectionState::set_end_callback(Function<const Result<>&> callback) {
  on_end_ = std::move(callback);
  if (ended()) schedule_self();
}

void ConnectionState::schedule_self() noexcept {
  if (Runnable::linked() || context.is_gone()) return;
  retain();
  context.schedule(*this);
}

void ConnectionState::run() noexcept {
  notify_observers();
  if (stopping_ && !ended()) inbox.collect();
  if (stopping_) end_if_drained();
  call_back();
  release();
}

void ConnectionState::discard() noexcept {
  on_state_.reset();
  on_end_ = {};
  release();
}

void ConnectionState::tell_timed(OperationState& operation) noexcept {
  retain();
  context.samplers.callbacks.time(statistics.callback_time, [&] { operation.tell(); });
  release();
}

void ConnectionState::call_back() noexcept {
  const auto guarded = [&](const auto& callback, const auto& argument) {
    try {
      callback(argument);
    } catch (...) {
      context.handle_exception();
    }
  };
  while (on_state_ && changes_told_ < change_count_) {
    const auto callback = on_state_;
    guarded(*callback, changes_[changes_told_++]);
  }
  if (!ended()) return;
  on_state_.reset();
  if (on_end_) guarded(std::exchange(on_end_, {}), outcome());
}

}  // namespace yonder::detail
