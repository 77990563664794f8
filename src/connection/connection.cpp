// The calls of Connection. Those that move data only make an operation; it begins in send/ or receive/.
#include "connection/connection_state.hpp"

namespace yonder {
namespace {

using detail::ConnectionState;
using detail::Internals;
using detail::Interruption;
using detail::Receive;
using detail::Step;
using detail::Transfer;
using rdma::Opcode;

/// `close` and `closed`.
class EndWait final : public detail::OperationState {
 public:
  EndWait(ConnectionState& connection, bool closes) noexcept
      : OperationState(&connection.context), connection_(connection), closes_(closes) {
    connection.retain();
  }
  ~EndWait() override { connection_.release(); }

  void interrupt(Interruption why) noexcept override {
    if (closes_ && why == Interruption::deadline) return connection_.stop_now(error_for(why));
    fail(error_for(why));
  }

 private:
  void begin() noexcept override {
    if (closes_) connection_.close();
    connection_.wait_for_end(*this);
  }
  [[nodiscard]] std::string describe() const override {
    return (closes_ ? "close of " : "wait for the end of ") + connection_.name;
  }

  ConnectionState& connection_;
  bool closes_;
};

/// For a call that changes something.
[[gnu::always_inline]] inline ConnectionState& on_its_thread(ConnectionState& connection) {
  connection.context.check_thread();
  return connection;
}

/// Makes a transfer, to which `add` gives its steps.
template <class T = void, class Add>
[[gnu::noinline]] Operation<T> make_transfer(ConnectionState& connection, Add add) {
  Transfer& transfer = Transfer::make(on_its_thread(connection));
  add(transfer);
  return Internals::operation<T>(&transfer);
}

/// The same for one step on a buffer that the context has used lately. It makes no call, and so saves no register,
/// which would be a third of what a small operation costs. Null if that is not enough.
template <Opcode Which>
[[gnu::always_inline]] inline Transfer* try_make_single(ConnectionState& connection, Step::Flags flags,
                                                        const Buffer& buffer,
                                                        const Remote* remote = nullptr) noexcept {
  detail::Recycler& transfers = connection.context.transfers;
  if (connection.context.runs_elsewhere() || transfers.empty()) return nullptr;
  auto& transfer = transfers.peek<Transfer>();
  if constexpr (Which != Opcode::send) connection.aim(transfer.steps[0], *remote);
  if (!transfer.steps.try_add_first(Which, flags, buffer)) return nullptr;
  connection.attach(transfers.take<Transfer>());
  transfer.start = Internals::block(buffer)->adopted() ? Transfer::start_single<Which, true>
                                                       : Transfer::start_single<Which, false>;
  return &transfer;
}

[[gnu::noinline]] Operation<> make_send(ConnectionState& connection, const Buffer& message) {
  return make_transfer(connection, [&](Transfer& transfer) {
    transfer.add_send(message);
    transfer.choose_start<Opcode::send>();
  });
}

template <Opcode Which>
[[gnu::noinline]] Operation<> make_copy(ConnectionState& connection, const Buffer& local, const Remote& remote,
                                        TransferOptions options) {
  return make_transfer(connection, [&](Transfer& transfer) {
    transfer.add_copy(Which, local, remote, options);
    transfer.choose_start<Which>();
  });
}

template <Opcode Which>
[[gnu::always_inline]] inline Operation<> copy(ConnectionState& connection, const Buffer& local,
                                               const Remote& remote, TransferOptions options) {
  Transfer* single = local.size() <= remote.size() && connection.outbox.takes_whole(Which, local.size())
                         ? try_make_single<Which>(connection, Transfer::flags_of(Which, options), local, &remote)
                         : nullptr;
  if (single == nullptr) [[unlikely]]
    return make_copy<Which>(connection, local, remote, options);
  if constexpr (Which == Opcode::write) connection.outbox.prefetch_for_write(remote);
  return Internals::operation<void>(single);
}

template <Opcode Which>
Operation<std::uint64_t> make_atomic(ConnectionState& connection, const Remote& word, std::uint64_t operand,
                                     std::uint64_t compare, TransferOptions options) {
  detail::Recycler& transfers = connection.context.transfers;
  if (connection.context.runs_elsewhere() || transfers.empty() || !connection.capabilities.atomics ||
      !Transfer::is_word(word)) [[unlikely]] {
    return make_transfer<std::uint64_t>(connection, [=, &word](Transfer& transfer) {
      transfer.add_atomic(Which, nullptr, word, operand, compare, options);
    });
  }
  Transfer& transfer = connection.attach(transfers.take<Transfer>());
  Step& step = transfer.steps.put(Which, Transfer::flags_of(Which, options), transfer.word_bytes(), 8);
  connection.aim(step, word);
  step.operand = operand;
  step.compare = compare;
  transfer.start = Transfer::start_single<Which, false>;
  return Internals::operation<std::uint64_t>(&transfer);
}

}  // namespace

void detail::refuse_empty_connection() {
  throw Error(Errc::invalid_state, "the Connection is empty or was moved from");
}

Connection::~Connection() {
  if (state_ == nullptr) return;
  ConnectionState* const state = std::exchange(state_, nullptr);
  if (!state->context.runs_elsewhere() || state->context.origin.inherited()) {
    state->abandon();
    return;
  }
  // A destructor cannot report the mistake, but it can have the right thread do the work.
  try {
    constexpr auto abandon = [](ConnectionState* destroyed) { destroyed->abandon(); };
    state->context.post([owned = std::unique_ptr<ConnectionState, decltype(abandon)>(state)] {});
  } catch (...) {
    detail::ContextState::log_exception();
  }
}

Operation<> Connection::send(const Buffer& message) {
  ConnectionState& connection = live();
  Transfer* single = message.size() <= connection.max_eager_size
                         ? try_make_single<Opcode::send>(connection, connection.send_flags, message)
                         : nullptr;
  if (single == nullptr) [[unlikely]]
    return make_send(connection, message);
  return Internals::operation<void>(single);
}

Operation<> Connection::send(std::span<const Buffer> pieces) {
  return make_transfer(live(), [&](Transfer& transfer) { transfer.add_send(pieces); });
}

Operation<> Connection::send(std::span<const std::byte> message) {
  return make_transfer(live(), [&](Transfer& transfer) {
    transfer.add_send(message);
    transfer.choose_start<Opcode::send>();
  });
}

Operation<Message> Connection::receive() {
  return Internals::operation<Message>(&Receive::make(on_its_thread(live())));
}

Operation<std::size_t> Connection::receive_into(const Buffer& into) {
  ConnectionState& connection = on_its_thread(live());
  detail::ContextState& context = connection.context;
  // As in `try_make_single`.
  if (into.empty() || context.receives.empty() || !Internals::block(into)->extent->writable() ||
      !context.leases.retain_if_leased(*Internals::block(into))) [[unlikely]] {
    return Internals::operation<std::size_t>(&Receive::make(connection, into));
  }
  Receive& receive = connection.attach(context.receives.take<Receive>());
  receive.aim(into);
  return Internals::operation<std::size_t>(&receive);
}

Operation<> Connection::write(const Buffer& from, const Remote& to, TransferOptions options) {
  return copy<Opcode::write>(live(), from, to, options);
}

Operation<> Connection::write(std::span<const Range> ranges, TransferOptions options) {
  return make_transfer(live(), [&](Transfer& transfer) { transfer.add_ranges(Opcode::write, ranges, options); });
}

Operation<> Connection::write(const Buffer& from, const Remote& to, std::span<const std::byte> notice,
                              TransferOptions options) {
  return make_transfer(live(), [&](Transfer& transfer) {
    transfer.add_copy(Opcode::write, from, to, options);
    transfer.add_send(notice, true, options);
  });
}

Operation<> Connection::write(std::span<const Range> ranges, std::span<const std::byte> notice,
                              TransferOptions options) {
  return make_transfer(live(), [&](Transfer& transfer) {
    transfer.add_ranges(Opcode::write, ranges, options);
    transfer.add_send(notice, true, options);
  });
}

Operation<> Connection::read(const Buffer& into, const Remote& from, TransferOptions options) {
  return copy<Opcode::read>(live(), into, from, options);
}

Operation<> Connection::read(std::span<const Range> ranges, TransferOptions options) {
  return make_transfer(live(), [&](Transfer& transfer) { transfer.add_ranges(Opcode::read, ranges, options); });
}

Operation<> Connection::read_pages(const Buffer& into, const Remote& from, const Pages& pages,
                                   TransferOptions options) {
  return make_transfer(live(),
                       [&](Transfer& transfer) { transfer.add_pages(Opcode::read, into, from, pages, options); });
}

Operation<> Connection::write_pages(const Buffer& from, const Remote& to, const Pages& pages,
                                    TransferOptions options) {
  return make_transfer(live(),
                       [&](Transfer& transfer) { transfer.add_pages(Opcode::write, from, to, pages, options); });
}

Operation<> Connection::write_pages(const Buffer& from, const Remote& to, const Pages& pages,
                                    std::span<const std::byte> notice, TransferOptions options) {
  return make_transfer(live(), [&](Transfer& transfer) {
    transfer.add_pages(Opcode::write, from, to, pages, options);
    transfer.add_send(notice, true, options);
  });
}

Operation<std::uint64_t> Connection::fetch_add(const Remote& word, std::uint64_t addend, TransferOptions options) {
  return make_atomic<Opcode::fetch_add>(live(), word, addend, 0, options);
}

Operation<std::uint64_t> Connection::compare_swap(const Remote& word, std::uint64_t expected, std::uint64_t desired,
                                                  TransferOptions options) {
  return make_atomic<Opcode::compare_swap>(live(), word, desired, expected, options);
}

Batch Connection::batch() {
  return Internals::wrap<Batch>(make_transfer(live(), [](Transfer& /*empty*/) {}));
}

Operation<Grant> Connection::grant(const Buffer& buffer, Access access) {
  return make_transfer<Grant>(live(), [&](Transfer& transfer) { transfer.add_grant(buffer, access); });
}

Operation<> Connection::close() { return detail::make_operation<void, EndWait>(on_its_thread(live()), true); }
Operation<> Connection::closed() { return detail::make_operation<void, EndWait>(on_its_thread(live()), false); }

State Connection::state() const { return live().state(); }

std::optional<Error> Connection::error() const {
  const Result<> outcome = live().outcome();
  if (outcome) return {};
  return outcome.error();
}

void Connection::on_state_change(detail::Function<State> callback) {
  on_its_thread(live()).set_callback(std::move(callback));
}
void Connection::on_disconnect(detail::Function<const Result<>&> callback) {
  on_its_thread(live()).set_callback(std::move(callback));
}

Transport Connection::transport() const { return live().transport; }
const std::string& Connection::transport_reason() const { return live().reason; }
Capabilities Connection::capabilities() const { return live().capabilities; }
bool Connection::authenticated() const { return live().authenticated; }
bool Connection::encrypted() const { return live().encrypted; }
std::uint64_t Connection::max_message_size() const { return live().max_message_size; }
SocketAddress Connection::local_address() const { return live().local_address; }
SocketAddress Connection::peer_address() const { return live().peer_address; }
std::string Connection::peer_name() const { return live().name; }
std::span<const std::byte> Connection::private_data() const { return live().private_data; }
std::any& Connection::user_data() const { return live().user_data; }

}  // namespace yonder
