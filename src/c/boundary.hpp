// What all functions of the C interface do with their arguments and their errors.
#pragma once

#include <span>
#include <string_view>

#include "base/errors.hpp"
#include "yonder/manager.hpp"
#include "yonder/yonder.h"

struct yonder_manager {
  yonder::ListenOptions listening;
  yonder::ConnectionManager manager;
};

struct yonder_buffer {
  yonder::Buffer buffer;
};

struct yonder_grant {
  yonder::Grant grant;
};

namespace yonder::c {

/// Both fill `out` unless it is null.
yonder_errc report(const Error& error, yonder_error* out) noexcept;
yonder_errc report_success(yonder_error* out) noexcept;

template <class Body>
yonder_errc guarded(yonder_error* out, Body body) noexcept {
  try {
    body();
    return report_success(out);
  } catch (...) {
    return report(current_error(), out);
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw make_error(Errc::invalid_argument, "{} is a null pointer", name);
  return pointer;
}

inline const ConnectionManager& manager_of(const yonder_manager* handle) {
  return required(handle, "the manager")->manager;
}

/// Fields that the caller's header lacks are zero. Those that only it has must be.
void copy_options(const void* given, std::size_t first_size, std::span<std::byte> known, std::string_view name);

/// `first_size` is the size that the struct had in the first release.
template <class Options>
Options options_of(const Options* given, std::size_t first_size, std::string_view name) {
  Options options{};
  if (given != nullptr) copy_options(given, first_size, std::as_writable_bytes(std::span(&options, 1)), name);
  return options;
}

std::span<const std::byte> bytes_at(const void* bytes, std::size_t size);
Buffer buffer_of(const yonder_slice& slice);

yonder_remote wrap(const Remote& remote) noexcept;
Remote unwrap(const yonder_remote* remote) noexcept;

}  // namespace yonder::c
