#include "verbs/engine.hpp"

#include <sys/epoll.h>

#include "base/log.hpp"
#include "verbs/completion_queue.hpp"
#include "verbs/failure.hpp"
#include "verbs/link.hpp"
#include "verbs/linked_pair.hpp"
#include "verbs/manual_pair.hpp"
#include "verbs/verbs.hpp"

namespace yonder::verbs {

std::shared_ptr<device::Engine> create_engine(const rdma::EngineOptions& options) {
  return std::make_shared<Engine>(options);
}

Client::Client(std::shared_ptr<Engine> engine, std::uint64_t tag)
    : engine_(std::move(engine)), tag_(tag), spare_(3) {
  engine_->clients_.push_back(*this);
}

void Client::reserve_report() {
  if (spare_.empty()) spare_.emplace_back();
}

void Client::report(device::Event event) noexcept {
  event.tag = tag_;
  spare_.front() = {this, std::move(event)};
  engine_->reports_.splice(engine_->reports_.end(), spare_, spare_.begin());
  engine_->wake_sleepers();
}

void Client::set_deadline(std::chrono::milliseconds timeout) noexcept {
  // Far enough to mean never, and near enough not to overflow the clock.
  constexpr std::chrono::milliseconds longest = std::chrono::years(100);
  engine_->timers_.set(deadline_, Clock::now() + std::clamp(timeout, {}, longest));
  engine_->alarm_.set(engine_->timers_.earliest());
}

void Client::leave() noexcept {
  const auto lock = engine_->lock();
  unlink();
  deadline_.cancel();
  engine_->reports_.remove_if([this](const Report& report) { return report.from == this; });
}

Engine::Watch::Watch(std::shared_ptr<Device> watched, const Signal& engine_wakeup)
    : device(std::move(watched)), wakeup(engine_wakeup) {
  device->read_events();  // What happened before is not this engine's news.
  for (unsigned port = 0; port <= device->port_count(); ++port) {
    times_down.push_back(device->times_down(static_cast<std::uint8_t>(port)));
  }
  device->subscribe(wakeup);
}

Engine::Engine(const rdma::EngineOptions& options) : shared_(options.threading == rdma::Threading::shared) {
  for (const auto& device : devices()) watch(std::static_pointer_cast<Device>(device));
  manager_ = std::make_shared<EventChannel>();
  epoll_.add(manager_->descriptor(), EPOLLIN, &manager_);
  epoll_.add(wakeup_->get(), EPOLLIN, &wakeup_);
  epoll_.add(alarm_.get(), EPOLLIN, &alarm_);
}

Engine::Watch& Engine::watch(const std::shared_ptr<Device>& device) {
  for (Watch& known : watches_) {
    if (known.device == device) return known;
  }
  std::list<Watch> fresh;
  epoll_.add(device->context()->async_fd, EPOLLIN, &fresh.emplace_back(device, *wakeup_).device);
  watches_.splice(watches_.end(), fresh);
  return watches_.back();
}

const std::shared_ptr<NativeChannel>& Engine::own_channel(const std::shared_ptr<Device>& device) {
  Watch& known = watch(device);
  if (!known.channel) {
    auto channel = std::make_shared<NativeChannel>(device);
    epoll_.add(channel->descriptor(), EPOLLIN, &known.channel);
    known.channel = std::move(channel);
  }
  return known.channel;
}

std::shared_ptr<device::Channel> Engine::create_channel(const std::shared_ptr<device::Device>& device) {
  return std::make_shared<Channel>(shared_from_this(), std::static_pointer_cast<Device>(device));
}

std::shared_ptr<device::CompletionQueue> Engine::create_completion_queue(
    const std::shared_ptr<device::Device>& device, std::uint32_t depth, std::shared_ptr<device::Channel> channel,
    std::uint64_t tag) {
  const auto held = lock();
  auto queue =
      std::make_shared<CompletionQueue>(shared_from_this(), watch(std::static_pointer_cast<Device>(device)).device,
                                        depth, std::static_pointer_cast<Channel>(std::move(channel)), tag);
  queues_.push_back(*queue);
  // A thread that sleeps has not armed this queue.
  wake_sleepers();
  return queue;
}

std::shared_ptr<device::QueuePair> Engine::create_queue_pair(const device::QueuePairSetup& setup) {
  const auto held = lock();
  if (setup.link) return std::make_shared<LinkedPair>(shared_from_this(), setup);
  return std::make_shared<ManualPair>(shared_from_this(), setup);
}

std::shared_ptr<device::SharedReceiveQueue> Engine::create_shared_receive_queue(
    const std::shared_ptr<device::ProtectionDomain>& domain, std::uint64_t tag,
    const rdma::SharedReceiveLimits& limits) {
  const auto held = lock();
  watch(std::static_pointer_cast<Device>(domain->device));
  return std::make_shared<SharedReceiveQueue>(shared_from_this(),
                                              std::static_pointer_cast<ProtectionDomain>(domain), tag, limits);
}

std::shared_ptr<device::Link> Engine::resolve(Transport /*transport*/, const SocketAddress& peer, std::uint64_t tag,
                                              const rdma::RouteOptions& options) {
  const auto held = lock();
  return make_route(shared_from_this(), peer, tag, options);
}

std::shared_ptr<device::Listener> Engine::listen(Transport /*transport*/, const SocketAddress& address,
                                                 std::uint64_t tag, const rdma::ListenOptions& options) {
  const auto held = lock();
  return make_listener(shared_from_this(), address, tag, options);
}

std::optional<device::Event> Engine::poll() {
  const auto held = lock();
  if (reports_.empty()) progress();
  if (reports_.empty()) return {};
  device::Event event = std::move(reports_.front().event);
  reports_.pop_front();
  return event;
}

bool Engine::arm(bool /*sleeping*/) noexcept {
  const auto held = lock();
  bool quiet = !waking_;
  queues_.for_each([&](CompletionQueue& queue) { quiet = queue.arm_for_engine() && quiet; });
  if (!quiet || !failed_.empty() || !reports_.empty()) {
    stop_failed();
    return false;
  }
  ++sleepers_;
  return true;
}

void Engine::disarm() noexcept {
  const auto held = lock();
  if (--sleepers_ == 0) waking_ = false;
}

void Engine::wake_sleepers() noexcept {
  if (sleepers_ > 0 && !std::exchange(waking_, true)) wakeup_->raise();
}

void Engine::progress() noexcept {
  read_descriptors();
  stop_failed();
}

void Engine::stop_later(QueuePair& queue_pair) noexcept { failed_.push_back(queue_pair); }

void Engine::stop_failed() noexcept {
  if (failed_.empty()) return;
  // A flush says nothing of its cause, but an event that is already waiting may.
  for (Watch& known : watches_) known.device->read_events();
  read_descriptors();
  while (!failed_.empty()) failed_.pop_front().stop_for_failure();
}

void Engine::read_descriptors() noexcept {
  std::array<epoll_event, 16> events;
  const int count = epoll_wait(descriptor_, events.data(), static_cast<int>(events.size()), 0);
  bool manager = false;
  bool wakeup = false;
  bool alarm = false;
  for (const epoll_event& event : std::span(events.data(), static_cast<std::size_t>(std::max(count, 0)))) {
    const void* source = event.data.ptr;
    manager |= source == &manager_;
    wakeup |= source == &wakeup_;
    alarm |= source == &alarm_;
    for (Watch& known : watches_) {
      // One event is the usual case, and the descriptor stays readable if there are more.
      if (source == &known.channel) known.channel->dispatch();
      if (source != &known.device) continue;
      known.device->read_events();
      wakeup = true;
    }
  }
  // In this order, a connection learns its most telling cause first and times out last.
  if (wakeup) inspect();
  if (manager) read_manager();
  if (alarm) {
    timers_.fire(Clock::now());
    alarm_.set(timers_.earliest());
  }
}

void Engine::read_manager() noexcept {
  while (auto event = manager_->next()) {
    // A driver that cannot cut its users off gives no other sign of a removal.
    for (Watch& known : watches_) {
      if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && known.device->context()->device == event->device) {
        known.device->mark_failed();
      }
    }
    if (event->client == nullptr) continue;
    try {
      event->client->handle(*event);
    } catch (...) {
      event->client->fail(current_error());
    }
  }
}

