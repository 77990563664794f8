#include "connection/send/transfer.hpp"

#include "base/errors.hpp"
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

using rdma::Opcode;

// A state that has grown past these is not kept for reuse.
constexpr std::size_t most_kept_steps = 4096;
constexpr std::size_t most_kept_bytes = 1 << 20;

}  // namespace

Transfer::Transfer(ContextState& context) : OperationState(&context), copied(64) {
  value = &word;
  held_earlier_.reserve(4);
}

Transfer& Transfer::make(ConnectionState& connection) {
  connection.context.transfers.stock<Transfer>(connection.context);
  Transfer& transfer = reuse(connection);
  transfer.start = start_in_full;
  return transfer;
}

void Transfer::make_spares(ConnectionState& connection) {
  std::array<std::optional<Operation<>>, 8> spares;
  for (auto& spare : spares) spare = Internals::operation<void>(&make(connection));
}

void Transfer::dispose() noexcept {
  for (Block* block : held_earlier_) context_->leases.release(*block);
  held_earlier_.clear();
  if (value != &word) {
    grant = {};
    window = nullptr;
    value = &word;
  }
  next = posted_bytes = 0;
  started = internal = false;
  reset();
  if (held_ != nullptr) context_->leases.release(*held_);
  if (context_->transfers.wanted() && steps.capacity() <= most_kept_steps && copied.size() <= most_kept_bytes)
    return recycle();
  ConnectionState& connection = *connection_;
  context_->transfers.destroy(this);
  connection.release();
}

[[gnu::always_inline]] inline void Transfer::recycle() noexcept {
  held_ = nullptr;
  steps.clear();
  copied_size_ = 0;
  sends = writes = false;
  forget_passing();
  context_->transfers.put(this);
  connection_->release();
}

void Transfer::release_passed(Pending* pending) noexcept {
  auto& transfer = *static_cast<Transfer*>(pending);
  ContextState& context = *transfer.context_;
  if (!context.transfers.wanted() ||
      (transfer.held_ != nullptr && !context.leases.release_if_kept(*transfer.held_)))
    return release_in_full(pending);
  transfer.recycle();
}

bool Transfer::start_timed() noexcept {
  sample_ = connection_->statistics.begin_sample();
  connection_->statistics.operations.pass_over_one();
  const bool may_go_on = start(this);
  if (ended()) end_sample();
  return may_go_on;
}

void Transfer::end_sample() noexcept {
  if (sample_.weight != 0 && error == nullptr && window == nullptr) connection_->statistics.end_sample(sample_);
  sample_.weight = 0;
}

void Transfer::tell_timed() noexcept { connection_->tell_timed(*this); }

void Transfer::begin() noexcept {
  // Any other start has counted it down already.
  if (start == start_in_full && !internal && connection_->statistics.operations.due()) [[unlikely]]
    sample_ = connection_->statistics.begin_sample();
  if (connection_->takes(*this)) [[likely]]
    return connection_->outbox.start(*this);
  refuse();
}

void Transfer::refuse() noexcept {
  set_error(connection_->refusal());
  conclude();
}

void Transfer::conclude_rarely() noexcept {
  end_sample();
  if (error != nullptr) {
    if (!internal) ++connection_->statistics.errors;
    replace_error(error->with(started ? Outcome::unknown : Outcome::not_started));
  }
  finish();
  if (observer_ != nullptr) connection_->defer(*this);
}

void Transfer::observe(Operation<> handle, Observer observer, std::uint64_t argument) noexcept {
  Internals::disown(handle);
  observer_ = observer;
  observer_argument_ = argument;
}

void Transfer::notify() noexcept {
  const Observer observer = std::exchange(observer_, nullptr);
  if (!connection_->ended()) observer(*this, observer_argument_);
  dispose();
}

void Transfer::interrupt(Interruption why) noexcept {
  if (why == Interruption::abandoned && started) {
    const bool adopted = std::any_of(steps.begin(), steps.end(), [](const Step& step) {
      return step.opcode != Opcode::bind && step.on_adopted_memory();
    });
    if (!adopted) return;
    if (outstanding > 0) {
      return connection_->stop_now({Errc::cancelled, "an operation on adopted memory was abandoned while posted"});
    }
  }
  if (why == Interruption::deadline && outstanding > 0) return connection_->fail_for(*this, error_for(why));
  if (!all_posted()) connection_->outbox.cancel(*this, error_for(why));
}

std::string Transfer::describe() const {
  constexpr std::array<std::string_view, 6> names{"send to",   "write to",  "read from",
                                                  "atomic on", "atomic on", "grant to"};
  return fmt::format("{} {}", steps.size() == 0 ? "batch for" : names.at(static_cast<std::size_t>(steps[0].opcode)),
                     connection_->name);
}

}  // namespace yonder::detail
