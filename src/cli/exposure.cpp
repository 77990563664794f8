#include "cli/exposure.hpp"

#include "cli/arguments.hpp"

namespace yonder::cli {
namespace {

bool pool_exposed = false;

}  // namespace

void declare_exposure(Command& command) {
  command.flag("--expose-pool-to-other-users", pool_exposed,
               "shm:///PATH: accept another user's peer, which can then read and change all that is transferred");
}

bool exposes_pool() noexcept { return pool_exposed; }

Domain command_domain() {
  return pool_exposed ? Domain({.expose_pool_to_other_users = true}) : Domain::process_default();
}

}  // namespace yonder::cli
