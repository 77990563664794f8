/// yonder for C99, and for languages that call C. It is a thin layer over `yonder::ConnectionManager`, whose manual
/// says what each transfer means. Any thread may call anything, and no exception leaves these functions.
///
/// Option structs start with their size. Set that, and leave zero wherever the default will do; a null pointer
/// takes every default. The other structs never change. Results that are not wanted may be null pointers too.
#ifndef YONDER_YONDER_H
#define YONDER_YONDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// Why something failed. The numbers are those of `yonder::Errc`, and are stable.
typedef enum yonder_errc {
  YONDER_ERRC_OK = 0,
  YONDER_ERRC_INVALID_ARGUMENT,
  YONDER_ERRC_INVALID_STATE,
  YONDER_ERRC_UNSUPPORTED,
  YONDER_ERRC_NO_DEVICE,
  YONDER_ERRC_NAME_NOT_FOUND,
  YONDER_ERRC_REFUSED,
  YONDER_ERRC_REJECTED,
  YONDER_ERRC_UNREACHABLE,
  YONDER_ERRC_ADDRESS_IN_USE,
  YONDER_ERRC_TIMED_OUT,
  YONDER_ERRC_CANCELLED,
  YONDER_ERRC_CLOSED,
  YONDER_ERRC_PEER_LOST,
  YONDER_ERRC_PEER_SILENT,
  YONDER_ERRC_PROTOCOL,
  YONDER_ERRC_REMOTE_ACCESS,
  YONDER_ERRC_LOCAL_ACCESS,
  YONDER_ERRC_MESSAGE_TOO_LARGE,
  YONDER_ERRC_RECEIVER_NOT_READY,
  YONDER_ERRC_FLUSHED,
  YONDER_ERRC_QUEUE_FULL,
  YONDER_ERRC_LIMIT_REACHED,
  YONDER_ERRC_OUT_OF_MEMORY,
  YONDER_ERRC_DEVICE_FAILURE,
  YONDER_ERRC_SYSTEM
} yonder_errc;

typedef struct yonder_error {
  yonder_errc code;
  int32_t native;        ///< The errno, verbs completion status or iWARP Terminate code behind it, or 0.
  bool outcome_unknown;  ///< The transfer may have had an effect, so it is not safe to retry.
  char message[503];     ///< The peer, the cause and the usual fix. Empty after a success.
} yonder_error;

typedef struct yonder_manager yonder_manager;
typedef struct yonder_buffer yonder_buffer;
typedef struct yonder_grant yonder_grant;
/// A process never gives the same id twice, and a stale one is only an error.
typedef uint64_t yonder_connection;

// The manager.

typedef struct yonder_manager_options {
  size_t size;       ///< `sizeof(yonder_manager_options)`
  uint32_t threads;  ///< Event loops.
  uint32_t workers;  ///< Threads for callbacks. With none, callbacks run on the event loops and must not block.

  /// These are for every connection, as in `yonder::ConnectionOptions`.
  uint32_t send_depth;
  uint32_t receive_depth;
  uint32_t receive_size;
  uint32_t list_length;
  uint64_t max_message_size;
  uint32_t connect_timeout_ms;
  int32_t keepalive_ms;  ///< Negative for never.
  bool plain;            ///< One message is one RDMA Send, so any RDMA program can be the peer.
  bool reserved_port;
  bool free_when_disconnected;
  bool survive_deadlines;

  /// These are for every listener, as in `yonder::ListenOptions`.
  uint32_t backlog;
  uint32_t shared_receives;

  /// At a `shm:///path` address, connect to and accept processes of other users. Both ends must set it. Such a peer
  /// can read and change all of the manager's pool, with or without a grant.
  bool expose_pool_to_other_users;

  /// Opens the socket that `yonder stats` reads, under this name and the process id.
  const char* statistics_prefix;

  /// Is given each accepted connection, in place of `yonder_accept`.
  void (*on_accept)(yonder_connection connection, void* user_data);
  /// Is told when a connection has ended for good, other than by `yonder_close`.
  void (*on_disconnect)(yonder_connection connection, const yonder_error* cause, void* user_data);
  void* user_data;

  /// For every connection and listener: a file from `yonder keygen`. Null takes `YONDER_KEY_FILE`, if that is set.
  const char* key_file;
} yonder_manager_options;

yonder_errc yonder_manager_create(const yonder_manager_options* options, yonder_manager** manager,
                                  yonder_error* error);
/// Gives connections a second to close, fails the calls that are left, and returns after the last callback. Only
/// those callbacks may still use the manager; one of them must not destroy it. Buffers and grants may outlive it.
void yonder_manager_destroy(yonder_manager* manager);

#define YONDER_ADDRESS_SIZE 320

/// `bound` gets the address with its real port, and has room for `YONDER_ADDRESS_SIZE` bytes.
yonder_errc yonder_listen(yonder_manager* manager, const char* address, char* bound, yonder_error* error);
/// Frees the port. Its connections live on.
yonder_errc yonder_stop_listening(yonder_manager* manager, const char* bound, yonder_error* error);

/// "shm", "verbs" or "iwarp", which live for ever; or null for a stale id.
const char* yonder_transport(yonder_manager* manager, yonder_connection connection);
/// Whether the peer has proved that it has the key, and whether the connection runs inside TLS. False for a stale
/// id.
bool yonder_authenticated(yonder_manager* manager, yonder_connection connection);
bool yonder_encrypted(yonder_manager* manager, yonder_connection connection);

// Memory.

