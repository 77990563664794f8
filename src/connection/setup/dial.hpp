#pragma once

#include "connection/loop/context_state.hpp"

namespace yonder::detail {

/// `Context::connect`: tries each transport on each address of the host, within one time-out.
Operation<Connection> dial(ContextState& context, std::string_view address, const ConnectionOptions& options);

}  // namespace yonder::detail
