#include "cli/stats/report.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace yonder::cli::stats {
namespace {

using Json = nlohmann::json;

constexpr double known_version = 1;

constexpr std::array<std::string_view, 28> statistics_fields{"sends",
                                                             "receives",
                                                             "writes",
                                                             "reads",
                                                             "atomics",
                                                             "bytes_out",
                                                             "bytes_in",
                                                             "errors",
                                                             "retries",
                                                             "credit_stalls",
                                                             "send_queue",
                                                             "waiting",
                                                             "receive_queue",
                                                             "latency_samples",
                                                             "latency_mean_seconds",
                                                             "latency_p50_seconds",
                                                             "latency_p90_seconds",
                                                             "latency_p99_seconds",
                                                             "latency_p999_seconds",
                                                             "latency_max_seconds",
                                                             "bandwidth_out",
                                                             "bandwidth_in",
                                                             "peak_bandwidth_out",
                                                             "peak_bandwidth_in",
                                                             "callback_seconds",
                                                             "completion_seconds",
                                                             "cpu_seconds",
                                                             "uptime_seconds"};

[[noreturn]] void throw_missing(std::string_view kind, std::string_view name) {
  throw std::runtime_error(fmt::format("the report lacks the {} '{}'", kind, name));
}

/// Checks now for the fields that will be used, so that one bad report does not spoil the output of the others.
Fields fields_of(const Json& object, std::initializer_list<std::string_view> numbers,
                 std::initializer_list<std::string_view> texts = {}) {
  Fields fields;
  if (object.is_object()) {
    for (const auto& [name, value] : object.items()) {
      if (value.is_string()) fields.texts[name] = value.get<std::string>();
      if (value.is_boolean()) fields.numbers[name] = value.get<bool>() ? 1 : 0;
      if (value.is_number() && value >= 0 && value <= 0x1p64) fields.numbers[name] = value.get<double>();
    }
  }
  for (const std::string_view name : numbers) static_cast<void>(fields[name]);
  for (const std::string_view name : texts) static_cast<void>(fields.text(name));
  return fields;
}

Fields with_statistics(Fields fields) {
  for (const std::string_view name : statistics_fields) static_cast<void>(fields[name]);
  // A program of the first release lacks these.
  for (const char* name :
       {"served_writes", "served_reads", "served_atomics", "served_bytes_in", "served_bytes_out"})
    fields.numbers.try_emplace(name, 0);
  return fields;
}

const Json& part_of(const Json& object, const char* name, Json::value_t type) {
  const auto found = object.find(name);
  if (found == object.end() || found->type() != type) throw_missing("field", name);
  return *found;
}

const Json& list_of(const Json& object, const char* name) { return part_of(object, name, Json::value_t::array); }

std::uint64_t whole_number_of(const Json& object, const char* name) {
  return part_of(object, name, Json::value_t::number_unsigned).get<std::uint64_t>();
}

/// Prometheus has no way to quote a name.
const std::string& checked_name(const std::string& name) {
  if (!name.empty() && name.front() >= 'a' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == name.npos) {
    return name;
  }
  throw std::runtime_error(fmt::format("the report has a counter or label with the bad name '{:.128}'", name));
}

CounterReading counter_of(const Json& object) {
  const Fields fields = fields_of(object, {}, {"name", "help", "kind"});
  CounterReading counter{checked_name(fields.text("name")),
                         fields.text("help"),
                         {},
                         fields.text("kind") == "total" ? Counter::Kind::total : Counter::Kind::level,
                         whole_number_of(object, "value")};
  for (const auto& [name, value] : fields_of(part_of(object, "labels", Json::value_t::object), {}).texts) {
    counter.labels.push_back({checked_name(name), value});
  }
  return counter;
}

}  // namespace

double Fields::operator[](std::string_view name) const {
  const auto found = numbers.find(name);
  if (found == numbers.end()) throw_missing("number", name);
  return found->second;
}

const std::string& Fields::text(std::string_view name) const {
  const auto found = texts.find(name);
  if (found == texts.end()) throw_missing("text", name);
  return found->second;
}

double Fields::operations() const {
  const Fields& own = *this;
  return own["sends"] + own["receives"] + own["writes"] + own["reads"] + own["atomics"];
}

double Fields::served_operations() const {
  const Fields& own = *this;
  return own["served_writes"] + own["served_reads"] + own["served_atomics"];
}

std::vector<const Fields*> busiest_connections(const Report& report, std::size_t most) {
  std::multimap<std::pair<double, double>, const Fields*, std::greater<>> by_load;
  for (const Fields& connection : report.connections) {
    by_load.emplace(std::pair(connection["bandwidth_out"] + connection["bandwidth_in"],
                              connection.operations() + connection.served_operations()),
                    &connection);
  }
  std::vector<const Fields*> busiest;
  for (const auto& entry : by_load) {
    if (busiest.size() < most) busiest.push_back(entry.second);
  }
  return busiest;
}

Report parse_report(std::string json) {
  if (!json.ends_with('\n'))
    throw std::runtime_error(fmt::format("the report is cut short, after {} bytes", json.size()));
  json.pop_back();
  if (const std::size_t at = json.find_first_of(std::string_view("\n\r\0", 3)); at != json.npos) {
    throw std::runtime_error(fmt::format("this is no report: it is not one line of text, at byte {}", at + 1));
  }
  Json root;
  try {
    root = Json::parse(json);
  } catch (const Json::exception& error) {
    throw std::runtime_error(fmt::format("this is no report: {:.200}", error.what()));
  }
  if (const double version = fields_of(root, {})["version"]; version != known_version) {
    throw std::runtime_error(
        fmt::format("the report has version {}, and this yonder reads {}; update it", version, known_version));
  }
  Report report;
  report.json = std::move(json);
  report.pid = whole_number_of(root, "pid");
  report.program = fields_of(root, {}).text("program");
  report.total = with_statistics(
      fields_of(part_of(root, "total", Json::value_t::object), {"connections", "connections_made"}));
  for (const Json& connection : list_of(root, "connections")) {
    report.connections.push_back(with_statistics(fields_of(connection, {"id"}, {"transport", "state", "peer"})));
    // A program of the first release reports only the address, and has no key.
    report.connections.back().texts.try_emplace("peer_name", report.connections.back().text("peer"));
    for (const char* name : {"authenticated", "encrypted"}) report.connections.back().numbers.try_emplace(name, 0);
  }
  for (const Json& object : list_of(root, "pools")) {
    Pool pool{fields_of(object, {"id", "allocations", "frees", "hits", "misses", "bytes_in_use", "bytes_total",
                                 "peak_bytes_in_use", "peak_bytes_total", "bytes_in_huge_pages"}),
              {}};
    for (const Json& sized : list_of(object, "size_classes")) {
      pool.size_classes.push_back(fields_of(sized, {"size", "hits", "misses", "in_use", "peak_in_use"}));
    }
    report.pools.push_back(std::move(pool));
  }
  for (const Json& counter : list_of(root, "counters")) report.counters.push_back(counter_of(counter));
  return report;
}

}  // namespace yonder::cli::stats