/// Registered memory from the pool, with unspecified contents.
yonder_errc yonder_allocate(yonder_manager* manager, size_t size, yonder_buffer** buffer, yonder_error* error);
/// Registers the caller's memory. That must stay mapped until the buffer, its calls and its grants have all ended.
yonder_errc yonder_adopt(yonder_manager* manager, void* memory, size_t size, yonder_buffer** buffer,
                         yonder_error* error);
void* yonder_buffer_data(const yonder_buffer* buffer);
/// Calls and grants that use the buffer keep it until they end.
void yonder_buffer_release(yonder_buffer* buffer);

/// Part of a buffer. One that leaves its buffer fails the call, and harms nothing.
typedef struct yonder_slice {
  const yonder_buffer* buffer;
  size_t offset;
  size_t size;
} yonder_slice;

/// Names a range of a peer's memory. It is a plain value, which only the functions here may fill.
typedef struct yonder_remote {
  uint64_t opaque[16];
} yonder_remote;

/// For a range that a peer described in a format of its own.
yonder_remote yonder_remote_make(uint64_t address, uint64_t size, uint32_t key);
uint64_t yonder_remote_address(const yonder_remote* remote);
uint64_t yonder_remote_size(const yonder_remote* remote);
uint32_t yonder_remote_key(const yonder_remote* remote);

#define YONDER_ENCODED_REMOTE_SIZE 128

/// Writes at most `YONDER_ENCODED_REMOTE_SIZE` bytes, which C++ and Python read too. Returns how many, or 0 if
/// memory has run out.
size_t yonder_remote_encode(const yonder_remote* remote, void* bytes);
yonder_errc yonder_remote_decode(const void* bytes, size_t size, yonder_remote* remote, yonder_error* error);

enum { YONDER_ACCESS_READ = 1, YONDER_ACCESS_WRITE = 2, YONDER_ACCESS_ATOMIC = 4 };

/// What a peer needs to reach the memory.
yonder_remote yonder_grant_remote(const yonder_grant* grant);
/// Ends the key, and frees the grant however that goes. If a stopped shm peer is inside a copy, it waits up to 10 s
/// and fails; the pool then keeps that memory aside.
yonder_errc yonder_revoke(yonder_grant* grant, yonder_error* error);

// Calls.
//
// Without a callback, a call blocks until it has ended, fills `completion` and returns its code. With one, it
// returns at once. If that is with success, the callback gets the completion exactly once. Otherwise it is never
// called, and `completion` has the error.

typedef struct yonder_completion {
  yonder_connection connection;  ///< For a connect or an accept, the new one.
  uint64_t bytes;                ///< Sent, received, written or read.
  uint64_t value;                ///< Atomics: the word's earlier value.
  yonder_grant* grant;           ///< A new grant, for `yonder_revoke` to free.
  yonder_error error;
} yonder_completion;

typedef struct yonder_call_options {
  size_t size;          ///< `sizeof(yonder_call_options)`
  uint32_t timeout_ms;  ///< 0 for none.
  bool fenced;          ///< Reads, writes and atomics: start only after earlier reads have ended.
  bool unconfirmed;     ///< Writes: succeed once the buffer is free, without proof of placement.
  /// The completion lives until it returns.
  void (*callback)(const yonder_completion* completion, void* user_data);
  void* user_data;
} yonder_call_options;

yonder_errc yonder_connect(yonder_manager* manager, const char* address, const yonder_call_options* options,
                           yonder_completion* completion);
/// The next connection from any listener.
yonder_errc yonder_accept(yonder_manager* manager, const yonder_call_options* options,
                          yonder_completion* completion);
/// Delivers what was sent. However it ends, the id is then stale.
yonder_errc yonder_close(yonder_manager* manager, yonder_connection connection, const yonder_call_options* options,
                         yonder_completion* completion);

yonder_errc yonder_send(yonder_manager* manager, yonder_connection connection, yonder_slice message,
                        const yonder_call_options* options, yonder_completion* completion);
/// It copies the bytes before it returns.
yonder_errc yonder_send_bytes(yonder_manager* manager, yonder_connection connection, const void* bytes, size_t size,
                              const yonder_call_options* options, yonder_completion* completion);
/// A message that does not fit fails the call, and stays for the next.
yonder_errc yonder_receive(yonder_manager* manager, yonder_connection connection, yonder_slice into,
                           const yonder_call_options* options, yonder_completion* completion);

/// These act at `offset` bytes into the remote range.
yonder_errc yonder_write(yonder_manager* manager, yonder_connection connection, yonder_slice from,
                         const yonder_remote* to, uint64_t offset, const yonder_call_options* options,
                         yonder_completion* completion);
yonder_errc yonder_read(yonder_manager* manager, yonder_connection connection, yonder_slice into,
                        const yonder_remote* from, uint64_t offset, const yonder_call_options* options,
                        yonder_completion* completion);
yonder_errc yonder_fetch_add(yonder_manager* manager, yonder_connection connection, const yonder_remote* word,
                             uint64_t offset, uint64_t addend, const yonder_call_options* options,
                             yonder_completion* completion);
yonder_errc yonder_compare_swap(yonder_manager* manager, yonder_connection connection, const yonder_remote* word,
                                uint64_t offset, uint64_t expected, uint64_t desired,
                                const yonder_call_options* options, yonder_completion* completion);

/// Opens memory to this peer, until the grant is revoked or the connection ends. `access` is a sum of
/// `YONDER_ACCESS_` flags. It needs a completion or a callback, to give the grant to.
yonder_errc yonder_grant_access(yonder_manager* manager, yonder_connection connection, yonder_slice memory,
                                unsigned access, const yonder_call_options* options, yonder_completion* completion);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
