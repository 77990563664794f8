#pragma once

#include <atomic>
#include <memory>

#include "base/fork.hpp"

namespace yonder {

/// The process's one T, made on first use and never destroyed. A forked child gets a new one, locks included.
template <class T>
T& per_process() {
  struct Held {
    Origin origin;
    T object;
  };
  static std::atomic<Held*> current = nullptr;
  Held* known = current.load();
  if (known != nullptr && !known->origin.inherited()) return known->object;
  if (known != nullptr) leave_alone(known);
  auto fresh = std::make_unique<Held>();
  return (current.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known)->object;
}

}  // namespace yonder
