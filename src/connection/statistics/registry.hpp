#pragma once

#include <mutex>

#include "base/per_process.hpp"
#include "connection/statistics/connection_counters.hpp"

namespace yonder::detail {

class Pool;

/// Keeps a pool in the report.
class PoolListing : public Hook<> {
 public:
  explicit PoolListing(Pool& listed);
  ~PoolListing();

  Pool& pool;
  std::uint64_t number = 0;
};

/// Every connection and pool of the process. The lock is never held across input or output, and a context waits for
/// it only to make or destroy a connection.
struct Registry {
  /// A domain has called this before anything that must not throw does.
  static Registry& get() { return per_process<Registry>(); }

  std::mutex mutex;
  const std::shared_ptr<Account> total = std::make_shared<Account>();
  List<PoolListing> pools;
  std::uint64_t last_connection = 0;
  std::uint64_t last_pool = 0;
};

}  // namespace yonder::detail
