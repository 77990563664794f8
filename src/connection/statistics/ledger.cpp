#include "connection/statistics/ledger.hpp"

#include "connection/connection_state.hpp"
#include "yonder/detail/counting.hpp"

namespace yonder {

detail::PoolListing::PoolListing(Pool& listed) : pool(listed) {
  Ledger& ledger = Ledger::get();
  const std::lock_guard lock(ledger.mutex);
  number = ++ledger.last_pool;
  ledger.pools.push_back(*this);
}

detail::PoolListing::~PoolListing() {
  const std::lock_guard lock(Ledger::get().mutex);
  unlink();
}

Meter::Meter() : account_(std::make_shared<detail::Account>()) {}

void Meter::add(const Connection& connection) const {
  if (!connection) throw Error(Errc::invalid_state, "cannot meter a Connection that is empty or was moved from");
  const std::lock_guard lock(detail::Ledger::get().mutex);
  detail::Internals::state(connection)->statistics.join(account_);
}

Statistics Meter::statistics() const {
  const std::lock_guard lock(detail::Ledger::get().mutex);
  return account_->read();
}

Statistics total_statistics() {
  detail::Ledger& ledger = detail::Ledger::get();
  const std::lock_guard lock(ledger.mutex);
  return ledger.total->read();
}

Statistics Connection::statistics() const {
  const std::lock_guard lock(detail::Ledger::get().mutex);
  return live().statistics.read();
}

void detail::count_retry(const Connection& connection) noexcept {
  Internals::state(connection)->statistics.retries.fetch_add(1, std::memory_order_relaxed);
}

void detail::count_callback(const Connection& connection, std::chrono::nanoseconds time) noexcept {
  Internals::state(connection)
      ->statistics.outside_callback_time.fetch_add(
          static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 0)), std::memory_order_relaxed);
}

}  // namespace yonder
