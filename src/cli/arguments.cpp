#include "cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "cli/status.hpp"

namespace yonder::cli {

int Command::run(int count, char** arguments, void (*declare)(Command& program)) {
  CLI::App app("RDMA on a NIC, over shared memory and over TCP.", "yonder");
  app.set_version_flag("--version", "yonder " YONDER_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "'yonder COMMAND --help' shows a command's options and examples.\n\n"
      "Examples:\n"
      "  yonder info                                    what works on this host\n"
      "  yonder bench                                   how fast it is");
  Action action;
  Command program(app, action);
  declare(program);

  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  if (action) return action();
  std::fputs(app.help().c_str(), stderr);
  return exit_usage;
}

Command Command::add(Text name, Text summary, Text examples) {
  CLI::App& command = *app_->add_subcommand(name, summary);
  command.footer("Examples:\n" + examples);
  return {command, *action_};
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

void Command::passes_through(std::vector<std::string>& words) {
  app_->prefix_command();
  app_->parse_complete_callback([&words, app = app_] {
    words = app->remaining();
    if (!words.empty() && words.front() == "--") words.erase(words.begin());
  });
}

// An inner command's callback comes before its parent's.
void Command::runs(Action body) {
  app_->final_callback([action = action_, body = std::move(body)] {
    if (!*action) *action = body;
  });
}

Transport transport_named(Text text) {
  if (const auto transport = parse_transport(text)) return *transport;
  throw UsageError(fmt::format("'{}' is not one of shm, iwarp, verbs", text));
}

}  // namespace yonder::cli
