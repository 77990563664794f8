#include "yonder/manager.hpp"

#include <cstring>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "manager/manager_state.hpp"

namespace yonder {
namespace {

using detail::Job;
using detail::ManagerLoop;
using detail::StartedJob;
using SharedManager = std::shared_ptr<detail::ManagerState>;

/// A larger message would be copied to pool memory by its connection, so it goes there at once.
constexpr std::size_t most_bytes_on_heap = 8 << 10;

class ConnectJob final : public Job {
 public:
  ConnectJob(SharedManager owner, std::string_view address)
      : Job(std::move(owner), CallKind::connect, ConnectionId::none), address_(address) {}

 private:
  void begin(ManagerLoop& loop, StartedJob self) override {
    bounded(loop.context().connect(address_, manager->config.connection))
        .then([this, &loop, self = std::move(self)](Result<Connection> made) mutable {
          if (!made) return fail(std::move(self), made.error());
          const auto id = loop.add(std::move(*made), manager->config.reconnect.enabled ? address_ : std::string());
          if (!id) return fail(std::move(self), id.error());
          completion.connection = *id;
          completion.session = loop.find(*id)->session();
          finish(std::move(self));
        });
  }

  std::string address_;
};

class AcceptJob final : public Job {
 public:
  explicit AcceptJob(SharedManager owner) noexcept : Job(std::move(owner), CallKind::accept, ConnectionId::none) {}

 private:
  void begin(ManagerLoop& loop, StartedJob self) override { loop.acceptor().accept(std::move(self)); }
};

void store(Completion& completion, Message message) noexcept {
  completion.bytes = message.size();
  completion.message = std::move(message);
}
void store(Completion& completion, Grant grant) noexcept { completion.grant = std::move(grant); }
void store(Completion& completion, std::uint64_t number) noexcept {
  (completion.operation == CallKind::receive ? completion.bytes : completion.value) = number;
}

template <class T>
using MakeOperation = std::function<Operation<T>(Connection&)>;

template <class T>
class OperationJob final : public detail::LineJob {
 public:
  OperationJob(SharedManager owner, CallKind kind, ConnectionId id, MakeOperation<T> make) noexcept
      : LineJob(std::move(owner), kind, id), make_(std::move(make)) {}

  void issue(detail::Line::Attempt attempt, StartedJob self) override {
    Operation<T> operation = bounded(make_(*attempt.connection));
    operation.then([attempt = std::move(attempt), self = std::move(self)](Result<T> result) mutable {
      if (!result) {
        self->completion.status = tl::unexpected(result.error());
      } else if constexpr (!std::is_void_v<T>) {
        store(self->completion, std::move(*result));
      }
      attempt.line->conclude(std::move(self), attempt.connection);
    });
  }

 private:
  MakeOperation<T> make_;
};

template <class T = void>
Call make_call(const SharedManager& manager, CallKind kind, ConnectionId id, std::uint64_t bytes,
               std::type_identity_t<MakeOperation<T>> make) {
  auto job = std::make_unique<OperationJob<T>>(manager, kind, id, std::move(make));
  job->completion.bytes = bytes;
  return Job::as_call(std::move(job));
}

/// What `build` throws becomes the result of the call.
template <class Build>
Call call_or_failure(const SharedManager& manager, CallKind kind, ConnectionId id, Build build) {
  try {
    return build();
  } catch (const Error& error) {
    auto job = std::make_unique<OperationJob<void>>(manager, kind, id, nullptr);
    job->completion.status = tl::unexpected(error);
    return Job::as_call(std::move(job));
  }
}

template <class T>
std::vector<T> copy_of(std::span<const T> items) {
  return {items.begin(), items.end()};
}

struct OwnedPages {
  explicit OwnedPages(const Pages& pages)
      : size(pages.size), local(copy_of(pages.local_offsets)), remote(copy_of(pages.remote_offsets)) {}
  [[nodiscard]] Pages view() const noexcept { return {size, local, remote}; }

