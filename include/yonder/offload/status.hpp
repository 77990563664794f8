#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "yonder/error.hpp"
#include "yonder/offload/plugin.h"

namespace yonder::offload {

/// A worker's answer to a command or request. plugin.h explains them. A plugin's own start at 256.
enum class Status : std::uint16_t {
  ok = YONDER_OK,
  unknown_operation = YONDER_UNKNOWN_OPERATION,
  unknown_plugin = YONDER_UNKNOWN_PLUGIN,
  unknown_key = YONDER_UNKNOWN_KEY,
  out_of_range = YONDER_OUT_OF_RANGE,
  access_denied = YONDER_ACCESS_DENIED,
  bad_count = YONDER_BAD_COUNT,
  bad_length = YONDER_BAD_LENGTH,
  foreign_queue = YONDER_FOREIGN_QUEUE,
  bad_token = YONDER_BAD_TOKEN,
  queue_taken = YONDER_QUEUE_TAKEN,
  id_taken = YONDER_ID_TAKEN,
  log_full = YONDER_LOG_FULL,
  conflict = YONDER_CONFLICT,
  not_found = YONDER_NOT_FOUND,
  unsupported = YONDER_UNSUPPORTED,
  limit_reached = YONDER_LIMIT_REACHED,
  target_lost = YONDER_TARGET_LOST,
  worker_failed = YONDER_WORKER_FAILED,
};

/// `log_full`, or `status 300`.
YONDER_API std::string to_string(Status status);

/// The status behind an error. There is none if no answer came: after a deadline, say, or the worker's death.
YONDER_API std::optional<Status> status_of(const Error& error) noexcept;

}  // namespace yonder::offload
