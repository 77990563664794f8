// A library that is preloaded in front of that of `yonder run`, and makes its device report and behave as the NIC
// that YONDER_PROFILE names. It is a model: the bytes still travel on the soft device. A call that the NIC would
// get wrong in silence aborts the process, and says why.
#pragma once

#include <dlfcn.h>

#include <mutex>

#include "profile.hpp"

/// The working device's function of this name.
#define YONDER_NEXT(name)                                                                  \
  ([] {                                                                                    \
    static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return next;                                                                           \
  }())

namespace yonder::profiles {

const Profile& profile();
void require(bool holds, const char* rule);

/// Guards all of the layer's state.
std::mutex& mutex();

void install_queue_calls(ibv_context& context);
void install_window_calls(ibv_context& context);

// For the rest, the caller holds the mutex.

/// The working device's key for a key of the model, used through this connection. It is 0 if there is none.
std::uint32_t working_key(std::uint32_t key, std::uint32_t connection);
/// Whether the piece may be written locally, but not by a peer.
bool closed_to_writes(const ibv_sge& piece);
void bind_window(const ibv_send_wr& request, std::uint32_t connection);
void invalidate_window(std::uint32_t key);

/// A number that both ends of a connection know, and no other.
std::uint32_t new_connection();
void set_connection(std::uint32_t queue_pair, std::uint32_t connection);

}  // namespace yonder::profiles
