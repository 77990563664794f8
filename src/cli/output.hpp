#pragma once

#include <string>
#include <string_view>

namespace yonder::cli {

/// Text from a user or a peer, made safe for a terminal: all but printable ASCII becomes \xNN.
std::string terminal_text(std::string_view text);

/// Data for standard output, which `run_program` flushes at the latest. Throws if it cannot be written.
void print_buffered(std::string_view text);

/// One line of data, to standard output, at once. Throws if it cannot be written.
void print_line(std::string_view line);

/// One line to standard error, as `terminal_text`.
void print_note(std::string_view line);

/// What every server says once it is ready, with a warning if strangers can use it.
void announce_listening(std::string_view address);

}  // namespace yonder::cli
