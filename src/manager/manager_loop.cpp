#include "manager/manager_loop.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "manager/manager_state.hpp"

namespace yonder::detail {
namespace {

constexpr std::chrono::milliseconds closing_time{1000};

thread_local ManagerLoop* current_loop = nullptr;

}  // namespace

ManagerLoop::ManagerLoop(ManagerState& owner, std::size_t index)
    : manager(owner), random(static_cast<std::uint32_t>(Clock::now().time_since_epoch().count())), index_(index) {
  const auto ready = std::make_shared<std::promise<Result<>>>();
  std::future<Result<>> started = ready->get_future();
  thread_ = start_thread("yonder-loop", [this, ready] {
    try {
      context_.emplace(manager.domain, manager.config.context);
    } catch (...) {
      return ready->set_value(tl::unexpected(current_error()));
    }
    if (index_ == 0) acceptor_.emplace(*this);
    ready->set_value({});
    run();
  });
  if (const Result<> outcome = started.get(); !outcome) {
    thread_.join();
    throw Error(outcome.error());
  }
}

void ManagerLoop::run() noexcept {
  current_loop = this;
  try {
    context_->run();
    context_->poll();  // For what was posted just before the stop.
    close_lines();
  } catch (...) {
    log::write(log::Area::connection, log::Level::warn, "a manager cannot close in order: {}",
               current_error().what());
  }
  acceptor_.reset();
  while (!lines_.empty()) remove(lines_.begin()->first);
  context_.reset();
}

void ManagerLoop::close_lines() {
  closing_ = true;
  acceptor_.reset();
  for (const auto& entry : lines_) entry.second->close_within(closing_time);
  while (!lines_.empty()) context_->sleep(std::chrono::microseconds(200)).wait();
  context_->poll();
}

void ManagerLoop::post(Function<> function) {
  const std::lock_guard lock(gate_);
  if (open_) context_->post(std::move(function));
}

void ManagerLoop::stop() noexcept {
  {
    const std::lock_guard lock(gate_);
    open_ = false;
  }
  context_->stop();
}

void ManagerLoop::join() noexcept { thread_.join(); }

ManagerLoop* ManagerLoop::current() noexcept { return current_loop; }

Result<ConnectionId> ManagerLoop::add(Connection connection, std::string_view address) noexcept {
  if (closing_) return tl::unexpected(ManagerState::ended_error());
  const ConnectionId id = Directory::new_id(index_);
  try {
    const auto line = std::make_shared<Line>(*this, id, std::move(connection), std::string(address));
    lines_.emplace(id, line);
    manager.directory.add(id, line->profile);
    return id;
  } catch (...) {
    lines_.erase(id);
    return tl::unexpected(current_error());
  }
}

std::shared_ptr<Line> ManagerLoop::find(ConnectionId id) const noexcept {
  if (const auto session = sessions.find(id); session != sessions.end()) id = session->second;
  const auto found = lines_.find(id);
  return found == lines_.end() ? nullptr : found->second;
}

void ManagerLoop::remove(ConnectionId id) noexcept {
  manager.directory.remove(id);
  lines_.erase(id);
}

}  // namespace yonder::detail
