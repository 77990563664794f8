// How groups come to be.
#pragma once

#include "group/state.hpp"

namespace yonder::group {

/// Copies what the options point to. A bad option is thrown by the task.
Task<Group> join(Context& context, const GroupOptions& options);
Task<Group> split(std::shared_ptr<State> parent, int color, int order);

}  // namespace yonder::group
