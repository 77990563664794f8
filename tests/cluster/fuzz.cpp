// Whatever decodes as a note has exactly one encoding.
#include <algorithm>
#include <cstdlib>

#include "meeting/note.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto input = std::as_bytes(std::span(data, size));
  const auto note = yonder::meeting::Note::decode(input);
  if (note && !std::ranges::equal(note->encode(), input)) std::abort();
  return 0;
}
