#include "cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "cli/status.hpp"

namespace yonder::cli {

namespace {

/// Where the options of the command that `arguments[1]` names end.
int end_of_options(const CLI::App& command, int count, char** arguments) {
  int next = 2;
  while (next < count && arguments[next][0] == '-' && std::string_view(arguments[next]) != "--") {
    const CLI::Option* option = command.get_option_no_throw(arguments[next]);
    next += option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1;
  }
  return std::min(next, count);
}

}  // namespace

struct Command::Shared {
  Action action;
  std::vector<std::pair<const CLI::App*, std::vector<std::string>*>> passing;
};

int Command::run(int count, char** arguments, void (*declare)(Command& program)) {
  CLI::App app("RDMA on a NIC, over shared memory and over TCP.", "yonder");
  app.set_version_flag("--version", "yonder " YONDER_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "'yonder COMMAND --help' shows a command's options and examples.\n\n"
      "Examples:\n"
      "  yonder info                                    what works on this host\n"
      "  yonder bench                                   how fast it is");
  Shared shared;
  Command program(app, shared);
  declare(program);

  // CLI11 would look into the words, for other commands and for a second `--`.
  for (const auto& [command, words] : shared.passing) {
    if (count < 2 || command->get_name() != arguments[1]) continue;
    const int end = end_of_options(*command, count, arguments);
    const bool marked = end < count && std::string_view(arguments[end]) == "--";
    words->assign(arguments + end + (marked ? 1 : 0), arguments + count);
    count = end;
  }

  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  if (shared.action) return shared.action();
  std::fputs(app.help().c_str(), stderr);
  return exit_usage;
}

Command Command::add(Text name, Text summary, Text examples) {
  CLI::App& command = *app_->add_subcommand(name, summary);
  command.footer("Examples:\n" + examples);
  return {command, *shared_};
}

void Command::flag(Text name, bool& value, Text help) { app_->add_flag(name, value, help); }

void Command::option(Text name, Text kind, std::function<void(Text)> store, Text help, bool repeated) {
  const auto store_one = [name, store = std::move(store)](Text text) {
    try {
      store(text);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("{}: {}", name, error.what()));
    }
  };
  if (!repeated) {
    app_->add_option_function<std::string>(name, store_one, help)->type_name(kind);
    return;
  }
  // Not `add_option_function` with a vector, which would split `[a,b]`.
  const auto store_all = [store_one](const CLI::results_t& texts) {
    for (Text text : texts) store_one(text);
    return true;
  };
  CLI::Option& option = *app_->add_option(name, store_all, help)->type_name(kind)->take_all();
  if (!name.starts_with('-')) option.expected(0, -1)->allow_extra_args();
}

void Command::passes_through(std::vector<std::string>& words, Text usage) {
  app_->description(fmt::format("{}: {} {}", app_->get_description(), app_->get_name(), usage));
  shared_->passing.emplace_back(app_, &words);
}

// An inner command's callback comes before its parent's.
void Command::runs(Action body) {
  app_->final_callback([action = &shared_->action, body = std::move(body)] {
    if (!*action) *action = body;
  });
}

Transport transport_named(Text text) {
  if (const auto transport = parse_transport(text)) return *transport;
  throw UsageError(fmt::format("'{}' is not one of shm, iwarp, verbs", text));
}

}  // namespace yonder::cli
