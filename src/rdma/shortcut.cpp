#include "rdma/shortcut.hpp"

namespace yonder::rdma {

Shortcut* shortcut_of(QueuePair& /*pair*/) noexcept { return nullptr; }

}  // namespace yonder::rdma
