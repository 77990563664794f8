/// The interface between a worker and its plugins, in C99. A plugin links against nothing of yonder's.
///
/// Every call, in both directions, is made on the worker's thread, and none may block. The worker never calls a
/// plugin from inside a call of that plugin's. Structures grow only at their ends.
#ifndef YONDER_OFFLOAD_PLUGIN_H
#define YONDER_OFFLOAD_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define YONDER_PLUGIN_VERSION 1

/// How a command, request or access ended. The numbers are stable.
typedef uint16_t yonder_status;
enum {
  YONDER_OK = 0,
  YONDER_PENDING = 1,            ///< Only from `access`: the callback will give the status.
  YONDER_UNKNOWN_OPERATION = 2,  ///< The plugin has no operation with this number.
  YONDER_UNKNOWN_PLUGIN = 3,
  YONDER_UNKNOWN_KEY = 4,    ///< The queue's target has no such region.
  YONDER_OUT_OF_RANGE = 5,   ///< A range leaves its region, or an atomic's word is not aligned to 8.
  YONDER_ACCESS_DENIED = 6,  ///< The region lacks the right.
  YONDER_BAD_COUNT = 7,
  YONDER_BAD_LENGTH = 8,
  YONDER_FOREIGN_QUEUE = 9,  ///< The queue is not the caller's, or has been destroyed.
  YONDER_BAD_TOKEN = 10,
  YONDER_QUEUE_TAKEN = 11,  ///< The queue has its initiator already.
  YONDER_ID_TAKEN = 12,
  YONDER_LOG_FULL = 13,
  YONDER_CONFLICT = 14,  ///< Somebody else kept changing the memory.
  YONDER_NOT_FOUND = 15,
  YONDER_UNSUPPORTED = 16,  ///< The device between the worker and the target has no atomics.
  YONDER_LIMIT_REACHED = 17,
  YONDER_TARGET_LOST = 18,    ///< Some of the work may have been done.
  YONDER_WORKER_FAILED = 19,  ///< The worker ran out of memory, or a plugin misbehaved. Likewise.
  YONDER_FIRST_PLUGIN_STATUS = 256
};

/// One target, as one plugin sees it. It lives until `release` returns.
typedef struct yonder_client {
  uint64_t id;
  void* data;  ///< The plugin's own; null at first.
} yonder_client;

/// A target's command or an initiator's request. It and its body live until it is answered.
typedef struct yonder_call {
  yonder_client* client;
  const void* body;  ///< From a peer: not to be trusted, and not aligned.
  uint32_t size;
  uint32_t room;  ///< The largest answer that the caller takes.
  uint16_t operation;
  void* data;  ///< The plugin's own; null at first.
} yonder_call;

enum { YONDER_READ = 0, YONDER_WRITE = 1, YONDER_FETCH_ADD = 2, YONDER_COMPARE_SWAP = 3 };

/// One read, write or atomic on a registered region.
typedef struct yonder_step {
  uint32_t kind;
  uint64_t key;
  uint64_t offset;
  uint64_t size;       ///< 8 for an atomic.
  const void* source;  ///< What a write stores. It is copied before `access` returns.
  void* result;      ///< Gets what a read found, or an atomic's earlier value. It must live until the access ends.
  uint64_t operand;  ///< The addend, or the value to swap in.
  uint64_t expected;
} yonder_step;

#define YONDER_MAX_STEPS 8192
#define YONDER_MAX_ACCESS_BYTES (16u << 20)

typedef void (*yonder_callback)(void* argument, yonder_status status);

/// What the worker does for a plugin.
typedef struct yonder_host {
  size_t size;  ///< Of this structure.

  /// What `access` would say of the step's key, range and right. It touches nothing.
  yonder_status (*check)(yonder_client* client, const yonder_step* step);

  /// Checks all the steps, and starts them only if all pass. It returns their status if they have ended already.
  /// Otherwise it returns YONDER_PENDING, and calls `done` once, later.
  ///
  /// A client's writes and atomics take effect in the order given, a read sees earlier writes, and a later step may
  /// overtake a read. No step starts after one of the same access has failed.
  yonder_status (*access)(yonder_client* client, const yonder_step* steps, size_t count, yonder_callback done,
                          void* argument);

  /// Answers a call with a copy of the bytes. With a failure, they are an explanation in ASCII, or none.
  void (*finish)(yonder_call* call, yonder_status status, const void* bytes, size_t size);

  /// Answers a call with what the plugin's `pack` makes of `notification`, before it returns.
  void (*notify)(yonder_call* call, yonder_status status, const void* notification);
} yonder_host;

/// What a plugin does. Only `size`, `name` and `request` are required; the host comes with `open`.
typedef struct yonder_plugin {
  size_t size;       ///< Of this structure.
  const char* name;  ///< 1 to 32 of a-z, 0-9 and _.

  /// Once for each worker. A failure keeps the worker from starting. `host` lives until `close`.
  yonder_status (*open)(const yonder_host* host, void** state);
  /// After every client has been released.
  void (*close)(void* state);

  /// Where a target should send this plugin's initiators, given the worker's own address: up to 255 characters,
  /// which the worker copies. Null means the worker's.
  const char* (*address)(void* state, const char* worker_address);

  /// Each call is answered once, with `finish` or `notify`: now, or from any later call into the plugin.
  void (*command)(void* state, yonder_call* command);
  void (*request)(void* state, yonder_call* request);

  /// Called after each run of commands, requests and callbacks. It returns the nanoseconds after which it wants to
  /// be called even if nothing happens, or a negative number for never.
  int64_t (*progress)(void* state);

  /// Turns a notification into bytes, and returns how many it needs. If that is more than `room`, it writes nothing
  /// and the call fails with YONDER_BAD_LENGTH. `notify` calls it, which is the one exception to the rule above.
  size_t (*pack)(void* state, const void* notification, void* bytes, size_t room);

  /// The target is gone, and each of its accesses has had its callback. The plugin forgets the client and its
  /// calls; the worker fails those still unanswered.
  void (*release)(void* state, yonder_client* client);
} yonder_plugin;

/// A shared object defines these two. The first returns YONDER_PLUGIN_VERSION.
__attribute__((visibility("default"))) uint32_t yonder_plugin_version(void);
__attribute__((visibility("default"))) const yonder_plugin* yonder_plugin_interface(void);

#ifdef __cplusplus
}
#endif

#endif
