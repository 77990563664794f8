#include "yonder/offload/target.hpp"

#include "base/fork.hpp"
#include "offload/link.hpp"
#include "offload/refusal.hpp"
#include "offload/task_operation.hpp"
#include "offload/worker_state.hpp"

namespace yonder::offload {
namespace {

/// Fewer than a connection's credits. The worker's writes would wait behind answers that a sleeping target has not
/// read.
constexpr std::size_t command_window = 8;

std::array<std::byte, 8> encoded_number(std::uint64_t number) noexcept {
  std::array<std::byte, 8> bytes{};
  Writer(bytes.data()).put<8>(number);
  return bytes;
}

Reader reader_of(const std::vector<std::byte>& answer, std::size_t size) {
  if (answer.size() < size) throw Error(Errc::protocol, "the worker's answer is too short");
  return Reader(answer.data());
}

/// An address by which this process reaches a listener of its own.
std::string way_to(const std::string& listening) {
  Address address = Address::parse(listening);
  if (is_everywhere(address)) address.host = "127.0.0.1";
  return address.to_string();
}

/// Keeps a buffer on a shelf.
class Shelved {
 public:
  Shelved(std::shared_ptr<Shelf> shelf, const Buffer& buffer) : shelf_(std::move(shelf)) {
    const std::lock_guard lock(shelf_->mutex);
    shelf_->buffers.emplace(number, buffer);
  }
  Shelved(const Shelved&) = delete;
  Shelved& operator=(const Shelved&) = delete;
  ~Shelved() {
    const std::lock_guard lock(shelf_->mutex);
    shelf_->buffers.erase(number);
  }

  const std::uint64_t number = random_number() >> 1;  ///< It stands for an address, so its range must not wrap.

 private:
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace

class TargetState : public std::enable_shared_from_this<TargetState> {
 public:
  using Self = std::shared_ptr<TargetState>;

  static Operation<Target> init(Context& context, std::string_view address, const Worker* beside, std::uint64_t id,
                                const TargetOptions& options) {
    const detail::Loop loop(context);
    Target target;
    target.state_ = make_owned_here<TargetState>();
    TargetState& state = *target.state_;
    state.link = std::make_shared<Link>(loop, std::string(address), command_window);
    std::uint64_t shelf_number = 0;
    if (beside != nullptr) shelf_number = beside->state_->lobby.deposit(state.shelf_ = std::make_shared<Shelf>());
    Operation<Connection> connecting = context.connect(address, with_protocol(options.connection));
    return operation_of(loop, "init", address,
                        introduce(std::move(target), std::move(connecting), id, shelf_number));
  }

  void end() noexcept {
    if (origin_.inherited()) return;
    link->end({Errc::cancelled, "the Target was destroyed", Scope::connection});
    callback.reset();
    regions_.clear();
    if (!shelf_) return;
    const std::lock_guard lock(shelf_->mutex);
    shelf_->buffers.clear();
  }

  template <class T>
  Operation<T> operation(std::string_view name, Task<T> task) const {
    return operation_of(link->loop, name, link->address, std::move(task));
  }

  static Task<Ticket> create_queue(Self self, std::uint64_t cookie) {
    const auto answer = co_await self->link->control("create_queue", Control::create_queue, cookie, {});
    Ticket ticket{self->link->directory.entries.front().address, reader_of(answer, 24).get<std::uint64_t>()};
    std::copy_n(&answer[8], ticket.token.size(), ticket.token.begin());
    co_return ticket;
  }

  static Task<Area> register_region(Self self, Buffer buffer, Access access, std::uint64_t cookie) {
    Connection& connection = self->link->connection();
    if (buffer.empty()) throw refusal(Status::bad_length, "an empty buffer cannot be registered");
    // A worker in this process makes no use of a key, but the grant checks the buffer against the rights.
    Opening region;
    region.grant = co_await connection.grant(buffer, access);
    Remote remote = region.grant.remote();
    if (self->shelf_) {
      region = {Grant(), std::make_unique<Shelved>(self->shelf_, buffer)};
      remote = {region.shelved->number, buffer.size(), 0};
    }
    std::vector<std::byte> body = remote.encode();
    body.insert(body.begin(), static_cast<std::byte>(access));
    const auto answer = co_await self->link->control("register_region", Control::register_region, cookie, body);
    const auto key = reader_of(answer, 8).get<std::uint64_t>();
    if (!self->link->ended()) self->regions_.try_emplace(key, std::move(region));
    co_return Area{key, 0, buffer.size()};
  }

