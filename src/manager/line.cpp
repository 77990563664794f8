#include "manager/line.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "manager/manager_state.hpp"
#include "yonder/detail/counting.hpp"

namespace yonder::detail {
namespace {

/// Each keeps its receive buffers, so a peer that drops again and again must not pile them up.
constexpr std::size_t most_unread_connections = 16;

bool has_unread(const Connection& connection) { return connection.statistics().receive_queue > 0; }

/// Whether a job failed only because its connection had ended, and before any of it began.
bool never_began(const Result<>& status) noexcept {
  return !status && status.error().outcome() == Outcome::not_started && status.error().scope() != Scope::operation;
}

}  // namespace

void LineJob::begin(ManagerLoop& loop, StartedJob self) {
  if (const std::shared_ptr<Line> line = loop.find(completion.connection)) return line->submit(std::move(self));
  const ConnectionId id = completion.connection;
  fail(std::move(self), Directory::is_session(id) ? Directory::session_ended() : Directory::stale(id));
}

Line::Line(ManagerLoop& loop, ConnectionId id, Connection connection, std::string address)
    : profile(std::make_shared<Profile>(id)),
      loop_(loop),
      id_(id),
      address_(std::move(address)),
      held_(loop.context()),
      awaiting_greeting_(loop.context()) {
  use(std::move(connection));
}

Line::~Line() {
  profile->detach();
  loop_.sessions.erase(session_);
}

void Line::use(Connection connection) {
  auto fresh = std::make_shared<Connection>(std::move(connection));
  fresh->on_disconnect([this](const Result<>& outcome) { on_disconnect(outcome); });
  loop_.manager.meter.add(*fresh);
  loop_.sessions.erase(session_);
  session_ = address_.empty() ? id_ : Directory::new_session(id_);
  profile->attach(*fresh, session_);
  if (session_ != id_) loop_.sessions.emplace(session_, id_);
  connection_ = std::move(fresh);
  status_ = Status::connected;
  connected_at_ = Clock::now();
  greeting_.reset();
  receiving_greeting_ = false;
  if (peer_greets_) receive_greeting();
}

void Line::submit(StartedJob job) {
  job->sequence = ++last_sequence_;
  job->profile = profile;
  job->in_session = std::exchange(job->completion.connection, id_) != id_;
  // These two would otherwise act on the connection that is to come.
  if (job->in_session && (job->wants_greeting || job->kind() == CallKind::close) && status_ != Status::ended &&
      connection_->state() != State::connected && !closing_) {
    return Job::fail(std::move(job), Directory::session_ended());
  }
  if (job->wants_greeting) return give_greeting(std::move(job));
  if (job->kind() == CallKind::close) begin_closing();
  job->in_session ? issue(std::move(job), connection_) : route(std::move(job));
}

void Line::give_greeting(StartedJob job) {
  if (!std::exchange(peer_greets_, true)) skip_earlier_greetings();
  if (closing_ || status_ == Status::ended) {
    const Error closed(Errc::closed, "the connection is closed", Scope::connection);
    return Job::fail(std::move(job), profile->info().cause.value_or(closed).with(Outcome::not_started));
  }
  // The connection knows of its end before the line does.
  const bool connected = connection_->state() == State::connected;
  if (connected && greeting_) {
    job->completion.message = *greeting_;
    job->completion.bytes = greeting_->size();
    job->completion.session = session_;
    return Job::finish(std::move(job));
  }
  if (!greeting_ && !receiving_greeting_) receive_greeting();
  awaiting_greeting_.add(std::move(job));
}

void Line::skip_earlier_greetings() {
  for (const std::shared_ptr<Connection>& earlier : unread_) {
    if (earlier == connection_ && status_ != Status::ended) continue;
    earlier->receive().then([self = shared_from_this(), earlier](const Result<Message>&) {
      if (self->closing_) return;
      if (!has_unread(*earlier)) self->unread_.remove(earlier);
      self->free_if_done();
    });
  }
}

void Line::receive_greeting() {
  connection_->receive().then([self = shared_from_this(), session = session_](Result<Message> message) {
    if (session != self->session_) return;
    self->receiving_greeting_ = false;
    if (message) self->greeting_ = std::move(*message);
    if (!message && message.error().scope() != Scope::operation) return;  // They wait for the next connection.
    for (StartedJob& job : self->awaiting_greeting_.take_all())
      message ? self->give_greeting(std::move(job)) : Job::fail(std::move(job), message.error());
  });
  receiving_greeting_ = true;
}

void Line::route(StartedJob job) {
  if (job->kind() == CallKind::receive) {
    while (!unread_.empty() && !has_unread(*unread_.front())) unread_.pop_front();
    if (!unread_.empty()) return issue(std::move(job), unread_.front());
  }
  const bool holding = status_ == Status::reconnecting && loop_.manager.config.reconnect.hold_calls && !closing_;
  if (holding || !held_.empty()) return held_.add(std::move(job));
  issue(std::move(job), connection_);
}

void Line::issue(StartedJob job, const std::shared_ptr<Connection>& connection) {
  // Posting a transfer that is late already would cost the connection.
  if (job->kind() != CallKind::receive && job->kind() != CallKind::close && job->overdue()) {
    const Error error = job->interruption();
    return Job::fail(std::move(job), error);
  }
  if (std::exchange(job->tried, true)) count_retry(*connection);
  job->issued = true;
  // An earlier connection's session has ended, and any such one will do.
  job->completion.session = connection == connection_ ? session_ : Directory::new_session(id_);
  auto& own = static_cast<LineJob&>(*job);
  own.issue({shared_from_this(), connection}, std::move(job));
}

void Line::conclude(StartedJob job, const std::shared_ptr<Connection>& tried_on) {
  job->issued = false;
  Result<>& status = job->completion.status;
  if (!closing_ && !job->in_session && never_began(status)) {
    if (job->kind() == CallKind::receive) unread_.remove(tried_on);
    if (tried_on != connection_) {
      status = {};
      return route(std::move(job));
    }
    if (!address_.empty() && status_ != Status::ended && loop_.manager.config.reconnect.hold_calls) {
      status = {};
      return held_.add(std::move(job));
    }
  }
  job->kind() == CallKind::close ? free() : free_if_done();
  Job::finish(std::move(job));
}

void Line::begin_closing() {
  closing_ = true;
  stop_reconnecting_.request_stop();
  if (held_.empty() && awaiting_greeting_.empty()) return;
  fail_held(make_error(Errc::closed, "{}: the connection is closed", address_).with(Scope::connection));
}

void Line::close_within(std::chrono::milliseconds limit) {
  begin_closing();
  connection_->close().within(limit).then([self = shared_from_this()](const Result<>&) { self->free(); });
}

void Line::on_disconnect(const Result<>& outcome) {
  if (closing_) return;
  const std::shared_ptr<Line> self = shared_from_this();
  const Error cause = outcome ? make_error(Errc::closed, "{}: the connection is closed", connection_->peer_name())
                                    .with(Scope::connection)
                              : outcome.error();
  if (has_unread(*connection_)) unread_.push_back(connection_);
  if (address_.empty()) return give_up(cause);
  if (unread_.size() > most_unread_connections) {
    return give_up(make_error(Errc::limit_reached,
                              "{}: not reconnecting, since {} connections have ended with messages unread; receive "
                              "them as they come",
                              address_, unread_.size())
                       .with(Scope::connection));
  }
  // A peer that accepts and then drops at once is backed off from too.
  if (Clock::now() - connected_at_ >= loop_.manager.config.reconnect.longest_pause) pause_ = {};
  loop_.context().spawn(reconnect(self));
  announce(Status::reconnecting, cause);
  for (StartedJob& job : awaiting_greeting_.take_all())
    job->in_session ? Job::fail(std::move(job), Directory::session_ended())
                    : awaiting_greeting_.add(std::move(job));
  for (StartedJob& job : held_.take_all()) route(std::move(job));
}

Clock::duration Line::next_pause() {
  const ReconnectOptions& options = loop_.manager.config.reconnect;
  pause_ = std::clamp<Clock::duration>(2 * pause_, options.first_pause, options.longest_pause);
  // So that the clients of a restarted server do not all come back at once.
  return pause_ - Clock::duration(std::uniform_int_distribution<Clock::rep>(0, pause_.count() / 2)(loop_.random));
}

Task<> Line::reconnect(std::shared_ptr<Line> self) {
  Context& context = self->loop_.context();
  const ManagerConfig& config = self->loop_.manager.config;
  const std::stop_token stop = self->stop_reconnecting_.get_token();
  for (std::uint64_t attempt = 1;; ++attempt) {
    const Result<> slept = co_await context.sleep(self->next_pause()).until(stop).as_result();
    if (!slept || self->closing_) co_return;
    count_retry(*self->connection_);
    Result<Connection> fresh = co_await context.connect(self->address_, config.connection).until(stop).as_result();
    if (self->closing_) co_return;
    if (fresh) {
      self->use(std::move(*fresh));
      for (StartedJob& job : self->held_.take_all()) self->route(std::move(job));
      co_return self->loop_.manager.announce(self->profile);
    }
    if (attempt == config.reconnect.max_attempts) {
      co_return self->give_up(fresh.error()
                                  .prefixed(fmt::format("gave up reconnecting after {} attempts", attempt))
                                  .with(Scope::connection));
    }
    self->profile->set_status(Status::reconnecting, fresh.error());
  }
}

void Line::give_up(const Error& cause) {
  announce(Status::ended, cause);
  fail_held(cause);
  free_if_done();
}

void Line::announce(Status status, const Error& cause) {
  status_ = status;
  profile->set_status(status, cause);
  loop_.manager.announce(profile);
}

void Line::fail_held(const Error& cause) {
  for (WaitingRoom* room : {&held_, &awaiting_greeting_}) {
    while (!room->empty()) Job::fail(room->take_first(), cause.with(Outcome::not_started));
  }
}

void Line::free_if_done() {
  if (status_ != Status::ended || closing_ || !loop_.manager.config.free_when_disconnected) return;
  if (std::ranges::none_of(unread_, [](const auto& connection) { return has_unread(*connection); })) free();
}

/// The caller holds the line.
void Line::free() noexcept {
  closing_ = true;
  profile->detach();
  unread_.clear();
  *connection_ = {};
  loop_.remove(id_);
}

}  // namespace yonder::detail
