#include "connection/connection_state.hpp"

namespace yonder {
namespace {

using detail::ConnectionState;
using detail::Interruption;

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

}  // namespace

Connection::~Connection() {
  if (state_ != nullptr) std::exchange(state_, nullptr)->abandon();
}

void detail::refuse_empty_connection() {
  throw Error(Errc::invalid_state, "the Connection is empty or was moved from");
}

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
std::any& Connection::user_data() const { return live().user_data; }

}  // namespace yonder
