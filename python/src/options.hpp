// Keyword arguments, as the library's options. Each function throws for a name that it does not know, or a value
// that does not fit.
#pragma once

#include <string>
#include <vector>

#include "interpreter.hpp"
#include "yonder/options.hpp"

namespace yonder::python {

/// From a string, bytes or a path object; empty for None.
struct FileName {
  std::string bytes;
};

/// Options, and what their views point to.
struct Settings {
  Settings(const nb::dict& given, bool listens);
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  ListenOptions options;
  std::vector<std::byte> private_data;
  std::string source;
  std::string device;
  FileName key_file;
};

struct DomainSettings {
  explicit DomainSettings(const nb::dict& given);
  DomainSettings(const DomainSettings&) = delete;
  DomainSettings& operator=(const DomainSettings&) = delete;

  DomainOptions options;
  std::vector<SizeClass> size_classes{default_size_classes.begin(), default_size_classes.end()};
  std::string statistics_prefix{options.statistics_prefix};
};

ContextOptions context_options(const nb::dict& given);

}  // namespace yonder::python
