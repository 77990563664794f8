#include <cstdint>
#include <cstdlib>

#include "cli/recording/connections.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace yonder::cli::recording;
  if (size == 0) return 0;
  std::vector<std::uint8_t> file(data, data + size);
  try {
    Reader reader(fmemopen(file.data(), size, "r"), "input", Side::client);
    Connections connections;
    std::vector<std::byte> all;
    while (const std::optional<Event> event = connections.next(reader)) {
      all.insert(all.end(), event->bytes.begin(), event->bytes.end());
      if (event->bytes.size() > event->size || event->size > largest_message || all.size() > size) std::abort();
    }
  } catch (const FormatError&) {
    return 0;
  }
  return 0;
}
