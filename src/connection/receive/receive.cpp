#include "connection/receive/receive.hpp"

#include "base/errors.hpp"
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {

[[gnu::always_inline]] inline Receive& Receive::reuse(ConnectionState& connection) noexcept {
  auto& receive = connection.context.receives.take<Receive>();
  connection.retain();
  receive.connection_ = &connection;
  return receive;
}

[[gnu::always_inline]] inline void Receive::aim(const Buffer& into) noexcept {
  start = Inbox::start_in_place;
  value = &size;
  in_place = true;
  room = into.bytes();
  block = Internals::block(into);
}

Receive& Receive::make(ConnectionState& connection) {
  connection.context.receives.stock<Receive>(connection.context);
  Receive& receive = reuse(connection);
  receive.start = Inbox::start_owned;
  receive.value = &receive.message;
  receive.in_place = false;
  return receive;
}

[[gnu::noinline]] Receive& Receive::make(ConnectionState& connection, const Buffer& into) {
  Receive& receive = make(connection);
  try {
    check_buffer(into, *connection.domain, true);
  } catch (...) {
    receive.set_error(current_error().prefixed(connection.name));
    return receive;
  }
  receive.aim(into);
  if (receive.block == nullptr) return receive;
  connection.context.leases.retain(*receive.block);
  if (receive.block->adopted()) receive.start = start_in_full;
  return receive;
}

[[gnu::always_inline]] inline Receive* Receive::make_small(ConnectionState& connection,
                                                           const Buffer& into) noexcept {
  ContextState& context = connection.context;
  if (into.empty() || context.receives.empty() || !context.leases.retain_if_leased(*Internals::block(into)))
    return nullptr;
  Receive& receive = reuse(connection);
  receive.aim(into);
  return &receive;
}

void Receive::tell_timed() noexcept { connection_->tell_timed(*this); }

void Receive::count_error() noexcept {
  if (error->code() != Errc::closed) ++connection_->statistics.errors;
}

void Receive::dispose() noexcept {
  if (error != nullptr) [[unlikely]]
    count_error();
  overdue.reset();
  reset();
  if (block != nullptr) context_->leases.release(*block);
  Internals::clear(message);
  if (context_->receives.wanted()) return recycle();
  ConnectionState& connection = *connection_;
  context_->receives.destroy(this);
  connection.release();
}

[[gnu::always_inline]] inline void Receive::recycle() noexcept {
  block = nullptr;
  forget_passing();
  context_->receives.put(this);
  connection_->release();
}

void Receive::release_passed(Pending* pending) noexcept {
  auto& receive = *static_cast<Receive*>(pending);
  ContextState& context = *receive.context_;
  if (!context.receives.wanted() || (receive.block != nullptr ? !context.leases.release_if_kept(*receive.block)
                                                              : Internals::holds_buffer(receive.message))) {
    return release_in_full(pending);
  }
  receive.recycle();
}

void Receive::begin() noexcept { connection_->inbox.start(*this); }

void Receive::interrupt(Interruption why) noexcept { connection_->inbox.interrupt(*this, why); }

std::string Receive::describe() const { return "receive from " + connection_->name; }

}  // namespace yonder::detail

namespace yonder {

Operation<Message> Connection::receive() {
  return detail::Internals::operation<Message>(&detail::Receive::make(live()));
}

Operation<std::size_t> Connection::receive_into(const Buffer& into) {
  detail::Receive* small = detail::Receive::make_small(live(), into);
  return detail::Internals::operation<std::size_t>(small != nullptr ? small : &detail::Receive::make(live(), into));
}

}  // namespace yonder
