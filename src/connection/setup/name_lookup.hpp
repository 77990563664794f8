#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "connection/loop/context_state.hpp"

namespace yonder::detail {

/// Resolves a host name on a thread of its own, since the name service cannot be given a deadline. The loop calls
/// `done`, unless this is destroyed first; the thread then ends whenever the name service answers.
class NameLookup {
 public:
  using Done = Function<Result<std::vector<SocketAddress>>>;

  NameLookup(ContextState& context, Address address, Done done);
  NameLookup(const NameLookup&) = delete;
  NameLookup& operator=(const NameLookup&) = delete;
  ~NameLookup();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  std::thread thread_;
};

}  // namespace yonder::detail
