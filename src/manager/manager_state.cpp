#include "manager/manager_state.hpp"

#include "base/errors.hpp"
#include "base/preshared_keys.hpp"

namespace yonder::detail {
namespace {

void check_config(const ManagerConfig& config) {
  if (config.threads < 1 || config.threads > Directory::most_loops) {
    throw make_error(Errc::invalid_argument, "the option threads must be 1 to {}, not {}", Directory::most_loops,
                     config.threads);
  }
  if (config.workers > 1024) {
    throw make_error(Errc::invalid_argument, "the option workers must be at most 1024, not {}", config.workers);
  }
  const ReconnectOptions& reconnect = config.reconnect;
  if (reconnect.first_pause.count() <= 0 || reconnect.longest_pause < reconnect.first_pause ||
      reconnect.longest_pause > std::chrono::hours(24)) {
    throw make_error(
        Errc::invalid_argument,
        "the options first_pause and longest_pause must ascend from 1 ms to a day, not be {} and {} ms",
        reconnect.first_pause.count(), reconnect.longest_pause.count());
  }
}

}  // namespace

ManagerConfig ManagerState::own_copy(const ManagerConfig& given) const {
  check_config(given);
  ManagerConfig copy = given;
  copy.domain = {};
  copy.connection.private_data = private_data_;
  copy.connection.source = source_;
  copy.connection.device = device_;
  copy.connection.key_file = key_file_;
  return copy;
}

ManagerState::ManagerState(const ManagerConfig& given)
    : private_data_(given.connection.private_data.begin(), given.connection.private_data.end()),
      source_(given.connection.source),
      device_(given.connection.device),
      key_file_(key_file_path(given.connection.key_file)),
      config(own_copy(given)),
      domain(given.domain) {
  try {
    workers.start(config.workers, config.workers);
    loops_.reserve(config.threads);
    while (loops_.size() < config.threads) loops_.push_back(std::make_unique<ManagerLoop>(*this, loops_.size()));
  } catch (...) {
    end();
    throw;
  }
}

void ManagerState::end() noexcept {
  ending_.store(true, std::memory_order_relaxed);
  for (const auto& loop : loops_) loop->stop();
  for (const auto& loop : loops_) loop->join();
  workers.stop();
}

bool ManagerState::on_own_loop() const noexcept {
  const ManagerLoop* loop = ManagerLoop::current();
  return loop != nullptr && &loop->manager == this;
}

ManagerLoop& ManagerState::next_loop() noexcept {
  return *loops_[turn_.fetch_add(1, std::memory_order_relaxed) % loops_.size()];
}

ManagerLoop& ManagerState::loop_for(CallKind kind, ConnectionId id) noexcept {
  if (kind == CallKind::connect) return next_loop();
  // An accept has no id, which means the first loop. Any loop can tell that a foreign id is stale.
  return *loops_[Directory::loop_of(id) % loops_.size()];
}

void ManagerState::with_acceptor(const std::function<void(Acceptor&)>& action) {
  ManagerLoop& first = *loops_.front();
  if (ending()) throw ended_error();
  if (ManagerLoop::current() == &first) return action(first.acceptor());
  std::promise<Result<>> promise;
  std::future<Result<>> done = promise.get_future();
  first.post([&, promise = std::move(promise)]() mutable {
    try {
      action(first.acceptor());
      promise.set_value({});
    } catch (...) {
      promise.set_value(tl::unexpected(current_error()));
    }
  });
  try {
    if (const Result<> outcome = done.get(); !outcome) throw Error(outcome.error());
  } catch (const std::future_error&) {
    throw ended_error();
  }
}

void ManagerState::call_back(Function<> callback, const std::shared_ptr<Profile>& profile) {
  workers.run([callback = std::move(callback), timed = timed_for(profile)] { run_counted(timed.get(), callback); });
}

void ManagerState::announce(const std::shared_ptr<Profile>& profile) {
  if (config.on_change) call_back([this, info = profile->info()] { config.on_change(info); }, profile);
}

}  // namespace yonder::detail
