#include "connection/send/outbox.hpp"

#include "base/errors.hpp"

namespace yonder::detail {

using rdma::Opcode;

Outbox::Outbox(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
               ConnectionCounters& statistics) noexcept
    : submitter_(supervisor, context, memory, flow, statistics, *this),
      flow_(flow),
      statistics_(statistics),
      context_(context),
      supervisor_(supervisor) {}

void Outbox::connect(device::DataPath& path, bool withdraws) noexcept {
  submitter_.connect(path, withdraws);
  move_to(Phase::open);
}

void Outbox::move_to(Phase phase) noexcept {
  phase_ = phase;
  on_backlog_change();
}

void Outbox::on_backlog_change() noexcept {
  clear_ = phase_ == Phase::open && backlog_.size() == 0 && fenced_until_ == 0;
  statistics_.waiting.set(backlog_.size());
}

void Outbox::start(Transfer& transfer) noexcept {
  if (fenced_until_ != 0) [[unlikely]]
    fence_behind_withdrawn(transfer);
  const bool first = backlog_.size() == 0;
  submitter_.allow_copies(true);
  if (first && advance(transfer) == Progress::done) return;
  backlog_.add(transfer);
  on_backlog_change();
  if (!first) pump();
}

void Outbox::on_flow_change() noexcept {
  if (flow_.credits() > 0) stalled_ = false;
  if (backlog_.size() > 0 || flow_.closable() > 0 || flow_.control_due()) pump();
}

void Outbox::send_end() noexcept {
  flow_.end();
  pump();
}

void Outbox::pump() noexcept {
  if (phase_ == Phase::halted) return;
  submit_control();
  // If it is scheduled, it has used up its allowance for this turn.
  submitter_.allow_copies(!Runnable::linked());
  for (bool starved = false; Transfer* transfer = backlog_.next(starved);) {
    const Progress progress = advance(*transfer);
    if (progress == Progress::needs_room || progress == Progress::needs_turn) break;
    starved = starved || progress == Progress::needs_credit;
  }
  if (phase_ == Phase::closing) supervisor_.continue_closing();
}

Outbox::Progress Outbox::advance(Transfer& transfer) noexcept {
  try {
    while (!transfer.all_posted()) {
      const Progress progress = phase_ == Phase::halted ? Progress::needs_room : submitter_.advance(transfer);
      if (progress == Progress::needs_credit && !std::exchange(stalled_, true)) ++statistics_.credit_stalls;
      if (progress == Progress::needs_turn && !Runnable::linked()) context_.schedule(*this);
      if (progress != Progress::done) return progress;
    }
  } catch (...) {
    transfer.give_up();
  }
  if (transfer.Hook<Queued>::linked()) {
    backlog_.remove(transfer);
    on_backlog_change();
  }
  if (transfer.outstanding == 0) transfer.conclude();
  return Progress::done;
}

void Outbox::submit_control() noexcept {
  if (flow_.control_due() && queue().room() > 0) {
    submitter_.submit_protocol(flow_.control_header(), {}, flow_.end_due() && fenced_until_ != 0);
    flow_.on_control_sent();
  }
  try {
    for (; flow_.closable() > 0 && queue().room() > 0 && phase_ != Phase::halted; flow_.on_closed())
      submitter_.rendezvous.close_oldest();
  } catch (...) {
    supervisor_.fail(current_error());
  }
  owes_control_ = flow_.control_due() || flow_.closable() > 0;
}

void Outbox::cancel(Transfer& transfer, const Error& why) noexcept {
  backlog_.remove(transfer);
  on_backlog_change();
  transfer.give_up(why);
  if (transfer.outstanding == 0) {
    if (culprit_ == &transfer) culprit_ = nullptr;
    transfer.conclude();
  }
  pump();
}

void Outbox::withdraw(Transfer& transfer, const Error& why) noexcept {
  const auto any_posted = [&](Opcode opcode) {
    const std::size_t count = transfer.next + (transfer.offset > 0 && transfer.started ? 1 : 0);
    return std::ranges::count(std::span(transfer.steps.begin(), count), opcode, &Step::opcode) > 0;
  };
  if (transfer.outstanding > 0 && !transfer.internal() && any_posted(Opcode::read))
    fenced_until_ = queue().posted();
  submitter_.rendezvous.withdraw(transfer);
  try {
    // A Send cannot be taken back, and it vouches for the steps before it.
    queue().withdraw(transfer, any_posted(Opcode::send));
  } catch (...) {
    failing_ = true;
    culprit_ = &transfer;
    return supervisor_.stop_now(make_error(
        code_of(why), "{}; the connection is stopped, since what was still to be sent could not be copied: {}",
        why.what(), current_error().what()));
  }
  cancel(transfer, why);
}

void Outbox::withdraw(const ReadObserver& observer, std::uint64_t cookie) noexcept {
  const auto is_it = [&](const Transfer* read) { return read != nullptr && read->reads_for(observer, cookie); };
  Transfer* read = backlog_.find_internal(is_it);
  for (std::uint64_t place = 0; !is_it(read) && place < queue().size(); ++place) read = queue().transfer_at(place);
  if (is_it(read)) withdraw(*read, {Errc::cancelled, {}});
}

/// A read that has ended must not be overtaken: the peer may answer what follows by revoking its key.
void Outbox::fence_behind_withdrawn(Transfer& transfer) noexcept {
  if (queue().completed() >= fenced_until_) {
    fenced_until_ = 0;
    return on_backlog_change();
  }
  Step* const first =
      std::ranges::find_if(transfer.steps, [](const Step& step) { return step.opcode != Opcode::read; });
  if (first != transfer.steps.end()) first->flags.fenced = true;
}

void Outbox::stop_for(Transfer& culprit, const Error& cause) noexcept {
  if (phase_ == Phase::halted) return;
  failing_ = true;
  culprit_ = &culprit;
  supervisor_.fail(cause);
}

void Outbox::on_failure(const rdma::Completion& completion, std::size_t place) noexcept {
  failing_ = true;
  flushed_ = std::max(flushed_, place + 1);
  if (completion.status == Errc::ok) return;
  if (completion.status != Errc::flushed && culprit_ == nullptr) culprit_ = queue().transfer_at(place);
  supervisor_.on_failed_request(completion);
}

void Outbox::fail_all(const Error& cause, const Error& flushed) noexcept {
  bool blamed = culprit_ != nullptr && !culprit_->internal();
  const auto fail = [&](Transfer& transfer) {
    const bool first = &transfer == culprit_ ||
                       (transfer.error == nullptr && !transfer.internal() && !std::exchange(blamed, true));
    transfer.give_up(first ? cause : flushed);
    backlog_.remove(transfer);
  };
  while (!submitter_.rendezvous.empty()) {
    Transfer* const transfer = submitter_.rendezvous.drop_oldest();
    const bool read = flow_.closable() > 0;  // Then only the key was left to end.
    if (read) flow_.on_closed();
    if (transfer == nullptr) continue;
    if (!read) fail(*transfer);
    transfer->settle();
  }
  while (!queue().empty()) {
    if (Transfer* transfer = queue().pop()) {
      fail(*transfer);
      transfer->settle();
    }
  }
  while (Transfer* transfer = backlog_.next(false)) {
    fail(*transfer);
    transfer->conclude();
  }
  on_backlog_change();
  Runnable::unlink();
  submitter_.close();
  culprit_ = nullptr;
}

}  // namespace yonder::detail
