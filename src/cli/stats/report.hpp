// A program's report, as the command uses it. docs/statistics.md lists the fields.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "yonder/counter.hpp"

namespace yonder::cli::stats {

/// The numbers and texts of one JSON object. Both getters throw if the field is missing.
struct Fields {
  [[nodiscard]] double operator[](std::string_view name) const;
  [[nodiscard]] const std::string& text(std::string_view name) const;
  [[nodiscard]] double operations() const;
  [[nodiscard]] double served_operations() const;

  std::map<std::string, double, std::less<>> numbers;
  std::map<std::string, std::string, std::less<>> texts;
};

struct Pool : Fields {
  std::vector<Fields> size_classes;
};

struct Report {
  std::string socket;
  std::string json;  ///< As it came, without the end of the line.
  std::uint64_t pid = 0;
  std::string program;
  Fields total;
  std::vector<Fields> connections;
  std::vector<Pool> pools;
  std::vector<CounterReading> counters;
};

/// Throws, with the cause, unless `json` is a whole report of a version that we know. Unknown fields are ignored.
Report parse_report(std::string json);

/// By their bandwidth now, and then by the operations that they have done or served.
std::vector<const Fields*> busiest_connections(const Report& report, std::size_t most);

}  // namespace yonder::cli::stats
