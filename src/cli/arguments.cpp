#include "cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

#include "cli/key_file.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/suggestion.hpp"

namespace yonder::cli {

namespace {

using Words = std::vector<std::string>;

/// Where the options of the command that `words[0]` names end.
std::size_t end_of_options(const CLI::App& command, const Words& words) {
  std::size_t next = 1;
  while (next < words.size() && words[next].starts_with('-') && words[next] != "--") {
    const CLI::Option* option = command.get_option_no_throw(words[next]);
    next += option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1;
  }
  return std::min(next, words.size());
}

Words command_names(const CLI::App& parent) {
  Words names;
  for (const CLI::App* command : parent.get_subcommands({})) names.push_back(command->get_name());
  return names;
}

bool has_word(const Words& words, const std::string& word) { return std::ranges::find(words, word) != words.end(); }

/// "; did you mean ...?" for the first word that is nearly a command or an option, or nothing.
std::string suggestion_for(const CLI::App& program, const Words& words) {
  const CLI::App* command = &program;
  std::size_t depth = 0;
  while (depth < words.size() && has_word(command_names(*command), words[depth])) {
    command = command->get_subcommand(words[depth++]);
  }
  Words options;
  for (const CLI::Option* option : command->get_options()) {
    for (const std::string& name : option->get_lnames()) options.push_back("--" + name);
  }
  for (std::size_t i = depth; i < words.size(); ++i) {
    const std::string word = words[i].substr(0, words[i].find('='));
    if (has_word(options, word) || (i != depth && !word.starts_with("--"))) continue;
    const auto name = nearest_name(word, word.starts_with("--") ? options : command_names(*command));
    if (name) return fmt::format("; did you mean '{}'?", *name);
  }
  return {};
}

/// Turns `help COMMAND` into `COMMAND --help`, and refuses a command that there is not.
void vet_command(const CLI::App& program, Words& words) {
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  Words names = command_names(program);
  if (words.empty() || words[0].starts_with('-') || has_word(names, words[0])) return;
  if (words[0] == "help") return vet_command(program, words);
  names.emplace_back("help");
  const auto name = nearest_name(words[0], names);
  throw UsageError(fmt::format("there is no command '{}'; {}", words[0],
                               name ? fmt::format("did you mean '{}'?", *name) : "see --help"));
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
      "'yonder help COMMAND' shows a command's options and examples.\n\n"
      "Examples:\n"
      "  yonder info                                    what works on this host\n"
      "  yonder bench                                   how fast it is");
  Shared shared;
  Command program(app, shared);
  declare(program);

  Words words(arguments + std::min(count, 1), arguments + count);
  vet_command(app, words);
  // CLI11 would look into the words, for other commands and for a second `--`.
  for (const auto& [command, passed] : shared.passing) {
    if (words.empty() || command->get_name() != words[0]) continue;
    const auto end = words.begin() + static_cast<std::ptrdiff_t>(end_of_options(*command, words));
    passed->assign(end + (end != words.end() && *end == "--" ? 1 : 0), words.end());
    words.erase(end, words.end());
  }

  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    print_buffered(text.str());
    return exit_done;
  } catch (const CLI::ParseError& error) {
    const std::string suggestion = suggestion_for(app, words);
    throw UsageError(error.what() + (suggestion.empty() ? "; see --help" : suggestion));
  } catch (const UsageError& error) {
    throw UsageError(error.what() + suggestion_for(app, words));
  }
  if (shared.action) return shared.action();
  std::fputs(app.help().c_str(), stderr);
  return exit_usage;
}

Command Command::add(Text name, Text summary, Text examples, Key key) {
  CLI::App& command = *app_->add_subcommand(name, summary);
  command.footer("Examples:\n" + examples);
  Command added(command, *shared_);
  added.key_ = key;
  if (key == Key::used) {
    added.option("--key-file", "FILE", set_key_file, "Talk only to peers with this key (default: $YONDER_KEY_FILE)",
                 false);
  }
  return added;
}

void Command::flag(Text name, bool& value, Text help) { app_->add_flag(name, value, help); }

void Command::option(Text name, Text kind, std::function<void(Text)> store, Text help, bool repeated) {
  const auto store_one = [name, store = std::move(store)](Text text) {
    try {
      store(text);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("{}: {}", name.substr(name.find(',') + 1), error.what()));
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
  if (key_ == Key::used) {
    body = [inner = std::move(body)] {
      check_key_file();
      return inner();
    };
  }
  app_->final_callback([action = &shared_->action, body = std::move(body)] {
    if (!*action) *action = body;
  });
}

Transport transport_named(Text text) {
  if (const auto transport = parse_transport(text)) return *transport;
  throw UsageError(fmt::format("'{}' is not one of shm, iwarp, verbs", text));
}

}  // namespace yonder::cli
