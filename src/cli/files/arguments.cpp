#include <fmt/core.h>

#include <memory>

#include "cli/commands.hpp"
#include "cli/exposure.hpp"
#include "cli/files/command.hpp"
#include "cli/status.hpp"

namespace yonder::cli {
namespace {

ninep::Network network_named(Text text) {
  try {
    return ninep::Network::parse(text);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::chrono::milliseconds files_timeout(Text text) {
  using namespace std::chrono_literals;
  return std::chrono::ceil<std::chrono::milliseconds>(parse_duration(text, 1ms, 24h));
}

void declare_serve(Command& program) {
  const auto options = std::make_shared<files::ServeOptions>();
  ninep::ServerOptions& server = options->server;
  Command command = program.add("serve", "Export a directory over 9P, for Linux to mount or for yonder fs",
                                "  yonder serve ~/data                            to this host alone\n"
                                "  yonder serve /srv --listen :5640 --allow 192.0.2.0/24 --read-only");
  command.value("directory", "DIRECTORY", options->directory, as_typed, "What to export");
  command.value("--listen", "ADDRESS", options->listen, address_with(ninep::default_port),
                "Where to listen (default: 127.0.0.1:5640)");
  command.flag("--read-only", server.read_only, "Refuse every change");
  command.values("--allow", "NETWORK", server.allowed, network_named,
                 "Take only clients from here, such as 192.0.2.0/24; may be repeated");
  command.flag("--require-privport", server.require_reserved_port, "Take only clients with a port below 1024");
  command.value("--user", "NAME", options->user, as_typed, "Started as root: become this user");
  command.flag("--as-root", server.allow_root, "Started as root: give the clients root's rights");
  command.value("--message-size", "SIZE", server.transport.message_size,
                size_in(ninep::min_message_size, ninep::max_message_size),
                "The largest message (default: 1M, or what ulimit -l lets a NIC pin)");
  command.value("--requests", "COUNT", server.transport.receive_depth, count_in(1, ninep::max_depth),
                "One client's requests in flight (default: 32)");
  command.value("--max-files", "COUNT", server.max_files, count_in(1, 1 << 24),
                "The files that one client may hold (default: 16384)");
  command.value("--max-clients", "COUNT", server.max_clients, count_in(1, 16'384), "(default: 256)");
  declare_exposure(command);
  command.runs([=] {
    if (!options->directory) throw UsageError("serve needs the directory to export");
    if (options->user && options->server.allow_root) throw UsageError("give --user or --as-root, not both");
    return files::run_serve(*options);
  });
}

void check_fs_usage(const files::FsOptions& options) {
  using files::Action;
  if (!options.action) throw UsageError("fs needs a server's address and an action; see --help");
  const Action action = *options.action;
  const std::string_view name = files::action_names.at(static_cast<std::size_t>(action));
  const std::size_t count = options.paths.size();
  const auto require = [&](bool holds, std::string_view complaint) {
    if (!holds) throw UsageError(fmt::format("{} {}", name, complaint));
  };
  const bool describes = action == Action::ls || action == Action::stat;
  require(count > 0 || action == Action::ls, "needs a path");
  require(count == 2 || action != Action::mv, "takes a source and a destination");
  require(count <= 2 || (action != Action::get && action != Action::put),
          "takes a source and at most a destination");
  require(!options.long_form || describes, "has no use for --long");
  require(!options.json || describes, "has no use for --json");
  require(!options.recursive || (action != Action::stat && action != Action::cat && action != Action::mv),
          "has no use for --recursive");
  for (const std::string& path : options.paths) require(!path.empty(), "cannot take an empty path");
}

void declare_fs(Command& program) {
  const auto options = std::make_shared<files::FsOptions>();
  ninep::TransportOptions& transport = options->client.transport;
  Command command = program.add("fs", "List, copy and change the files of a 9P export",
                                "  yonder fs HOST ls -l photos\n"
                                "  yonder fs HOST get -r photos backup            the same rules as cp\n"
                                "  tar -c notes | yonder fs HOST put - notes.tar");
  command.value("address", "ADDRESS", options->address, address_with(ninep::default_port),
                "The server; the port defaults to 5640");
  command.value("action", "ACTION", options->action, one_of<files::Action>(files::action_names),
                "ls, stat, cat, get, put, mkdir, rm or mv");
  command.values("paths", "PATH", options->paths, as_typed, "From the export's root, or local for get and put");
  command.flag("-r,--recursive", options->recursive, "ls, get, put and rm: whole trees. mkdir: parents too");
  command.flag("-l,--long", options->long_form, "ls: with type, permissions, owner, size and time");
  command.flag("--json", options->json, "ls and stat: one object for each file");
  command.value("--export", "NAME", options->export_name, as_typed, "For a server that has several");
  command.value("--message-size", "SIZE", transport.message_size,
                size_in(ninep::min_message_size, ninep::max_message_size), "The largest message (default: 256K)");
  command.value("--requests", "COUNT", transport.receive_depth, count_in(1, 256), "In flight (default: 12)");
  command.value("--timeout", "TIME", transport.timeout, files_timeout,
                "For connecting, and for a server's silence (default: 30s)");
  command.flag("--privport", transport.reserved_port, "Connect from a port below 1024");
  declare_exposure(command);
  command.runs([=] {
    check_fs_usage(*options);
    return files::run_fs(*options);
  });
}

}  // namespace

void declare_serve_and_fs(Command& program) {
  declare_serve(program);
  declare_fs(program);
}

}  // namespace yonder::cli
