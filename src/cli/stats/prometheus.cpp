#include "cli/stats/prometheus.hpp"

#include <fmt/core.h>

#include <span>

namespace yonder::cli::stats {
namespace {

struct Metric {
  std::string_view field;
  std::string_view name;  ///< A counter's ends in _total.
  std::string_view label;
  std::string_view help;  ///< Only a family's first metric has it.
};

constexpr auto common_metrics = std::to_array<Metric>({
    {"sends", "operations_total", R"(kind="send")", "Operations handed to the device, and messages received."},
    {"receives", "operations_total", R"(kind="receive")", ""},
    {"writes", "operations_total", R"(kind="write")", ""},
    {"reads", "operations_total", R"(kind="read")", ""},
    {"atomics", "operations_total", R"(kind="atomic")", ""},
    {"bytes_out", "bytes_total", R"(direction="out")", "Bytes sent and written, or received and read."},
    {"bytes_in", "bytes_total", R"(direction="in")", ""},
    {"served_writes", "served_operations_total", R"(kind="write")",
     "Operations of peers on this program's memory."},
    {"served_reads", "served_operations_total", R"(kind="read")", ""},
    {"served_atomics", "served_operations_total", R"(kind="atomic")", ""},
    {"served_bytes_out", "served_bytes_total", R"(direction="out")", "Bytes that peers have read, or written."},
    {"served_bytes_in", "served_bytes_total", R"(direction="in")", ""},
    {"errors", "errors_total", "", "Transfers and receives that failed."},
    {"retries", "retries_total", "", "Attempts to reconnect, and operations started again."},
    {"credit_stalls", "credit_stalls_total", "", "Times that sending paused because the peer had too much unread."},
    {"send_queue", "queue_depth", R"(queue="send")",
     "Requests at the device, operations waiting, or messages unread."},
    {"waiting", "queue_depth", R"(queue="waiting")", ""},
    {"receive_queue", "queue_depth", R"(queue="receive")", ""},
    {"bandwidth_out", "bandwidth_bytes_per_second", R"(direction="out")", "Bytes in the last second."},
    {"bandwidth_in", "bandwidth_bytes_per_second", R"(direction="in")", ""},
    {"peak_bandwidth_out", "peak_bandwidth_bytes_per_second", R"(direction="out")", "Bytes in the busiest second."},
    {"peak_bandwidth_in", "peak_bandwidth_bytes_per_second", R"(direction="in")", ""},
    {"callback_seconds", "callback_seconds_total", "", "Time in callbacks and resumed coroutines, from samples."},
    {"completion_seconds", "completion_seconds_total", "", "Time in handling completions, from samples."},
    {"uptime_seconds", "uptime_seconds", "", "Time since counting began."},
});

constexpr auto program_metrics = std::to_array<Metric>({
    {"cpu_seconds", "cpu_seconds_total", "", "Processor time of the whole process."},
    {"connections", "connections", "", "Connections that have not ended."},
    {"connections_made", "connections_made_total", "", "Connections that were established."},
});

constexpr auto pool_metrics = std::to_array<Metric>({
    {"hits", "allocations_total", R"(result="hit")", "Allocations. A miss made the pool grow."},
    {"misses", "allocations_total", R"(result="miss")", ""},
    {"frees", "frees_total", "", "Buffers given back."},
    {"bytes_in_use", "used_bytes", "", "Memory in use."},
    {"bytes_total", "size_bytes", "", "Memory in use, or kept for reuse."},
    {"peak_bytes_in_use", "peak_used_bytes", "", "The most memory that was in use."},
    {"peak_bytes_total", "peak_size_bytes", "", "The most memory that the pool had."},
    {"bytes_in_huge_pages", "huge_page_bytes", "", "Memory in huge pages."},
});

constexpr auto class_metrics = std::to_array<Metric>({
    {"hits", "allocations_total", R"(result="hit")", "Allocations of one size class."},
    {"misses", "allocations_total", R"(result="miss")", ""},
    {"in_use", "used_buffers", "", "Buffers of one size class in use."},
    {"peak_in_use", "peak_used_buffers", "", "The most buffers of one size class that were in use."},
});

/// The format has escapes for only a few characters, and other controls must not reach a terminal.
std::string escaped(std::string_view text, bool quoted) {
  std::string safe;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '\n') {
      safe += "\\n";
    } else if (code < ' ' || code == 0x7f) {
      safe += fmt::format("\\\\x{:02x}", code);
    } else {
      if (letter == '\\' || (letter == '"' && quoted)) safe += '\\';
      safe += letter;
    }
  }
  return safe;
}

