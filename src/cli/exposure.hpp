// The flag --expose-pool-to-other-users, which every command has that takes a shm:///path address.
#pragma once

#include "yonder/domain.hpp"

namespace yonder::cli {

class Command;

void declare_exposure(Command& command);
bool exposes_pool() noexcept;
/// The domain for a command's context.
Domain command_domain();

}  // namespace yonder::cli
