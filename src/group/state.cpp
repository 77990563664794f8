#include "group/state.hpp"

#include "base/errors.hpp"

namespace yonder::group {
namespace {

using namespace std::chrono_literals;

/// How often a rank looks at a collective that waits, and at messages that do.
constexpr std::chrono::milliseconds quick_tick = 100ms;
constexpr std::chrono::milliseconds slow_tick = 1s;
/// After a death, an operation that has not moved for this long fails.
constexpr std::chrono::milliseconds time_after_death = 800ms;
constexpr std::size_t longest_news = 2048;

Control news_of(Control::Kind kind, const Error& error) noexcept {
  return {kind, static_cast<std::uint64_t>(code_of(error)), 0,
          as_bytes(std::string_view(error.what()).substr(0, longest_news))};
}

Error error_in(const Control& news) {
  const bool known = news.number > 0 && news.number <= static_cast<std::uint64_t>(Errc::system);
  return {known ? static_cast<Errc>(news.number) : Errc::flushed,
          printable(as_text(news.body).substr(0, longest_news))};
}

}  // namespace

Group State::create(Context& context, Settings settings, Roster roster, std::optional<Listener> listener) {
  Group group;
  group.state_ = make_owned_here<State>(context, std::move(settings), std::move(roster), std::move(listener));
  return group;
}

State::State(Context& context, Settings given, Roster members, std::optional<Listener> listener)
    : loop(context),
      settings(std::move(given)),
      roster(std::move(members)),
      links_(context, settings, roster, std::move(listener), *this),
      mailbox(context, roster, links_, *this),
      exchange_(std::in_place, context, roster, links_, statistics_),
      algorithms_(std::in_place, roster, *exchange_),
      stall_(roster, links_) {
  runner_.start(run_collectives());
}

Task<> State::greet_next() {
  try {
    if (roster.size() > 1) co_await links_.until_open(roster.next(), Lane::control);
  } catch (const Error& error) {
    note_death(error);
  }
}

GroupStatistics State::statistics() const {
  GroupStatistics all = statistics_;
  links_.count(all);
  return all;
}

// Collectives.

void State::start(CollectiveRequest& request) {
  if (death_) {
    fail(*death_, *death_);
    return request.abort(*refusal_);
  }
  request.collective.call.sequence = started_++;
  collectives_.push_back(request);
  if (idle_runner_) std::exchange(idle_runner_, {}).resume();
  if (request.linked()) watch();
}

Task<> State::run_collectives() {
  struct UntilStart : std::suspend_always {
    std::coroutine_handle<>& runner;
    void await_suspend(std::coroutine_handle<> self) const noexcept { runner = self; }
  };
  try {
    for (;;) {
      if (collectives_.empty()) co_await UntilStart{{}, idle_runner_};
      co_await algorithms_->run(collectives_.front().collective);
      if (!exchange_->is_drained()) co_await exchange_->drain();
      ++statistics_.collectives;
      collectives_.front().complete();
      if (closes_ > 0) links_.notify();
    }
  } catch (...) {
    runner_failed_ = true;
    fail(current_error());
  }
}

std::optional<Stall::Position> State::position() const noexcept {
  if (collectives_.empty()) return {};
  return Stall::Position{exchange_->call().sequence, exchange_->progress(), exchange_->awaited()};
}

std::string State::describe(const CollectiveRequest& request) const {
  const std::string call = request.collective.call.describe();
  if (!request.linked()) return call;
  return fmt::format("{}, waiting for {}", call, roster.name(stall_.culprit(*position())));
}

// Waits that last.

void State::watch() {
  const bool quick = !collectives_.empty() || death_;
  if (!watchdog_.running() || (quick && !watchdog_is_quick_)) watchdog_.start(watch_operations());
}

Task<> State::watch_operations() {
  try {
    while (!collectives_.empty() || mailbox.is_moving() || mailbox.has_waiting_receive()) {
      watchdog_is_quick_ = !collectives_.empty() || death_;
      co_await loop.context().sleep(
          std::clamp(settings.timeout / 8, 1ms, watchdog_is_quick_ ? quick_tick : slow_tick));
      check(Clock::now());
    }
  } catch (...) {
    fail(current_error());
  }
}

void State::check(Clock::time_point now) {
  const auto overdue = [&](const Request& request) {
    return make_error(
        Errc::timed_out,
        "{}: nothing has moved within the timeout of {}; that rank is busy, or has not made the matching call",
        request.describe(), meeting::name_time(settings.timeout));
  };
  const Clock::duration stalled = position() ? stall_.look(*position(), exchange_->call(), now) : 0s;
  const auto is_late = [&](const Request& request, Clock::duration idle) {
    return idle >= settings.timeout && !request.has_deadline();
  };
  Clock::duration longest = stalled;
  const Request* late = position() && is_late(collectives_.front(), stalled) ? &collectives_.front() : nullptr;
  mailbox.for_each_waiting([&]<class Kind>(Kind& request, Clock::time_point since) {
    longest = std::max(longest, now - since);
    if (!is_late(request, now - since)) return;
    if constexpr (std::is_same_v<Kind, ReceiveRequest>) {
      if (!death_) request.abort(overdue(request));
    } else if (late == nullptr) {
      late = &request;
    }
  });
  if (death_ && std::min(now - death_noticed_, longest) >= time_after_death) return fail(*death_, *death_);
  if (late != nullptr) fail(overdue(*late));
}

/// Ranks in different collectives may wait for each other without sending a byte, so the calls are compared here
/// too.
void State::on_query(Rank peer, Bytes body) {
  const std::optional<Call> theirs = Call::decode(body);
  if (!theirs) throw Error(Errc::protocol, "it sent a malformed query");
  if (position() && theirs->sequence == exchange_->call().sequence) {
    Call own = exchange_->call();
    if (own.pairwise()) own.count = theirs->count;
    if (own != *theirs) return fail(exchange_->mismatch(peer, *theirs));
  }
  stall_.on_query(peer, position());
}

// What other ranks say.

void State::on_control_open(Rank peer) {
  if (failure_ || death_)
    links_.post(peer,
                failure_ ? news_of(Control::Kind::failure, *failure_) : news_of(Control::Kind::death, *death_));
}

void State::on_control(Rank peer, const Control& control) {
  if (!exchange_) return;
  switch (control.kind) {
    case Control::Kind::credit: return exchange_->on_credit(peer, control.number);
    case Control::Kind::query: return on_query(peer, control.body);
    case Control::Kind::answer:
      if (control.number >= roster.size()) throw Error(Errc::protocol, "it named a rank that does not exist");
      return stall_.on_answer(peer, static_cast<Rank>(control.number));
    case Control::Kind::death: return note_death(error_in(control));
    case Control::Kind::failure: return fail(error_in(control), error_in(control));
    default: return mailbox.on_control(peer, control);
  }
}

void State::on_end(Rank peer, const Error& why, bool died) noexcept {
  if (died) note_death(why);
  mailbox.on_end(peer, why);
}

// Failures.

void State::note_death(const Error& why) noexcept {
  if (death_ || !exchange_) return;
  death_ = why;
  death_noticed_ = Clock::now();
  links_.post_to_all(news_of(Control::Kind::death, why));
  try {
    watch();
  } catch (const std::bad_alloc&) {
    fail(why, why);
  }
}

void State::give_up(Request& request) noexcept {
  Error why(Errc::flushed, "a rank has given up an operation");
  try {
    why = make_error(Errc::flushed, "rank {} has given up its {}", roster.rank(), request.describe());
  } catch (const std::bad_alloc&) {
    // The short text stands.
  }
  request.unlink();
  fail(why, why);
}

void State::fail(const Error& why) noexcept {
  fail(why, make_error(code_of(why), "{} (as rank {} reports)", why.what(), roster.rank()));
}

void State::fail(const Error& why, const Error& news) noexcept {
  if (!exchange_) return;
  failure_ = news;
  refusal_ = why.with(Scope::connection).with(Outcome::not_started);
  links_.post_to_all(news_of(Control::Kind::failure, news));
  links_.set_cause(*refusal_);
  if (!runner_failed_) runner_.stop();
  idle_runner_ = {};
  exchange_.reset();
  algorithms_.reset();
  links_.drop_data();
  while (!collectives_.empty()) collectives_.front().abort(refusal_->with(Outcome::unknown));
  mailbox.fail_all(*refusal_);
}

// Leaving.

Task<> State::close(std::shared_ptr<State> self) {
  struct Count {
    unsigned& closes;
    ~Count() { --closes; }
  } const count{++self->closes_};
  if (!self->refusal_) self->refusal_.emplace(Errc::closed, "the group has been closed", Scope::connection);
  self->mailbox.cancel_waiting(*self->refusal_);
  while (!self->collectives_.empty() || self->mailbox.is_moving()) co_await self->links_.changed();
  self->exchange_.reset();
  self->algorithms_.reset();
  co_await self->links_.close();
  // A turn of the loop, so that the callbacks of the last operations run before a blocking close returns.
  co_await self->loop.context().sleep(0ns);
}

void State::dissolve() noexcept {
  if (origin.inherited()) return;
  const Error why(Errc::cancelled, "the group was destroyed", Scope::connection);
  if (!collectives_.empty() || mailbox.is_moving()) {
    fail(why,
         make_error(Errc::flushed, "rank {} has destroyed its group in the middle of an operation", roster.rank()));
  }
  refusal_ = why;
  mailbox.cancel_waiting(why);
  watchdog_.stop();
  exchange_.reset();
  algorithms_.reset();
  if (closes_ == 0) links_.drop_all();
  dissolved_ = true;
  if (requests_ == 0) self_.reset();
}

}  // namespace yonder::group
