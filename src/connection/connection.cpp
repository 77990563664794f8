#include "connection/connection_state.hpp"

namespace yonder {
namespace {

using detail::ConnectionState;
using detail::Internals;
using detail::Interruption;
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

/// `build` adds the steps, and cannot fail.
template <class T = void, class Build>
Operation<T> transfer(ConnectionState& connection, Build build) {
  Transfer& state = Transfer::make(connection);
  build(state);
  return Internals::operation<T>(&state);
}

void add_ranges(Transfer& steps, Opcode opcode, std::span<const Range> ranges, TransferOptions options) noexcept {
  for (const Range& range : ranges) {
    steps.add_copy(opcode, range.local, range.remote, options);
    // Only the first needs the fence, and on later reads it would make each wait for the one before.
    options.fenced = options.fenced && range.local.empty();
  }
}

Transfer& steps_of(const Batch& batch) { return *static_cast<Transfer*>(Internals::pending(batch)); }

}  // namespace

Connection::~Connection() {
  if (state_ != nullptr) std::exchange(state_, nullptr)->abandon();
}

ConnectionState& Connection::live() const {
  if (state_ == nullptr) [[unlikely]]
    throw Error(Errc::invalid_state, "the Connection is empty or was moved from");
  return *state_;
}

Operation<> Connection::send(const Buffer& message) {
  return transfer(live(), [&](Transfer& steps) { steps.add_send(message); });
}

Operation<> Connection::send(std::span<const Buffer> pieces) {
  return transfer(live(), [&](Transfer& steps) { steps.add_send(pieces); });
}

Operation<> Connection::send(std::span<const std::byte> message) {
  return transfer(live(), [&](Transfer& steps) { steps.add_send(message); });
}

Operation<Message> Connection::receive() { return Internals::operation<Message>(&detail::Receive::make(live())); }

Operation<std::size_t> Connection::receive_into(const Buffer& into) {
  return Internals::operation<std::size_t>(&detail::Receive::make(live(), into));
}

Operation<> Connection::write(const Buffer& from, const Remote& to, TransferOptions options) {
  return transfer(live(), [&](Transfer& steps) { steps.add_copy(Opcode::write, from, to, options); });
}

Operation<> Connection::write(std::span<const Range> ranges, TransferOptions options) {
  return transfer(live(), [&](Transfer& steps) { add_ranges(steps, Opcode::write, ranges, options); });
}

Operation<> Connection::write(const Buffer& from, const Remote& to, std::span<const std::byte> notice,
                              TransferOptions options) {
  return transfer(live(), [&](Transfer& steps) {
    steps.add_copy(Opcode::write, from, to, options);
    steps.add_send(notice, true, options);
  });
}

Operation<> Connection::write(std::span<const Range> ranges, std::span<const std::byte> notice,
                              TransferOptions options) {
  return transfer(live(), [&](Transfer& steps) {
    add_ranges(steps, Opcode::write, ranges, options);
    steps.add_send(notice, true, options);
  });
}

Operation<> Connection::read(const Buffer& into, const Remote& from, TransferOptions options) {
  return transfer(live(), [&](Transfer& steps) { steps.add_copy(Opcode::read, into, from, options); });
}

Operation<> Connection::read(std::span<const Range> ranges, TransferOptions options) {
  return transfer(live(), [&](Transfer& steps) { add_ranges(steps, Opcode::read, ranges, options); });
}

Operation<std::uint64_t> Connection::fetch_add(const Remote& word, std::uint64_t addend, TransferOptions options) {
  return transfer<std::uint64_t>(
      live(), [&](Transfer& steps) { steps.add_atomic(Opcode::fetch_add, nullptr, word, addend, 0, options); });
}

Operation<std::uint64_t> Connection::compare_swap(const Remote& word, std::uint64_t expected, std::uint64_t desired,
                                                  TransferOptions options) {
  return transfer<std::uint64_t>(live(), [&](Transfer& steps) {
    steps.add_atomic(Opcode::compare_swap, nullptr, word, desired, expected, options);
  });
}

Operation<Grant> Connection::grant(const Buffer& buffer, Access access) {
  return transfer<Grant>(live(), [&](Transfer& steps) { steps.add_grant(buffer, access); });
}

Batch Connection::batch() { return Internals::wrap<Batch>(Internals::operation<void>(&Transfer::make(live()))); }

Operation<> Connection::close() { return detail::make_operation<void, EndWait>(live(), true); }
Operation<> Connection::closed() { return detail::make_operation<void, EndWait>(live(), false); }

State Connection::state() const { return live().state(); }

std::optional<Error> Connection::error() const {
  const Result<> outcome = live().outcome();
  if (outcome) return {};
  return outcome.error();
}

void Connection::on_state_change(detail::Function<State> callback) {
  live().set_state_callback(std::move(callback));
}
void Connection::on_disconnect(detail::Function<const Result<>&> callback) {
  live().set_end_callback(std::move(callback));
}

Transport Connection::transport() const { return live().transport; }
const std::string& Connection::transport_reason() const { return live().reason; }
Capabilities Connection::capabilities() const { return live().capabilities; }
std::uint64_t Connection::max_message_size() const { return live().max_message_size; }
SocketAddress Connection::local_address() const { return live().local_address; }
SocketAddress Connection::peer_address() const { return live().peer_address; }
std::span<const std::byte> Connection::private_data() const { return live().private_data; }
Statistics Connection::statistics() const { return live().statistics; }
std::any& Connection::user_data() const { return live().user_data; }

Batch& Batch::send(const Buffer& message) {
  steps_of(*this).add_send(message);
  return *this;
}

Batch& Batch::send(std::span<const std::byte> message) {
  steps_of(*this).add_send(message);
  return *this;
}

Batch& Batch::write(const Buffer& from, const Remote& to, TransferOptions options) {
  steps_of(*this).add_copy(Opcode::write, from, to, options);
  return *this;
}

Batch& Batch::read(const Buffer& into, const Remote& from, TransferOptions options) {
  steps_of(*this).add_copy(Opcode::read, into, from, options);
  return *this;
}

Batch& Batch::fetch_add(const Buffer& before, const Remote& word, std::uint64_t addend) {
  steps_of(*this).add_atomic(Opcode::fetch_add, &before, word, addend, 0, {});
  return *this;
}

Batch& Batch::compare_swap(const Buffer& before, const Remote& word, std::uint64_t expected,
                           std::uint64_t desired) {
  steps_of(*this).add_atomic(Opcode::compare_swap, &before, word, desired, expected, {});
  return *this;
}

}  // namespace yonder
