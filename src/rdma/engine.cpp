#include <poll.h>
#include <sys/epoll.h>

#include "rdma/engine_state.hpp"
#include "rdma/internals.hpp"
#include "rdma/private_calls.hpp"
#include "soft/soft.hpp"
#include "verbs/verbs.hpp"

namespace yonder::rdma {

device::Engine& EngineState::part(bool soft) {
  const std::size_t index = soft ? 0 : 1;
  const std::lock_guard lock(mutex_);
  if (!owned_[index]) {
    auto made = soft ? soft::create_engine(options_) : verbs::create_engine(options_);
    if (epoll_) watch(*epoll_, *made);
    owned_[index] = std::move(made);
    parts_[index].store(owned_[index].get());
    wake();  // A sleeper does not know of its descriptors.
  }
  return *owned_[index];
}

std::optional<device::Event> EngineState::poll() {
  for (device::Engine* part : parts()) {
    if (part == nullptr) continue;
    if (auto event = part->poll()) return event;
  }
  return {};
}

void EngineState::flush() noexcept {
  for (device::Engine* part : parts()) {
    if (part != nullptr) part->flush();
  }
}

std::uint64_t EngineState::activity() const noexcept {
  const device::Engine* soft = parts_[0].load();
  return soft == nullptr ? 0 : soft->activity();
}

bool EngineState::polls_sockets() const noexcept {
  const device::Engine* soft = parts_[0].load();
  return soft != nullptr && soft->polls_sockets();
}

bool EngineState::arm(const Parts& parts, bool sleeping) noexcept {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == nullptr || parts[i]->arm(sleeping)) continue;
    disarm(std::span(parts).first(i));
    return false;
  }
  return true;
}

void EngineState::disarm(std::span<device::Engine* const> parts) noexcept {
  for (device::Engine* part : parts) {
    if (part != nullptr) part->disarm();
  }
}

void EngineState::wait(std::optional<std::chrono::nanoseconds> timeout, int other) noexcept {
  watchers_.fetch_add(1);
  if (!woken_.load()) sleep(timeout, other);
  watchers_.fetch_sub(1);
  woken_.exchange(false);
}

void EngineState::sleep(std::optional<std::chrono::nanoseconds> timeout, int other) noexcept {
  const Parts sleeping = parts();
  const auto [soft, verbs] = sleeping;
  if (soft != nullptr && verbs == nullptr && other < 0 && soft->sleep(timeout, signal_.get(), woken_)) return;
  if (!arm(sleeping, true)) return;
  std::array<pollfd, 16> watched{{{signal_.get(), POLLIN, 0}, {other, POLLIN, 0}}};
  std::size_t count = 2;
  for (const device::Engine* part : sleeping) {
    if (part == nullptr) continue;
    for (const int descriptor : part->descriptors()) watched[count++] = {descriptor, POLLIN, 0};
  }
  const timespec limit = to_timespec(timeout.value_or(std::chrono::nanoseconds()));
  ppoll(watched.data(), count, timeout ? &limit : nullptr, nullptr);
  if (watched[0].revents != 0) signal_.clear();
  disarm(sleeping);
}

void EngineState::wake() noexcept {
  woken_.store(true);
  if (watchers_.load() > 0) signal_.raise();
}

void EngineState::watch(const Epoll& epoll, const device::Engine& part) {
  for (const int descriptor : part.descriptors()) epoll.add(descriptor, EPOLLIN);
}

int EngineState::descriptor() {
  const std::lock_guard lock(mutex_);
  if (epoll_) return epoll_->get();
  Epoll epoll;
  epoll.add(signal_.get(), EPOLLIN);
  for (const auto& part : owned_) {
    if (part) watch(epoll, *part);
  }
  watchers_.fetch_add(1);
  if (woken_.load()) signal_.raise();
  return epoll_.emplace(std::move(epoll)).get();
}

bool EngineState::arm() noexcept {
  disarm(std::exchange(armed_, {}));
  const Parts watched = parts();
  if (!arm(watched, false)) return false;
  armed_ = watched;
  return true;
}

void EngineState::disarm() noexcept {
  signal_.clear();
  woken_.exchange(false);
  disarm(std::exchange(armed_, {}));
}

Engine::Engine(const EngineOptions& options) : state_(make_owned_here<EngineState>(options)) {}

std::optional<Event> Engine::poll() {
  std::optional<device::Event> found = state_->poll();
  if (!found) return {};
  Event event{found->type,         found->tag, std::move(found->private_data), {}, std::move(found->error),
              found->in_completion};
  if (found->request) event.request = Internals::wrap<Link>(owned_here(std::move(found->request)));
  return event;
}

void Engine::flush() noexcept { state_->flush(); }
std::uint64_t Engine::activity() const noexcept { return state_->activity(); }
void Engine::wait(std::optional<std::chrono::nanoseconds> timeout) { state_->wait(timeout, -1); }
void Engine::wake() noexcept { state_->wake(); }
int Engine::descriptor() { return state_->descriptor(); }
bool Engine::arm() noexcept { return state_->arm(); }
void Engine::disarm() noexcept { state_->disarm(); }

bool polls_sockets(Engine& engine) noexcept { return Internals::state(engine)->polls_sockets(); }

}  // namespace yonder::rdma
