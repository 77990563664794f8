// What `get` does to local files. Failures are those of `fail_on_file`, for `name`.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace yonder::cli::files {

void write_at(int file, std::span<const std::byte> bytes, std::uint64_t offset, std::string_view name);
/// The same, but it skips blocks of zeros, which in a new file leaves holes.
void write_sparsely(int file, std::span<const std::byte> bytes, std::uint64_t offset, std::string_view name);

/// Gives `draft` the owner, extended attributes and permissions of `old`, which may be open with O_PATH. Returns
/// false if one of them is refused.
bool imitate_local(int old, const struct stat& status, int draft, std::string_view name);
/// Gives `old` the bytes of `draft`. What makes it longer is written first, so that a full disk leaves it as it
/// was.
void overwrite_local(int old, const struct stat& status, int draft, std::string_view name);

}  // namespace yonder::cli::files
