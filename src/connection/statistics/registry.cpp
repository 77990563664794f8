#include "connection/statistics/registry.hpp"

#include "connection/connection_state.hpp"
#include "yonder/detail/counting.hpp"

namespace yonder {

detail::PoolListing::PoolListing(Pool& listed) : pool(listed) {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  number = ++registry.last_pool;
  registry.pools.push_back(*this);
}

detail::PoolListing::~PoolListing() {
  const std::lock_guard lock(Registry::get().mutex);
  unlink();
}

Meter::Meter() : account_(std::make_shared<detail::Account>()) {}

void Meter::add(const Connection& connection) const {
  if (!connection) throw Error(Errc::invalid_state, "cannot meter a Connection that is empty or was moved from");
  const std::lock_guard lock(detail::Registry::get().mutex);
  detail::Internals::state(connection)->statistics.join(account_);
}

Statistics Meter::statistics() const {
  const std::lock_guard lock(detail::Registry::get().mutex);
  return account_->read();
}

Statistics total_statistics() {
  detail::Registry& registry = detail::Registry::get();
  const std::lock_guard lock(registry.mutex);
  return registry.total->read();
}

Statistics Connection::statistics() const {
  const std::lock_guard lock(detail::Registry::get().mutex);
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
