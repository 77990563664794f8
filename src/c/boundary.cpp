#include "c/boundary.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace yonder::c {

static_assert(YONDER_ERRC_SYSTEM == static_cast<int>(Errc::system));
static_assert(std::is_trivially_copyable_v<Remote> && sizeof(Remote) <= sizeof(yonder_remote));

yonder_errc report(const Error& error, yonder_error* out) noexcept {
  const auto code = static_cast<yonder_errc>(code_of(error));
  if (out == nullptr) return code;
  *out = {code, error.native(), error.outcome() == Outcome::unknown, {}};
  std::string_view(error.what()).copy(out->message, sizeof(out->message) - 1);
  return code;
}

yonder_errc report_success(yonder_error* out) noexcept {
  if (out != nullptr) *out = {};
  return YONDER_ERRC_OK;
}

void copy_options(const void* given, std::size_t first_size, std::span<std::byte> known, std::string_view name) {
  // Far more than any version will have, and far less than most garbage.
  constexpr std::size_t most_size = 4096;
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof(size));
  if (size < first_size || size > most_size)
    throw make_error(Errc::invalid_argument, "the options' size is {}; set it to sizeof({})", size, name);
  const std::span<const std::byte> bytes = bytes_at(given, size);
  const std::size_t common = std::min(size, known.size());
  if (std::ranges::any_of(bytes.subspan(common), [](std::byte byte) { return byte != std::byte{}; }))
    throw make_error(Errc::unsupported, "the {} has an option that this version of the library lacks", name);
  std::memcpy(known.data(), given, common);
}

std::span<const std::byte> bytes_at(const void* bytes, std::size_t size) {
  return {static_cast<const std::byte*>(size == 0 ? bytes : required(bytes, "the address of the bytes")), size};
}

Buffer buffer_of(const yonder_slice& slice) {
  return required(slice.buffer, "the slice's buffer")->buffer.slice(slice.offset, slice.size);
}

yonder_remote wrap(const Remote& remote) noexcept {
  yonder_remote wrapped{};
  std::memcpy(wrapped.opaque, &remote, sizeof(remote));
  return wrapped;
}

Remote unwrap(const yonder_remote* remote) noexcept {
  Remote unwrapped;
  if (remote != nullptr) std::memcpy(static_cast<void*>(&unwrapped), remote->opaque, sizeof(unwrapped));
  return unwrapped;
}

}  // namespace yonder::c
