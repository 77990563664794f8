#include "soft/tls/openssl.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include "base/errors.hpp"

namespace yonder::soft::tls {
namespace {

constinit std::mutex fork_mutex;

/// The system's openssl.cnf may have changed the defaults, so all that matters is set.
bool configure(SSL_CTX* context) noexcept {
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_NO_TLSv1_3);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
         SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
         SSL_CTX_set_ciphersuites(context, TLS1_3_RFC_AES_128_GCM_SHA256) == 1 &&
         SSL_CTX_set_num_tickets(context, 0) == 1 && SSL_CTX_set_max_early_data(context, 0) == 1 &&
         SSL_CTX_set_block_padding(context, 0) == 1;
}

}  // namespace

std::unique_lock<std::mutex> lock_against_fork() noexcept {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    const auto unlock = [] { fork_mutex.unlock(); };
    pthread_atfork([] { fork_mutex.lock(); }, unlock, unlock);
  });
  return std::unique_lock(fork_mutex);
}

// Our threads may still carry traffic while the process exits, so nothing here is ever freed. The library context
// is our own, because OpenSSL frees the default one at exit if the application has initialised it first.
SSL_CTX& shared_context() {
  static OSSL_LIB_CTX* library = nullptr;
  static SSL_CTX* context = nullptr;
  if (context != nullptr) return *context;
  if (OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) != 1) throw_setup_error();
  if (library == nullptr) library = OSSL_LIB_CTX_new();
  SSL_CTX* made = library != nullptr ? SSL_CTX_new_ex(library, nullptr, TLS_method()) : nullptr;
  if (made == nullptr || !configure(made)) {
    SSL_CTX_free(made);
    throw_setup_error();
  }
  context = made;
  return *context;
}

unsigned long take_error() noexcept {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  return code;
}

const char* describe_error(unsigned long code) noexcept {
  const char* text = ERR_reason_error_string(code);
  return text != nullptr ? text : "no reason given";
}

void throw_setup_error() {
  const unsigned long code = take_error();
  throw make_error(ERR_GET_REASON(code) == ERR_R_MALLOC_FAILURE ? Errc::out_of_memory : Errc::system,
                   "OpenSSL cannot set up TLS: {}", describe_error(code));
}

}  // namespace yonder::soft::tls
