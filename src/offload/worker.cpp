#include <algorithm>

#include "base/errors.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "offload/worker_state.hpp"

namespace yonder::offload {

WorkerState::WorkerState(Context& context, std::string_view listen_address, const WorkerOptions& its_options)
    : options(its_options), domain(context.domain()), loop_(context) {
  if (options.max_requests == 0 || options.admission_timeout <= std::chrono::milliseconds::zero()) {
    throw Error(Errc::invalid_argument, "a worker's max_requests and admission_timeout must be above 0");
  }
  if (!options.advertise.empty()) advertised_ = Address::parse(options.advertise).to_string();
  if (advertised_.size() > 255) throw Error(Errc::invalid_argument, "the address to advertise is too long");
  add_plugin(&builtin_operations());
  for (const yonder_plugin* interface : options.plugins) add_plugin(interface);
  for (const std::string& file : options.plugin_files) add_plugin(file);
  listener_ = context.listen(listen_address, {.connection = with_protocol(options.connection),
                                              .max_connections = options.max_connections});
  address = listener_->address();
}

WorkerState::~WorkerState() {
  while (!sessions.empty()) (*sessions.begin())->end();
}

template <class Source>
void WorkerState::add_plugin(const Source& source) {
  if (plugins.size() == max_plugins) {
    throw make_error(Errc::limit_reached, "a worker takes at most {} plugins", max_plugins - 1);
  }
  const std::string_view name = plugins.emplace_back(source, plugin_host()).calls.name;
  if (std::ranges::count_if(plugins, [&](const Plugin& plugin) { return plugin.calls.name == name; }) > 1) {
    throw make_error(Errc::invalid_argument, "two plugins are named '{}'", name);
  }
}

void WorkerState::accept() { listener_->accept().then(while_alive(*this, &WorkerState::on_accept)); }

void WorkerState::on_accept(Result<Connection> accepted) {
  if (!accepted) {
    log::write(log::Area::connection, log::Level::warn, "the worker cannot accept: {}", accepted.error().what());
    loop_.context()
        .sleep(std::chrono::milliseconds(100))
        .then(while_alive(*this, [](WorkerState& self, const Result<>&) { self.accept(); }));
    return;
  }
  accept();
  // A stranger sees this end's greeting, and can tell what is wrong.
  if (!greets(*accepted)) return;
  // The listener counts only live peers, so one could get round its limits by leaving requests behind again and
  // again.
  if (abandoned_sessions >= options.max_connections) return;
  const auto session = std::make_shared<Session>(*this, std::move(*accepted));
  session->start();
  sessions.insert(session);
  settle();
}

void WorkerState::settle() noexcept {
  for (make_progress(); !due_.empty(); make_progress()) {
    const std::shared_ptr<Session> session = due_.pop_front().shared_from_this();
    session->advance();
  }
}

void WorkerState::make_progress() noexcept {
  for (Plugin& plugin : plugins) {
    const std::int64_t delay = plugin.calls.progress != nullptr ? plugin.calls.progress(plugin.state) : -1;
    if (delay < 0) continue;
    try {
      wake_later(plugin,
                 std::min<std::chrono::nanoseconds>(std::chrono::nanoseconds(delay), std::chrono::hours(24)));
    } catch (...) {
      log::write(log::Area::connection, log::Level::error, "cannot wake a plugin: {}", current_error().what());
    }
  }
}

void WorkerState::wake_later(Plugin& plugin, std::chrono::nanoseconds delay) {
  const Clock::time_point when = Clock::now() + delay;
  if (plugin.wake_time && *plugin.wake_time <= when) return;
  loop_.context().sleep(delay).then(while_alive(*this, [&plugin, when](WorkerState& self, const Result<>&) {
    if (plugin.wake_time != when) return;
    plugin.wake_time.reset();
    self.settle();
  }));
  plugin.wake_time = when;
}

Directory WorkerState::directory_for(const Connection& connection) const {
  Address own = Address::parse(address);
  if (is_everywhere(own)) own.host = connection.local_address().host();
  const std::string reachable = advertised_.empty() ? own.to_string() : advertised_;
  Directory directory;
  for (const Plugin& plugin : plugins) directory.entries.push_back({plugin.calls.name, plugin.address(reachable)});
  return directory;
}

Worker::Worker(Context& context, std::string_view address, const WorkerOptions& options)
    : state_(make_owned_here<WorkerState>(context, address, options)) {
  state_->accept();
  state_->settle();
}

Worker::~Worker() = default;

const std::string& Worker::address() const noexcept { return state_->address; }

}  // namespace yonder::offload
