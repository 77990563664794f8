#include "connection/receive.hpp"

#include "base/errors.hpp"
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {

Receive& Receive::make(ConnectionState& connection) {
  ContextState& context = connection.context;
  auto* receive = static_cast<Receive*>(context.receives.take());
  if (receive == nullptr) [[unlikely]]
    receive = new Receive(context);
  connection.retain();
  receive->connection_ = &connection;
  receive->value = &receive->message;
  return *receive;
}

Receive& Receive::make(ConnectionState& connection, const Buffer& into) {
  Receive& receive = make(connection);
  receive.value = &receive.size;
  receive.in_place = true;
  receive.room = into.bytes();
  receive.block = Internals::block(into);
  if (receive.block != nullptr) connection.context.leases.retain(*receive.block);
  try {
    check_buffer(into, *connection.domain, true);
  } catch (const Error& error) {
    receive.set_error(error.prefixed(connection.name));
  }
  return receive;
}

void Receive::count_error() noexcept {
  if (error->code() != Errc::closed) ++connection_->statistics.errors;
}

void Receive::dispose() noexcept {
  if (error != nullptr) [[unlikely]]
    count_error();
  if (block != nullptr) context_->leases.release(*std::exchange(block, nullptr));
  in_place = false;
  overdue.reset();
  Internals::clear(message);
  reset();
  ConnectionState* connection = connection_;
  context_->receives.keep(this);
  connection->release();
}

void Receive::begin() noexcept { connection_->inbox.start(*this); }

void Receive::interrupt(Interruption why) noexcept { connection_->inbox.interrupt(*this, why); }

std::string Receive::describe() const { return "receive from " + connection_->name; }

}  // namespace yonder::detail
