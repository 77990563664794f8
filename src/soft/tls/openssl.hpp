// The process's use of OpenSSL. Nothing here runs until there is a key.
#pragma once

#include <openssl/types.h>

#include <mutex>

#include "yonder/error.hpp"

namespace yonder::soft::tls {

/// Held while a session is made, shakes hands or is freed. OpenSSL takes process-wide locks there, which a child
/// would inherit locked, so fork(2) waits for this one.
[[nodiscard]] std::unique_lock<std::mutex> lock_against_fork() noexcept;

/// The settings of every session. The caller holds that lock.
SSL_CTX& shared_context();

/// Empties this thread's queue of OpenSSL errors, which the application may use too, and gives the first.
unsigned long take_error() noexcept;
/// OpenSSL's words for it.
const char* describe_error(unsigned long code) noexcept;
/// For a call that fails only for lack of memory, or in a broken installation.
[[noreturn]] void throw_setup_error();

}  // namespace yonder::soft::tls