std::string with_label(std::string_view labels, std::string_view name, std::string_view value) {
  return fmt::format(R"({},{}="{}")", labels, name, escaped(value, true));
}

std::string with_label(std::string_view labels, std::string_view name, double value) {
  return with_label(labels, name, fmt::format("{:.0f}", value));
}

/// The format wants all the lines of a family together, whichever program they are from.
class Families {
 public:
  std::string& family(const std::string& name, std::string_view type, std::string_view help) {
    std::string& lines = families_[name];
    if (lines.empty()) lines = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, escaped(help, false), type);
    return lines;
  }

  void add(std::string_view prefix, std::span<const Metric> metrics, const Fields& fields,
           std::string_view labels) {
    for (const Metric& metric : metrics) {
      const std::string name = fmt::format("{}{}", prefix, metric.name);
      family(name, name.ends_with("_total") ? "counter" : "gauge", metric.help) += fmt::format(
          "{}{{{}{}{}}} {}\n", name, labels, metric.label.empty() ? "" : ",", metric.label, fields[metric.field]);
    }
  }

  void add_statistics(std::string_view prefix, const Fields& fields, std::string_view labels) {
    add(prefix, common_metrics, fields, labels);
    const std::string name = fmt::format("{}latency_seconds", prefix);
    std::string& lines = family(name, "summary", "Time of sampled operations, since counting began.");
    const double samples = fields["latency_samples"];
    for (const auto& [quantile, field] :
         {std::pair{"0.5", "p50"}, {"0.9", "p90"}, {"0.99", "p99"}, {"0.999", "p999"}, {"1", "max"}}) {
      lines +=
          fmt::format("{}{{{}}} {}\n", name, with_label(labels, "quantile", quantile),
                      samples == 0 ? "NaN" : fmt::format("{}", fields[fmt::format("latency_{}_seconds", field)]));
    }
    lines += fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels,
                         samples * fields["latency_mean_seconds"], samples);
  }

  void add_counter(const CounterReading& counter, std::string labels) {
    const bool total = counter.kind == Counter::Kind::total;
    const std::string name = fmt::format("yonder_app_{}{}", counter.name, total ? "_total" : "");
    for (const Label& label : counter.labels) labels = with_label(labels, label.name, label.value);
    const bool helps = counter.help.find_first_not_of(' ') != std::string::npos;
    family(name, total ? "counter" : "gauge", helps ? counter.help : counter.name) +=
        fmt::format("{}{{{}}} {}\n", name, labels, counter.value);
  }

  [[nodiscard]] std::string text() const {
    std::string all;
    for (const auto& entry : families_) all += entry.second;
    if (!all.empty()) all.pop_back();
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

}  // namespace

std::string as_prometheus(const std::vector<Report>& reports, std::size_t most_connections) {
  Families families;
  std::map<std::uint64_t, int> seen;
  for (const Report& report : reports) {
    // Processes of different PID namespaces may have the same id, and no two series may have the same labels.
    const int namesakes = seen[report.pid]++;
    const std::string pid =
        fmt::format(R"(pid="{}{}")", report.pid, namesakes > 0 ? fmt::format(".{}", namesakes) : "");
    const std::string program = with_label(pid, "program", report.program);
    families.add_statistics("yonder_", report.total, program);
    families.add("yonder_", program_metrics, report.total, program);
    for (const Fields* connection : busiest_connections(report, most_connections)) {
      std::string labels = with_label(program, "connection", (*connection)["id"]);
      for (const char* name : {"transport", "peer"}) labels = with_label(labels, name, connection->text(name));
      families.add_statistics("yonder_connection_", *connection, labels);
    }
    for (const Pool& pool : report.pools) {
      const std::string labels = with_label(program, "pool", pool["id"]);
      families.add("yonder_pool_", pool_metrics, pool, labels);
      for (const Fields& sized : pool.size_classes) {
        families.add("yonder_pool_class_", class_metrics, sized, with_label(labels, "size", sized["size"]));
      }
    }
    for (const CounterReading& counter : report.counters) families.add_counter(counter, program);
  }
  return families.text();
}

}  // namespace yonder::cli::stats
