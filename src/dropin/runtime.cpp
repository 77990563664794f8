#include "dropin/runtime.hpp"

#include <poll.h>

#include <atomic>
#include <charconv>
#include <cstring>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/preshared_keys.hpp"
#include "base/thread.hpp"
#include "rdma/soft_extras.hpp"

namespace yonder::dropin {
namespace {

std::optional<Transport> pinned_transport() {
  const char* name = secure_getenv("YONDER_RUN_TRANSPORT");
  if (name == nullptr || *name == '\0') return {};
  const std::optional<Transport> transport = parse_transport(name);
  if (transport && transport != Transport::verbs) return transport;
  log::write(log::Area::verbs, log::Level::error, "YONDER_RUN_TRANSPORT: '{}' is not shm or iwarp", name);
  fail(EINVAL, "no such transport");
}

std::uint16_t chosen_port_offset() {
  const char* variable = secure_getenv("YONDER_RUN_PORT_OFFSET");
  const std::string_view text = variable == nullptr ? "" : variable;
  std::uint16_t offset = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), offset);
  if (text.empty() || (error == std::errc() && end == text.end())) return offset;
  log::write(log::Area::verbs, log::Level::error, "YONDER_RUN_PORT_OFFSET: '{}' is not 0 to 65535", text);
  fail(EINVAL, "no such port offset");
}

/// Taken as the library is loaded, since a daemon may clear its environment before it listens.
const char* const key_file_at_start = [] {
  const char* path = secure_getenv(key_file_variable);
  return path == nullptr ? nullptr : strdup(path);
}();

/// The program knows nothing of the key, so it cannot explain these.
bool is_about_key(const Error& error) noexcept { return error.native() == EKEYREJECTED; }

}  // namespace

Runtime::Runtime()
    : transport(pinned_transport()),
      port_offset(chosen_port_offset()),
      key_file(key_file_at_start == nullptr ? "" : key_file_at_start),
      engine({.threading = rdma::Threading::shared, .standby = Standby::always}) {
  const int descriptor = rdma::event_descriptor_of(engine);
  start_thread("yonder-events", [this, descriptor] { dispatch_events(descriptor); }).detach();
}

Runtime& Runtime::get() {
  static std::atomic<Runtime*> current = nullptr;
  static std::mutex making;
  const auto usable = [](const Runtime* runtime) { return runtime != nullptr && !runtime->origin_.inherited(); };
  if (usable(current)) return *current;
  const std::lock_guard lock(making);
  if (!usable(current)) {
    current = new Runtime;
    leave_alone(current);
  }
  return *current;
}

void Runtime::dispatch_events(int descriptor) noexcept {
  for (int timeout = -1;;) {
    std::array<pollfd, 2> watched{{{descriptor, POLLIN, 0}, {newly_postponed_.get(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), timeout);
    if (watched[1].revents != 0) newly_postponed_.clear();
    while (dispatch_event()) {
    }
    const std::lock_guard lock(mutex);
    timeout = postponed_.empty() ? -1 : 1;
  }
}

void Runtime::postpone(Object& object) {
  postponed_.insert(&object);
  newly_postponed_.raise();
}

bool Runtime::dispatch_event() noexcept {
  // An object's events end with it, so under the lock every tag is that of a live one.
  const std::lock_guard lock(mutex);
  try {
    std::optional<rdma::Event> event = engine.poll();
    if (!event) {
      std::erase_if(postponed_, [](Object* object) { return object->try_again(); });
      return false;
    }
    if (event->error && is_about_key(*event->error))
      log::write(log::Area::verbs, log::Level::error, "{}", event->error->what());
    if (event->tag != 0 && !Object::tagged(event->tag).leaving) {
      Object::tagged(event->tag).on_event(*event);
    }
    return true;
  } catch (...) {
    log::write(log::Area::verbs, log::Level::error, "an event is lost: {}", current_error().what());
    return false;
  }
}

void Runtime::insert(std::unique_ptr<Object> object, Context* owner, std::vector<Object*> parents) {
  Object& added = *object;
  objects_.emplace(&added, std::move(object));
  std::erase(parents, nullptr);
  added.owner = owner;
  added.parents = std::move(parents);
  for (Object* parent : added.parents) ++parent->users;
}

void Runtime::destroy(Object& object) {
  if (object.users > 0) fail(EBUSY, "other objects still use what is to be destroyed");
  postponed_.erase(&object);
  object.withdraw_events();
  object.leaving = true;
  await_acknowledgements(object);
  for (Object* parent : object.parents) --parent->users;
  objects_.erase(&object);
}

void Runtime::destroy_all_of(const Context& context) {
  std::erase_if(objects_, [&](const auto& entry) { return entry.second->owner == &context; });
}

void Runtime::acknowledge(Object& object, unsigned count) noexcept {
  object.unacknowledged -= std::min(count, object.unacknowledged);
  if (object.unacknowledged == 0) acknowledged_.notify_all();
}

void Runtime::await_acknowledgements(const Object& object) {
  acknowledged_.wait(mutex, [&] { return object.unacknowledged == 0; });
}

void fail(int number, std::string_view reason) { throw Error(Errc::system, reason, Scope::operation, number); }

int unsupported(std::string_view what) noexcept {
  const Uncancellable uncancellable;
  static std::mutex mutex;
  try {
    static auto& told = *new std::set<std::string>;
    const std::lock_guard lock(mutex);
    if (told.emplace(what).second) log::write(log::Area::verbs, log::Level::warn, "{} is not supported", what);
  } catch (const std::bad_alloc&) {
    log::write(log::Area::verbs, log::Level::warn, "{} is not supported", what);
  }
  return errno = EOPNOTSUPP;
}

void fail_as_unsupported(std::string_view what) { fail(unsupported(what), what); }

int errno_of(const Error& error) noexcept {
  switch (code_of(error)) {
    case Errc::invalid_argument:
    case Errc::invalid_state: return EINVAL;
    case Errc::unsupported: return EOPNOTSUPP;
    case Errc::no_device: return ENODEV;
    case Errc::address_in_use: return EADDRINUSE;
    case Errc::refused:
    case Errc::rejected: return ECONNREFUSED;
    case Errc::timed_out: return ETIMEDOUT;
    case Errc::protocol: return EPROTO;
    case Errc::closed:
    case Errc::cancelled:
    case Errc::peer_lost: return ECONNRESET;
    case Errc::unreachable: return error.native() != 0 ? error.native() : EHOSTUNREACH;
    case Errc::limit_reached:
    case Errc::out_of_memory: return error.native() != 0 ? error.native() : ENOMEM;
    default: return error.native() != 0 ? error.native() : EIO;
  }
}

void log_failure(std::string_view subject, const Error& error) noexcept {
  static std::atomic_flag told;
  // By its words, since it may be the peer's reason for a reject.
  const bool loud =
      std::string_view(error.what()).find("ulimit -n") != std::string_view::npos && !told.test_and_set();
  log::write(log::Area::verbs, loud ? log::Level::error : log::Level::warn, "{}: {}", subject, error.what());
}

int report_failure() noexcept {
  const Error error = current_error();
  is_about_key(error) ? log::write(log::Area::verbs, log::Level::error, "a call fails: {}", error.what())
                      : log_failure("a call fails", error);
  return errno = errno_of(error);
}

}  // namespace yonder::dropin
