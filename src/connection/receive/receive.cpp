#include "connection/receive/receive.hpp"

#include "base/errors.hpp"
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {

Receive& Receive::make(ConnectionState& connection) {
  Recycler& receives = connection.context.receives;
  receives.stock<Receive>(connection.context);
  auto& receive = connection.attach(receives.take<Receive>());
  receive.aim();
  return receive;
}

Receive& Receive::make(ConnectionState& connection, const Buffer& into) {
  Receive& receive = make(connection);
  try {
    check_buffer(into, *connection.memory.domain, true);
  } catch (...) {
    receive.set_error(current_error().prefixed(connection.name));
    return receive;
  }
  receive.aim(into);
  if (receive.block != nullptr) connection.context.leases.retain(*receive.block);
  return receive;
}

template <Receive::Into Where>
bool Receive::start_own(Pending* pending) noexcept {
  auto& receive = static_cast<Receive&>(*pending);
  Inbox& inbox = receive.connection->inbox;
  if (inbox.take_from_wire<Where>(receive)) {
    receive.succeed_at_once(release_quickly);
    return receive.context_->spend(receive.size);
  }
  if (!inbox.is_idle()) return start_in_full(pending);
  inbox.wait(receive);
  receive.keep_running(release_quickly);
  return false;
}

template bool Receive::start_own<Receive::Into::message>(Pending*) noexcept;
template bool Receive::start_own<Receive::Into::pool>(Pending*) noexcept;
template bool Receive::start_own<Receive::Into::adopted>(Pending*) noexcept;

void Receive::begin() noexcept {
  Inbox& inbox = connection->inbox;
  // `start_own` has looked already.
  if (start == start_in_full &&
      (in_place ? inbox.take_from_wire<Into::adopted>(*this) : inbox.take_from_wire<Into::message>(*this))) {
    return finish();
  }
  inbox.start(*this);
}

void Receive::interrupt(Interruption why) noexcept { connection->inbox.interrupt(*this, why); }

void Receive::give_up() noexcept { fail(current_error().prefixed(connection->name)); }

void Receive::tell_timed() noexcept { connection->tell_timed(*this); }

std::string Receive::describe() const { return "receive from " + connection->name; }

[[gnu::always_inline]] inline void Receive::recycle() noexcept {
  block = nullptr;
  overdue = decltype(overdue)();
  make_fresh();
  context_->receives.put(this);
  connection->release();
}

void Receive::release_quickly(Pending* pending) noexcept {
  auto& receive = static_cast<Receive&>(*pending);
  ContextState& context = *receive.context_;
  if (!context.receives.wanted() || (receive.block != nullptr ? !context.leases.release_if_kept(*receive.block)
                                                              : Internals::holds_buffer(receive.message))) {
    return release_in_full(pending);
  }
  receive.recycle();
}

void Receive::dispose() noexcept {
  if (error != nullptr && error->code() != Errc::closed) [[unlikely]]
    ++connection->statistics.errors;
  reset();
  if (block != nullptr) context_->leases.release(*block);
  Internals::clear(message);
  if (context_->receives.wanted()) return recycle();
  ConnectionState& owner = *connection;
  context_->receives.destroy(this);
  owner.release();
}

}  // namespace yonder::detail