  static Task<> deregister_region(Self self, std::uint64_t key, std::uint64_t cookie) {
    const auto body = encoded_number(key);
    const auto answer =
        co_await self->link->control("deregister_region", Control::deregister_region, cookie, body).as_result();
    // Without an answer the connection has ended, and its grants with it. After `unknown_key`, an earlier try
    // worked.
    auto region = self->regions_.extract(key);
    if (!answer && (!region || status_of(answer.error()) != Status::unknown_key)) throw answer.error();
    if (region && !self->shelf_) co_await region.mapped().grant.revoke();
  }

  static Task<> closed(Self self) {
    try {
      co_await self->link->connection().closed();
    } catch (const Error& error) {
      if (error.code() != Errc::closed) throw;
    }
  }

  std::shared_ptr<Link> link;
  std::shared_ptr<detail::Function<Notification>> callback;

 private:
  /// How a region is open to the worker: in one of these ways.
  struct Opening {
    Grant grant;
    std::unique_ptr<Shelved> shelved;
  };

  static Task<Target> introduce(Target target, Operation<Connection> connecting, std::uint64_t id,
                                std::uint64_t shelf_number) {
    TargetState& state = *target.state_;
    state.link->connect(std::move(connecting));
    std::array<std::byte, 16> body{};
    Writer(body.data()).put<8>(id).put<8>(shelf_number);
    state.link->directory = Directory::decode(co_await state.link->control("init", Control::init, 0, body));
    state.link->observer = while_alive(state, &TargetState::notify);
    co_return target;
  }

  void notify(const AnswerHeader& answer) {
    if (!callback) return;
    link->loop.soon(
        while_alive(*this, [notification = Notification{answer.status, answer.subject}](TargetState& self) {
          if (const auto current = self.callback) (*current)(notification);
        }));
  }

  Origin origin_;
  std::shared_ptr<Shelf> shelf_;
  std::unordered_map<std::uint64_t, Opening> regions_;
};

Operation<Target> Target::init(Context& context, std::string_view worker, std::uint64_t id,
                               const TargetOptions& options) {
  return TargetState::init(context, worker, nullptr, id, options);
}

Operation<Target> Target::init(Context& context, const Worker& worker, std::uint64_t id,
                               const TargetOptions& options) {
  return TargetState::init(context, way_to(worker.address()), &worker, id, options);
}

Target::~Target() {
  if (state_) state_->end();
}

TargetState& Target::live() const {
  if (!state_) throw Error(Errc::invalid_state, "the Target is empty or was moved from");
  return *state_;
}

const std::string& Target::worker_address() const { return live().link->directory.entries.front().address; }

const std::string& Target::plugin_address(std::string_view plugin) const {
  const Link& link = *live().link;
  return link.directory.entries[link.plugin_number(plugin)].address;
}

Operation<Ticket> Target::create_queue(CommandOptions options) {
  return live().operation("create_queue", TargetState::create_queue(state_, options.cookie));
}

Operation<> Target::destroy_queue(const Ticket& ticket, CommandOptions options) {
  return live().link->control<void>("destroy_queue", Control::destroy_queue, options.cookie,
                                    encoded_number(ticket.queue));
}

Operation<Area> Target::register_region(const Buffer& buffer, Access access, CommandOptions options) {
  return live().operation("register_region", TargetState::register_region(state_, buffer, access, options.cookie));
}

Operation<> Target::deregister_region(const Area& region, CommandOptions options) {
  return live().operation("deregister_region", TargetState::deregister_region(state_, region.key, options.cookie));
}

Operation<std::vector<std::byte>> Target::command(std::string_view plugin, std::uint16_t operation, Bytes body,
                                                  CommandOptions options) {
  const CallHeader header{.subject = options.cookie, .room = options.max_answer, .operation = operation};
  auto call = std::make_unique<Call>(live().link, "command", header, Call::Value::bytes);
  call->encode_for(plugin, body);
  return state_->link->loop.operation<std::vector<std::byte>>(std::move(call));
}

void Target::on_notification(detail::Function<Notification> callback) {
  live().callback = callback ? std::make_shared<detail::Function<Notification>>(std::move(callback)) : nullptr;
}

Operation<> Target::closed() { return live().operation("wait for the end", TargetState::closed(state_)); }

}  // namespace yonder::offload
