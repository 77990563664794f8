// The system's libibverbs and librdmacm. They are loaded only on demand, since a program may bring newer ones.
#pragma once

#include <infiniband/verbs.h>

namespace yonder::dropin {

/// What libibverbs keeps in `verbs_context::priv` for a provider that can do nothing, or null. Its calls go through
/// a table there, so with this one, those that are newer than this library fail with EOPNOTSUPP.
verbs_ex_private* refusing_provider(ibv_device& device) noexcept;

}  // namespace yonder::dropin
