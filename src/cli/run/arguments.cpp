#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "cli/commands.hpp"
#include "cli/run/library.hpp"
#include "cli/run/program.hpp"
#include "cli/status.hpp"

namespace yonder::cli {
namespace {

struct RunOptions {
  std::optional<Transport> transport;
  std::optional<std::uint64_t> port_offset;
  std::vector<std::string> words;
};

/// After what the user preloads, since a sanitizer's runtime must come first.
void preload(const std::filesystem::path& library) {
  const auto append = [](const char* variable, const std::string& item) {
    const char* before = std::getenv(variable);
    const std::string list = before == nullptr || *before == '\0' ? item : fmt::format("{}:{}", before, item);
    checked(setenv(variable, list.c_str(), 1), "cannot set the environment");
  };
  // One that the program links comes later. That does no harm, since ours has no allocator.
  append("ASAN_OPTIONS", "verify_asan_link_order=0");
  const std::string path = library.string();
  if (path.find_first_of(":;") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("the loader cannot preload {}, whose path has a colon or semicolon", path));
  }
  if (path.find(' ') == std::string::npos) return append("LD_PRELOAD", path);
  // A blank would end an item of that list, but not of this one.
  append("LD_LIBRARY_PATH", library.parent_path());
  append("LD_PRELOAD", library.filename());
}

/// This process becomes the program, so signals and the exit status are its own.
[[noreturn]] void become_program(RunOptions& options) {
  if (options.words.empty()) throw UsageError("run needs a program; see --help");
  preload(run::find_library());
  const std::string path = run::find_program(options.words.front());
  if (options.transport) {
    checked(setenv("YONDER_RUN_TRANSPORT", std::string(to_string(*options.transport)).c_str(), 1),
            "cannot set the environment");
  }
  if (options.port_offset) {
    checked(setenv("YONDER_RUN_PORT_OFFSET", std::to_string(*options.port_offset).c_str(), 1),
            "cannot set the environment");
  }
  std::vector<char*> arguments;
  for (std::string& word : options.words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(path.c_str(), arguments.data());
  throw_errno(fmt::format("cannot run '{}'", path).c_str());
}

Transport soft_transport_named(Text text) {
  const std::optional<Transport> transport = parse_transport(text);
  if (!transport || transport == Transport::verbs) throw UsageError(fmt::format("'{}' is not shm or iwarp", text));
  return *transport;
}

}  // namespace

void declare_run(Command& program) {
  const auto options = std::make_shared<RunOptions>();
  Command command = program.add("run", "Run an unmodified libibverbs program on the soft device",
                                "  yonder run ibv_devinfo                         it sees one device, yonder0\n"
                                "  yonder run ib_write_bw                         a server, and its client:\n"
                                "  yonder run --transport iwarp -- ib_write_bw 127.0.0.1");
  command.value("--transport", "NAME", options->transport, soft_transport_named,
                "shm or iwarp (default: shm where it reaches the peer)");
  command.value(
      "--port-offset", "N", options->port_offset, count_in(0, 65535),
      "keep the connection manager's ports N above the program's, clear of its TCP ports; give both ends the same");
  command.passes_through(options->words, "PROGRAM ARGUMENTS...");
  command.runs([=]() -> int { become_program(*options); });
}

}  // namespace yonder::cli
