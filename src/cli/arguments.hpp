// How a command declares its arguments. Only arguments.cpp sees CLI11, which is slow to compile.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "cli/units.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own name.
class App;
}

namespace yonder::cli {

using Text = const std::string&;

/// The program or one of its commands. Values go through the parsers of units.hpp, so that all read them alike. A
/// name with no dash in front is a positional argument. Fields must outlive the parsing.
class Command {
 public:
  using Action = std::function<int()>;

  /// Parses the arguments against what `declare` has added, and runs the chosen command.
  static int run(int count, char** arguments, void (*declare)(Command& program));

  /// A command that uses the key has --key-file, and does not run with a bad one.
  enum class Key : std::uint8_t { used, unused };
  Command add(Text name, Text summary, Text examples, Key key = Key::used);

  void flag(Text name, bool& value, Text help);

  template <class Field, class Parse>
  void value(Text name, Text kind, Field& field, Parse parse, Text help) {
    option(name, kind, [&field, parse](Text text) { field = parse(text); }, help, false);
  }

  /// An option that may be repeated, or all the remaining positional arguments.
  template <class Item, class Parse>
  void values(Text name, Text kind, std::vector<Item>& list, Parse parse, Text help) {
    option(name, kind, [&list, parse](Text text) { list.push_back(parse(text)); }, help, true);
  }

  /// Everything from the first positional argument, or from `--`, goes to `words` unread. It is for a command
  /// directly below the program. `usage` shows those words in the help.
  void passes_through(std::vector<std::string>& words, Text usage);

  /// `body` is what the program does if this is the innermost command chosen.
  void runs(Action body);

 private:
  struct Shared;

  Command(CLI::App& app, Shared& shared) noexcept : app_(&app), shared_(&shared) {}
  void option(Text name, Text kind, std::function<void(Text)> store, Text help, bool repeated);

  CLI::App* app_;
  Shared* shared_;
  Key key_ = Key::unused;
};

inline std::string as_typed(Text text) { return text; }
inline auto address_with(std::uint16_t default_port) {
  return [=](Text text) { return parse_address(text, default_port); };
}
template <class Integer = std::uint64_t>
auto count_in(std::type_identity_t<Integer> least, std::type_identity_t<Integer> most) {
  return [=](Text text) { return static_cast<Integer>(parse_count(text, least, most)); };
}
template <class Integer = std::uint64_t>
auto size_in(std::type_identity_t<Integer> least, std::type_identity_t<Integer> most) {
  return [=](Text text) { return static_cast<Integer>(parse_size(text, least, most)); };
}
inline auto time_in(std::chrono::nanoseconds least, std::chrono::nanoseconds most) {
  return [=](Text text) { return parse_duration(text, least, most); };
}
template <class Enum>
auto one_of(std::span<const std::string_view> names) {
  return [=](Text text) { return static_cast<Enum>(parse_choice(text, names)); };
}
Transport transport_named(Text text);

}  // namespace yonder::cli
