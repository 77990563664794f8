#include "connection/setup/name_lookup.hpp"

#include "base/errors.hpp"
#include "base/thread.hpp"

namespace yonder::detail {

struct NameLookup::Shared {
  std::mutex mutex;
  ContextState* context = nullptr;  ///< Null once nobody waits.
  bool answered = false;
  Done done;  ///< Only the loop's thread uses it.
};

NameLookup::NameLookup(ContextState& context, Address address, Done done) : shared_(std::make_shared<Shared>()) {
  shared_->context = &context;
  shared_->done = std::move(done);
  thread_ = start_thread("yonder-resolve", [shared = shared_, address = std::move(address)] {
    Result<std::vector<SocketAddress>> found;
    try {
      found = address.resolve();
    } catch (...) {
      found = tl::unexpected(current_error());
    }
    const std::lock_guard lock(shared->mutex);
    shared->answered = true;
    if (shared->context == nullptr) return;
    try {
      shared->context->post([shared, found = std::move(found)]() mutable {
        if (const Done waiting = std::move(shared->done)) waiting(std::move(found));
      });
    } catch (const std::bad_alloc&) {
      return;  // The connect's time-out ends the wait.
    }
  });
}

NameLookup::~NameLookup() {
  shared_->done = {};
  std::unique_lock lock(shared_->mutex);
  shared_->context = nullptr;
  const bool answered = shared_->answered;
  lock.unlock();
  answered ? thread_.join() : thread_.detach();
}

}  // namespace yonder::detail
