#include "manager/acceptor.hpp"

#include "base/errors.hpp"
#include "manager/manager_state.hpp"

namespace yonder::detail {

Acceptor::Acceptor(ManagerLoop& loop) : loop_(loop), accepts_(loop.context()) {}

std::string Acceptor::listen(std::string_view address, ListenOptions options) {
  if (std::exchange(options.manual_accept, true)) {
    throw Error(Errc::invalid_argument,
                "a manager accepts by itself; leave manual_accept off, and close what you refuse");
  }
  const auto listener = std::make_shared<Listener>(loop_.context().listen(address, options));
  await_request(listener, options.backlog);
  return listeners_.emplace(listener->address(), listener).first->first;
}

void Acceptor::stop_listening(std::string_view address) {
  const auto found = listeners_.find(address);
  if (found == listeners_.end()) {
    throw make_error(Errc::invalid_argument, "the manager does not listen on '{}'; give what listen returned",
                     printable(address));
  }
  listeners_.erase(found);
}

void Acceptor::await_request(const std::shared_ptr<Listener>& listener, std::uint32_t backlog) {
  // A live listener means a live acceptor.
  listener->next_request().then([this, weak = std::weak_ptr(listener), backlog](Result<ConnectRequest> request) {
    const std::shared_ptr<Listener> live = weak.lock();
    if (!live) return;
    await_request(live, backlog);
    if (request) deal(std::move(*request), backlog);
  });
}

void Acceptor::deal(ConnectRequest request, std::uint32_t backlog) {
  ManagerState& manager = loop_.manager;
  const auto full = [&] { return opening_ + unclaimed_.size() >= backlog; };
  if (full()) std::erase_if(unclaimed_, [&](ConnectionId id) { return !manager.directory.contains(id); });
  if (full()) return request.reject(fmt::format("the server is busy: its backlog of {} is full", backlog));

  ManagerLoop& target = manager.next_loop();
  // Posts to the first loop run only while the acceptor lives.
  auto report = [this, &home = loop_, &target](Result<Connection> accepted) {
    ConnectionId id = ConnectionId::none;
    if (accepted) id = target.add(std::move(*accepted), {}).value_or(id);
    if (id != ConnectionId::none && target.manager.config.on_accept) {
      const auto& config = target.manager.config;
      const std::shared_ptr<Profile> profile = target.find(id)->profile;
      // It counts against the backlog until the callback starts.
      const auto hand_over = [this, &home, &config, id] {
        home.post([this] { on_opened(ConnectionId::none); });
        config.on_accept(id);
      };
      return target.manager.call_back(hand_over, profile);
    }
    home.post([this, id] { on_opened(id); });
  };
  target.post([&target, report, request = std::move(request)]() mutable {
    target.context().accept(std::move(request)).then(report);
  });
  ++opening_;
}

void Acceptor::on_opened(ConnectionId id) {
  --opening_;
  if (id != ConnectionId::none) unclaimed_.push_back(id);
  match();
}

void Acceptor::accept(StartedJob job) {
  if (loop_.manager.config.on_accept) {
    return Job::fail(std::move(job), {Errc::invalid_state, "accept gets nothing while the config has on_accept"});
  }
  job->sequence = ++last_sequence_;
  accepts_.add(std::move(job));
  match();
}

void Acceptor::match() {
  while (!unclaimed_.empty() && !accepts_.empty()) {
    const ConnectionId id = unclaimed_.front();
    if (loop_.manager.directory.contains(id)) {
      StartedJob job = accepts_.take_first();
      if (job->stop_token.stop_requested()) {
        const Error error = job->interruption();
        Job::fail(std::move(job), error);
        continue;
      }
      job->completion.connection = job->completion.session = id;
      Job::finish(std::move(job));
    }
    unclaimed_.pop_front();
  }
}

}  // namespace yonder::detail
