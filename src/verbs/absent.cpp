// The verbs device of a build without rdma-core.
#include "verbs/verbs.hpp"

namespace yonder::verbs {
namespace {

[[noreturn]] void refuse() {
  throw Error(Errc::no_device, "this build of yonder has no verbs transport; rebuild it with -DYONDER_VERBS=ON",
              Scope::device);
}

}  // namespace

std::vector<std::shared_ptr<device::Device>> devices() { refuse(); }

std::shared_ptr<device::Engine> create_engine(const rdma::EngineOptions& /*options*/) { refuse(); }

}  // namespace yonder::verbs