  std::size_t size;
  std::vector<std::uint64_t> local;
  std::vector<std::uint64_t> remote;
};

std::uint64_t bytes_of(const Pages& pages) noexcept { return pages.size * pages.local_offsets.size(); }

std::uint64_t bytes_of(std::span<const Range> ranges) noexcept {
  std::uint64_t bytes = 0;
  for (const Range& range : ranges) bytes += range.local.size();
  return bytes;
}

}  // namespace

ConnectionManager::ConnectionManager(const ManagerConfig& config)
    : state_(make_owned_here<detail::ManagerState>(config)) {}

ConnectionManager::~ConnectionManager() {
  if (state_->origin.inherited()) return;
  if (!state_->on_own_thread()) {
    state_->end();
    return;
  }
  try {
    start_thread("yonder-end", [state = state_] { state->end(); }).detach();
  } catch (...) {
    log::write(log::Area::connection, log::Level::error, "a manager is left running: {}", current_error().what());
    leave_alone(new (std::nothrow) SharedManager(state_));
  }
}

Call ConnectionManager::connect(std::string_view address) const {
  return Job::as_call(std::make_unique<ConnectJob>(state_, address));
}

std::string ConnectionManager::listen(std::string_view address) const {
  return listen(address, {.connection = state_->config.connection});
}

std::string ConnectionManager::listen(std::string_view address, const ListenOptions& options) const {
  ListenOptions keyed = options;
  if (keyed.connection.key_file.empty()) keyed.connection.key_file = state_->config.connection.key_file;
  std::string bound;
  state_->with_acceptor([&](detail::Acceptor& acceptor) { bound = acceptor.listen(address, keyed); });
  return bound;
}

void ConnectionManager::stop_listening(std::string_view address) const {
  state_->with_acceptor([&](detail::Acceptor& acceptor) { acceptor.stop_listening(address); });
}

Call ConnectionManager::accept() const { return Job::as_call(std::make_unique<AcceptJob>(state_)); }

Call ConnectionManager::close(ConnectionId id) const {
  return make_call(state_, CallKind::close, id, 0, [](Connection& peer) { return peer.close(); });
}

Call ConnectionManager::greeting(ConnectionId id) const {
  auto job = std::make_unique<OperationJob<void>>(state_, CallKind::receive, id, nullptr);
  job->wants_greeting = true;
  return Job::as_call(std::move(job));
}

Call ConnectionManager::send(ConnectionId id, const Buffer& message) const {
  return make_call(state_, CallKind::send, id, message.size(),
                   [message](Connection& peer) { return peer.send(message); });
}

Call ConnectionManager::send(ConnectionId id, std::span<const std::byte> message) const {
  if (message.size() <= most_bytes_on_heap) {
    return make_call(state_, CallKind::send, id, message.size(),
                     [copy = copy_of(message)](Connection& peer) { return peer.send(copy); });
  }
  return call_or_failure(state_, CallKind::send, id, [&] {
    const Buffer copy = allocate(message.size());
    std::memcpy(copy.data(), message.data(), message.size());
    return send(id, copy);
  });
}

Call ConnectionManager::receive(ConnectionId id) const {
  return make_call<Message>(state_, CallKind::receive, id, 0, [](Connection& peer) { return peer.receive(); });
}

Call ConnectionManager::receive(ConnectionId id, const Buffer& into) const {
  return make_call<std::size_t>(state_, CallKind::receive, id, 0,
                                [into](Connection& peer) { return peer.receive_into(into); });
}

Call ConnectionManager::write(ConnectionId id, const Buffer& from, const Remote& to,
                              TransferOptions options) const {
  return make_call(state_, CallKind::write, id, from.size(),
                   [=](Connection& peer) { return peer.write(from, to, options); });
}

Call ConnectionManager::write(ConnectionId id, std::span<const Range> ranges, TransferOptions options) const {
  return make_call(state_, CallKind::write, id, bytes_of(ranges),
                   [list = copy_of(ranges), options](Connection& peer) { return peer.write(list, options); });
}

Call ConnectionManager::write(ConnectionId id, std::span<const Range> ranges, std::span<const std::byte> notice,
                              TransferOptions options) const {
  return make_call(state_, CallKind::write, id, bytes_of(ranges),
                   [list = copy_of(ranges), text = copy_of(notice), options](Connection& peer) {
                     return peer.write(list, text, options);
                   });
}

Call ConnectionManager::read(ConnectionId id, const Buffer& into, const Remote& from,
                             TransferOptions options) const {
  return make_call(state_, CallKind::read, id, into.size(),
                   [=](Connection& peer) { return peer.read(into, from, options); });
}

Call ConnectionManager::read(ConnectionId id, std::span<const Range> ranges, TransferOptions options) const {
  return make_call(state_, CallKind::read, id, bytes_of(ranges),
                   [list = copy_of(ranges), options](Connection& peer) { return peer.read(list, options); });
}

Call ConnectionManager::read_pages(ConnectionId id, const Buffer& into, const Remote& from, const Pages& pages,
                                   TransferOptions options) const {
  return make_call(state_, CallKind::read, id, bytes_of(pages), [=, list = OwnedPages(pages)](Connection& peer) {
    return peer.read_pages(into, from, list.view(), options);
  });
}

Call ConnectionManager::write_pages(ConnectionId id, const Buffer& from, const Remote& to, const Pages& pages,
                                    TransferOptions options) const {
  return make_call(state_, CallKind::write, id, bytes_of(pages), [=, list = OwnedPages(pages)](Connection& peer) {
    return peer.write_pages(from, to, list.view(), options);
  });
}

Call ConnectionManager::write_pages(ConnectionId id, const Buffer& from, const Remote& to, const Pages& pages,
                                    std::span<const std::byte> notice, TransferOptions options) const {
  return make_call(state_, CallKind::write, id, bytes_of(pages),
                   [=, list = OwnedPages(pages), text = copy_of(notice)](Connection& peer) {
                     return peer.write_pages(from, to, list.view(), text, options);
                   });
}

Call ConnectionManager::fetch_add(ConnectionId id, const Remote& word, std::uint64_t addend,
                                  TransferOptions options) const {
  return make_call<std::uint64_t>(state_, CallKind::fetch_add, id, 8,
                                  [=](Connection& peer) { return peer.fetch_add(word, addend, options); });
}

Call ConnectionManager::compare_swap(ConnectionId id, const Remote& word, std::uint64_t expected,
                                     std::uint64_t desired, TransferOptions options) const {
  return make_call<std::uint64_t>(state_, CallKind::compare_swap, id, 8, [=](Connection& peer) {
    return peer.compare_swap(word, expected, desired, options);
  });
}

Call ConnectionManager::grant(ConnectionId id, const Buffer& buffer, Access access) const {
  return make_call<Grant>(state_, CallKind::grant, id, 0,
                          [=](Connection& peer) { return peer.grant(buffer, access); });
}

Call ConnectionManager::send(ConnectionId id, const LocalRange& message) const {
  return call_or_failure(state_, CallKind::send, id, [&] { return send(id, domain().resolve(message)); });
}

Call ConnectionManager::receive(ConnectionId id, const LocalRange& into) const {
  return call_or_failure(state_, CallKind::receive, id, [&] { return receive(id, domain().resolve(into)); });
}

Call ConnectionManager::write(ConnectionId id, const LocalRange& from, const Remote& to,
                              TransferOptions options) const {
  return call_or_failure(state_, CallKind::write, id,
                         [&] { return write(id, domain().resolve(from), to, options); });
}

Call ConnectionManager::read(ConnectionId id, const LocalRange& into, const Remote& from,
                             TransferOptions options) const {
  return call_or_failure(state_, CallKind::read, id,
                         [&] { return read(id, domain().resolve(into), from, options); });
}

const Domain& ConnectionManager::domain() const noexcept { return state_->domain; }
std::vector<ConnectionId> ConnectionManager::connections() const { return state_->directory.ids(); }
ConnectionInfo ConnectionManager::info(ConnectionId id) const { return state_->directory.find(id)->info(); }
Statistics ConnectionManager::statistics(ConnectionId id) const {
  return state_->directory.find(id)->meter.statistics();
}
Statistics ConnectionManager::statistics() const { return state_->meter.statistics(); }

}  // namespace yonder