void Engine::inspect() noexcept {
  if (!waking_) wakeup_->clear();
  for (Watch& known : watches_) inspect(known);
  queues_.for_each([this](CompletionQueue& queue) {
    if (const auto error = queue.inspect()) announce({queue.device, 0, &queue}, *error);
  });
  clients_.for_each([](Client& client) { client.inspect(); });
}

void Engine::inspect(Watch& watch) noexcept {
  const Device& device = *watch.device;
  if (device.failed() && !std::exchange(watch.failed, true)) {
    // They would stay readable for good.
    epoll_.remove(device.context()->async_fd);
    if (watch.channel) epoll_.remove(watch.channel->descriptor());
    announce({&device, 0, nullptr},
             make_error(Errc::device_failure, "{} was removed or has failed; see dmesg", device.name()));
  }
  for (std::size_t index = 1; index < watch.times_down.size(); ++index) {
    const auto port = static_cast<std::uint8_t>(index);
    const std::uint32_t now = device.times_down(port);
    if (std::exchange(watch.times_down[port], now) == now) continue;
    announce(
        {&device, port, nullptr},
        make_error(Errc::device_failure, "port {} of {} went down; check the cable, the switch and `rdma link`",
                   index, device.name()));
  }
}

void Engine::announce(const Fault& fault, const Error& error) noexcept {
  const Error wide = error.with(Scope::device);
  try {
    reports_.push_back({nullptr, {.type = rdma::EventType::device_error, .error = wide}});
    wake_sleepers();
  } catch (const std::bad_alloc&) {
    log::write(log::Area::verbs, log::Level::error, "{}", error.what());
  }
  clients_.for_each([&](Client& client) { client.on_fault(fault, wide); });
}

}  // namespace yonder::verbs
