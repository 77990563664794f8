#include "cli/output.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "cli/key_file.hpp"
#include "cli/status.hpp"

namespace yonder::cli {

std::string terminal_text(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    safe += letter >= ' ' && letter <= '~' ? std::string(1, letter)
                                           : fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
  }
  return safe;
}

void print_buffered(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::ferror(stdout) != 0) throw_errno("cannot write to standard output");
}

void print_line(std::string_view line) {
  print_buffered(fmt::format("{}\n", line));
  checked(std::fflush(stdout), "cannot write to standard output");
}

void print_note(std::string_view line) { std::fputs((terminal_text(line) + '\n').c_str(), stderr); }

void announce_listening(std::string_view address) {
  print_note(fmt::format("listening on {}", address));
  warn_if_open(address);
}

}  // namespace yonder::cli
