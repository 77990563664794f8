// What the plugin "table" and its users agree on. Numbers in bodies and answers have 8 bytes, big-endian.
#ifndef TABLE_H
#define TABLE_H

#include <stdint.h>

/// The target keeps an array of these in a region, with linear probing.
struct table_bucket {
  uint64_t key;  ///< 0 in an empty bucket.
  unsigned char value[56];
};

/// An entry lies fewer than this many buckets after its home.
#define TABLE_MAX_PROBES 64

static inline uint64_t table_home(uint64_t key, uint64_t buckets) {
  return (key * UINT64_C(0x9E3779B97F4A7C15) >> 32) % buckets;
}

/// The target's commands. Each is answered with the look-ups so far, and the buckets that they have read.
enum {
  TABLE_ATTACH = 1,  ///< The body is the array's Area: key, offset and size.
  TABLE_REPORT = 2
};

/// The initiator's request. The body is a key, and the answer its value.
enum { TABLE_LOOK_UP = 1 };

#endif
