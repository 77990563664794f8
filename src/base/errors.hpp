#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <span>
#include <string>
#include <string_view>

#include "yonder/error.hpp"

namespace yonder {

Error format_error(Errc code, fmt::string_view format, fmt::format_args arguments) noexcept;

/// An error with a formatted message. It never throws, so failure paths can use it when memory has run out.
template <class... Arguments>
[[gnu::cold]] Error make_error(Errc code, fmt::format_string<const Arguments&...> format,
                               const Arguments&... arguments) noexcept {
  return format_error(code, format, fmt::make_format_args(arguments...));
}

/// "`action`: the cause; the usual fix", with the code that fits the errno.
[[gnu::cold]] Error system_error(std::string_view action, int number = errno) noexcept;

/// The exception being handled, as an Error.
Error current_error() noexcept;

/// The code of an Error made by this library.
inline Errc code_of(const Error& error) noexcept { return static_cast<Errc>(error.code().value()); }

/// Whether a failure to make shared memory says that this process may have none, and not just that it is short of
/// something: a sandbox denies memfd_create, or `ulimit -f` is too low.
inline bool forbids_shared_memory(const Error& error) noexcept {
  return error.native() == EPERM || error.native() == EACCES || error.native() == ENOSYS || error.native() == EFBIG;
}

/// Text from a user or a peer, made safe for a terminal: all but printable ASCII becomes \xNN.
std::string printable(std::string_view text);

}  // namespace yonder
