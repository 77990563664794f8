#include "group/links.hpp"

#include "base/errors.hpp"
#include "yonder/when_all.hpp"

namespace yonder::group {
namespace {

using namespace std::chrono_literals;

/// The reason for which the lower rank of a pair rejects the other's connection.
constexpr std::string_view crossed = "the ranks are connecting to each other";
constexpr std::chrono::milliseconds time_for_cause = 500ms;
constexpr std::chrono::milliseconds time_for_close = 10s;

Task<> close_in_time(Connection& connection) {
  [[maybe_unused]] const Result<> closed = co_await connection.close().within(time_for_close).as_result();
}

}  // namespace

Links::Links(Context& context, const Settings& settings, const Roster& roster, std::optional<Listener> listener,
             Observer& observer)
    : context_(context),
      settings_(settings),
      roster_(roster),
      observer_(observer),
      listener_(std::move(listener)),
      links_(roster.size()) {
  if (listener_) acceptor_.start(accept_all());
}

Links::Link& Links::link_to(Rank peer) {
  if (!links_[peer]) links_[peer] = std::make_unique<Link>();
  return *links_[peer];
}

// Opening.

void Links::open(Rank peer, Lane lane) {
  Way& way = link_to(peer).on(lane);
  if (!std::exchange(way.tried, true)) way.opener.start(connect(peer, lane));
}

Task<> Links::until_open(Rank peer, Lane lane) {
  open(peer, lane);
  Link& link = *links_[peer];
  while (link.on(lane).opener.running()) co_await changed();
  if (!link.on(lane).connection) throw Error(cause_ ? *cause_ : link.ending.value());
}

Task<> Links::connect(Rank peer, Lane lane) {
  std::optional<Error> failure;
  try {
    const auto greeting = Greeting{roster_[peer].token, roster_.rank(), lane}.encode();
    ConnectionOptions options = settings_.connection();
    options.private_data = greeting;
    // The operation that needs the connection limits the wait: it may have a deadline of its own, or be repeated.
    // Only the join's connect has no such operation.
    if (lane == Lane::data || peer != roster_.next()) options.connect_timeout = std::chrono::years(1);
    for (;;) {
      Result<Connection> made = co_await context_.connect(roster_[peer].address, options).as_result();
      if (made) co_return on_open(peer, lane, std::move(*made));
      if (std::string_view(made.error().what()).find(crossed) == std::string_view::npos) throw Error(made.error());
      // The peer's own request ends this task. If none comes, the next try says why.
      co_await context_.sleep(200ms);
    }
  } catch (...) {
    failure = current_error();
  }
  co_await give_up(peer, "has left the group, or cannot be reached", *failure);
}

Task<> Links::accept_all() {
  for (;;) {
    Result<ConnectRequest> request = co_await listener_->next_request().as_result();
    if (!request) co_return;
    try {
      admit(std::move(*request));
    } catch (const std::exception&) {
      // The request is rejected, and its rank reports that.
    }
  }
}

void Links::admit(ConnectRequest request) {
  const std::optional<Greeting> greeting = Greeting::decode(request.private_data());
  if (!greeting || greeting->token != roster_[roster_.rank()].token || greeting->rank >= roster_.size() ||
      greeting->rank == roster_.rank()) {
    return request.reject("this is a rank of another group, or of another version of yonder");
  }
  Way& way = link_to(greeting->rank).on(greeting->lane);
  if (way.tried && !way.opener.running() && !way.connection)
    return request.reject("this rank has given up on yours");
  if (way.connection || way.accepting || (way.tried && roster_.rank() < greeting->rank))
    return request.reject(crossed);
  way.tried = way.accepting = true;
  way.opener.start(accept(greeting->rank, greeting->lane, std::move(request)));
}

Task<> Links::accept(Rank peer, Lane lane, ConnectRequest request) {
  std::optional<Error> failure;
  try {
    Operation<Connection> accepting = context_.accept(std::move(request));
    Connection connection = co_await accepting;
    co_return on_open(peer, lane, std::move(connection));
  } catch (...) {
    failure = current_error();
  }
  co_await give_up(peer, "could not be accepted", *failure);
}

/// The peer may have left because the group has failed, and news of that may still be on its way. Failures in
/// quick succession share one wait, since a receive from any rank tries the ranks in turn.
Task<> Links::give_up(Rank peer, std::string_view what, Error symptom) {
  if (Clock::now() > cause_due_ + time_for_cause) cause_due_ = Clock::now() + time_for_cause;
  co_await await_cause(peer, cause_due_);
  end(peer, make_error(code_of(symptom), "{} {}: {}", roster_.name(peer), what, symptom.what()), false);
}

void Links::on_open(Rank peer, Lane lane, Connection connection) {
  notify();
  if (lane == Lane::data && drops_data_) return;
  Link& link = *links_[peer];
  link.on(lane).connection = std::move(connection);
  if (lane == Lane::data) return;
  observer_.on_control_open(peer);
  link.reader.start(read_all(peer));
}

// Control messages.

Task<> Links::read_all(Rank peer) {
  try {
    for (Connection& connection = *find(peer, Lane::control);;) {
      const Message message = co_await connection.receive();
      const std::optional<Control> control = Control::decode(message.bytes());
      if (!control) throw Error(Errc::protocol, "it sent a malformed message");
      observer_.on_control(peer, *control);
    }
  } catch (...) {
    const Error why = current_error();
    const bool left = why.code() == Errc::closed;
    end(peer,
        left ? make_error(Errc::closed, "{} has left the group", roster_.name(peer))
             : make_error(code_of(why), "{} is gone: {}", roster_.name(peer), why.what()),
        !left);
  }
}

Operation<> Links::send(Rank peer, const Control& control) {
  control.encode(encoded_);
  return find(peer, Lane::control)->send(Bytes(encoded_));
}

void Links::post(Rank peer, const Control& control) noexcept {
  try {
    if (find(peer, Lane::control) != nullptr && ending(peer) == nullptr)
      send(peer, control).then([](const Result<>&) {});
  } catch (const std::exception&) {
    // There is no memory for it.
  }
}

void Links::post_to_all(const Control& control) noexcept {
  for (Rank peer = 0; peer < roster_.size(); ++peer) post(peer, control);
}

// Ending.

void Links::end(Rank peer, const Error& why, bool died) noexcept {
  std::optional<Error>& ending = links_[peer]->ending;
  if (!ending) ending = why;
  notify();
  observer_.on_end(peer, why, died);
}

Task<> Links::await_cause(Rank peer, Clock::time_point deadline) {
  while (!cause_ && !ending(peer) && Clock::now() < deadline) {
    const Result<> woken = co_await changed().within(deadline - Clock::now()).as_result();
    if (!woken) break;
  }
}

Task<> Links::throw_cause(Rank peer, Error symptom) {
  co_await await_cause(peer, Clock::now() + time_for_cause);
  if (cause_) throw Error(*cause_);
  if (ending(peer) != nullptr) throw Error(*ending(peer));
  throw make_error(code_of(symptom), "the connection to {} has failed: {}", roster_.name(peer), symptom.what());
}

void Links::set_cause(const Error& cause) noexcept {
  cause_ = cause;
  notify();
}

void Links::notify() noexcept {
  changed_.set();
  changed_.reset();
}

void Links::drop_data() noexcept {
  drops_data_ = true;
  for (const std::unique_ptr<Link>& link : links_) {
    if (link) link->on(Lane::data).connection = {};
  }
}

void Links::drop_all() noexcept {
  acceptor_.stop();
  listener_.reset();
  for (std::unique_ptr<Link>& link : links_) link.reset();
}

Task<> Links::close() {
  acceptor_.stop();
  listener_.reset();
  std::vector<Task<>> closes;
  for (const std::unique_ptr<Link>& link : links_) {
    if (!link) continue;
    for (Way& way : link->ways) {
      way.opener.stop();
      if (way.connection) closes.push_back(close_in_time(way.connection));
    }
  }
  Task<> all = when_all(std::move(closes));
  co_await all;
}

void Links::count(GroupStatistics& statistics) const {
  for (const std::unique_ptr<Link>& link : links_) {
    if (!link || !link->on(Lane::control).connection) continue;
    const Transport transport = link->on(Lane::control).connection.transport();
    ++(transport == Transport::shm     ? statistics.shm_peers
       : transport == Transport::verbs ? statistics.verbs_peers
                                       : statistics.iwarp_peers);
  }
}

}  // namespace yonder::group
