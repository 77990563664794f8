#include "cli/stats/view.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/output.hpp"

namespace yonder::cli::stats {
namespace {

/// Three significant digits.
std::string rounded(double value) {
  return fmt::format("{:.{}f}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

std::string scaled(double value, double step, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  return (unit == units.begin() ? fmt::format("{:.0f}", value) : rounded(value)) + std::string(*unit);
}

std::string whole(double value) { return fmt::format("{:.0f}", value); }
std::string about(double value) { return scaled(value, 1000, {"", "k", "M", "G", "T"}); }
std::string in_bytes(double value) { return scaled(value, 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"}); }
std::string per_second(double bytes) { return scaled(bytes, 1000, {" B/s", " kB/s", " MB/s", " GB/s", " TB/s"}); }

std::string in_time(double seconds) {
  if (seconds >= 2 * 86'400) return rounded(seconds / 86'400) + " d";
  if (seconds >= 2 * 3600) return rounded(seconds / 3600) + " h";
  if (seconds >= 120) return rounded(seconds / 60) + " min";
  return scaled(seconds * 1e9, 1000, {" ns", " us", " ms", " s"});
}

std::string latency(const Fields& fields, std::string_view which) {
  return fields["latency_samples"] == 0 ? "-" : in_time(fields[fmt::format("latency_{}_seconds", which)]);
}

std::string queues(const Fields& fields) {
  return fmt::format("{:.0f}/{:.0f}/{:.0f}", fields["send_queue"], fields["waiting"], fields["receive_queue"]);
}

class Table {
 public:
  /// The first `text_columns` are aligned to the left.
  Table(std::size_t text_columns, Lines heads) : text_columns_(text_columns), rows_{std::move(heads)} {}

  void add(Lines cells) {
    for (std::string& cell : cells) cell = terminal_text(cell);
    rows_.push_back(std::move(cells));
  }

  /// With a blank line in front, and only if it has a row.
  void append_to(Lines& lines) const {
    if (rows_.size() == 1) return;
    constexpr std::size_t widest = 64;  // One long label must not widen every row.
    std::vector<std::size_t> widths(rows_.front().size());
    for (const Lines& row : rows_) {
      for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], std::min(row[i].size(), widest));
    }
    lines.emplace_back();
    for (const Lines& row : rows_) {
      std::string& line = lines.emplace_back();
      for (std::size_t i = 0; i < row.size(); ++i) {
        if (i > 0) line += "  ";
        line +=
            i < text_columns_ ? fmt::format("{:<{}}", row[i], widths[i]) : fmt::format("{:>{}}", row[i], widths[i]);
      }
    }
  }

 private:
  std::size_t text_columns_;
  std::vector<Lines> rows_;
};

std::string labels_of(const CounterReading& counter) {
  std::string text;
  for (const Label& label : counter.labels)
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", label.name, label.value);
  return text;
}

void note_the_rest(Lines& lines, std::size_t left_out) {
  if (left_out > 0) lines.push_back(fmt::format("and {} more; --connections shows them", left_out));
}

/// What was counted between two readings, for each second.
class Change {
 public:
  Change(const Fields& now, const Fields* before) noexcept : now_(now), before_(before) {}

  [[nodiscard]] double rate(double difference) const {
    const double seconds = difference_of("uptime_seconds");
    return seconds > 0 ? difference / seconds : 0;
  }
  [[nodiscard]] std::string share(std::string_view field) const {
    return fmt::format("{:.1f}", 100 * rate(difference_of(field)));
  }

  /// The columns that programs and connections have in common.
  void append_to(Lines& row) const {
    const double operations = now_.operations() - (before_ == nullptr ? 0 : before_->operations());
    row.insert(row.end(), {about(rate(operations)), per_second(now_["bandwidth_out"]),
                           per_second(now_["bandwidth_in"]), latency(now_, "p50"), latency(now_, "p99"),
                           queues(now_), about(rate(difference_of("credit_stalls"))), whole(now_["errors"]),
                           per_second(rate(difference_of("served_bytes_out") + difference_of("served_bytes_in")))});
  }
  static Lines heads_after(Lines first) {
    first.insert(first.end(), {"OPS/S", "OUT", "IN", "P50", "P99", "QUEUES", "STALLS/S", "ERRORS", "SERVED"});
    return first;
  }

 private:
  [[nodiscard]] double difference_of(std::string_view field) const {
    return now_[field] - (before_ == nullptr ? 0 : (*before_)[field]);
  }

  const Fields& now_;
  const Fields* before_;
};

}  // namespace

Lines describe(const Report& report, std::size_t most_connections) {
  const Fields& total = report.total;
  Lines lines{fmt::format("{} (pid {}): up {}, CPU {}", terminal_text(report.program), report.pid,
                          in_time(total["uptime_seconds"]), in_time(total["cpu_seconds"]))};
  const auto add = [&](std::string_view head, const std::string& text) {
    lines.push_back(fmt::format("  {:<12} {}", head, text));
  };
  add("connections", fmt::format("{:.0f} open, {:.0f} made", total["connections"], total["connections_made"]));
  add("operations",
      fmt::format("{:.0f} sends, {:.0f} receives, {:.0f} writes, {:.0f} reads, {:.0f} atomics", total["sends"],
                  total["receives"], total["writes"], total["reads"], total["atomics"]));
  for (const std::string way : {"out", "in"}) {
    add(way, fmt::format("{}; now {}, peak {}", in_bytes(total["bytes_" + way]),
                         per_second(total["bandwidth_" + way]), per_second(total["peak_bandwidth_" + way])));
  }
  add("served", fmt::format("{:.0f} writes, {:.0f} reads, {:.0f} atomics; {} out, {} in", total["served_writes"],
                            total["served_reads"], total["served_atomics"], in_bytes(total["served_bytes_out"]),
                            in_bytes(total["served_bytes_in"])));
  add("trouble", fmt::format("{:.0f} errors, {:.0f} retries, {:.0f} credit stalls", total["errors"],
                             total["retries"], total["credit_stalls"]));
  add("latency",
      fmt::format("mean {}, p50 {}, p90 {}, p99 {}, p99.9 {}, max {}; {:.0f} samples", latency(total, "mean"),
                  latency(total, "p50"), latency(total, "p90"), latency(total, "p99"), latency(total, "p999"),
                  latency(total, "max"), total["latency_samples"]));
  add("queues", fmt::format("{:.0f} at the device, {:.0f} waiting, {:.0f} unread", total["send_queue"],
                            total["waiting"], total["receive_queue"]));
  add("time", fmt::format("{} in callbacks, {} in completions", in_time(total["callback_seconds"]),
                          in_time(total["completion_seconds"])));
  for (const Pool& pool : report.pools) {
    add("pool " + whole(pool["id"]),
        fmt::format("{} of {} in use, peak {}; {:.0f} allocations ({:.0f} hits, {:.0f} misses), {:.0f} frees",
                    in_bytes(pool["bytes_in_use"]), in_bytes(pool["bytes_total"]),
                    in_bytes(pool["peak_bytes_in_use"]), pool["allocations"], pool["hits"], pool["misses"],
                    pool["frees"]));
  }

  Table connections(4, {"ID", "PEER", "OVER", "STATE", "OPS", "OUT", "IN", "P50", "P99", "QUEUES", "STALLS",
                        "ERRORS", "SERVED", "SECURITY"});
  const auto shown = busiest_connections(report, most_connections);
  for (const Fields* each : shown) {
    const Fields& fields = *each;
    connections.add({whole(fields["id"]), fields.text("peer_name"), fields.text("transport"), fields.text("state"),
                     whole(fields.operations()), in_bytes(fields["bytes_out"]), in_bytes(fields["bytes_in"]),
                     latency(fields, "p50"), latency(fields, "p99"), queues(fields), whole(fields["credit_stalls"]),
                     whole(fields["errors"]), in_bytes(fields["served_bytes_out"] + fields["served_bytes_in"]),
                     fields["encrypted"] != 0       ? "encrypted"
                     : fields["authenticated"] != 0 ? "authenticated"
                                                    : "none"});
  }
  connections.append_to(lines);
  note_the_rest(lines, report.connections.size() - shown.size());

  Table counters(2, {"COUNTER", "LABELS", "VALUE"});
  for (const CounterReading& counter : report.counters) {
    counters.add({counter.name, labels_of(counter), std::to_string(counter.value)});
  }
  counters.append_to(lines);
  return lines;
}

Lines live_frame(const std::vector<Report>& now, const std::vector<Report>& before, std::size_t most_connections) {
  Table programs(2, Change::heads_after({"PID", "PROGRAM", "CONNS", "CPU%", "CB%", "POOL"}));
  Table connections(4, Change::heads_after({"PID", "ID", "PEER", "OVER"}));
  Table counters(3, {"PID", "COUNTER", "LABELS", "VALUE", "PER SECOND"});
  std::size_t left_out = 0;
  for (const Report& report : now) {
    const auto found = std::ranges::find(before, report.socket, &Report::socket);
    const bool same = found != before.end() && found->total["uptime_seconds"] <= report.total["uptime_seconds"];
    std::map<double, const Fields*> old_connections;
    std::map<std::string, std::uint64_t> old_counters;
    if (same) {
      for (const Fields& fields : found->connections) old_connections[fields["id"]] = &fields;
      for (const CounterReading& counter : found->counters)
        old_counters[counter.name + ' ' + labels_of(counter)] = counter.value;
    }

    const std::string pid = std::to_string(report.pid);
    const Change change(report.total, same ? &found->total : nullptr);
    double pooled = 0;
    for (const Pool& pool : report.pools) pooled += pool["bytes_total"];
    Lines row{pid,
              report.program,
              whole(report.total["connections"]),
              change.share("cpu_seconds"),
              change.share("callback_seconds"),
              in_bytes(pooled)};
    change.append_to(row);
    programs.add(row);

    const auto shown = busiest_connections(report, most_connections);
    left_out += report.connections.size() - shown.size();
    for (const Fields* fields : shown) {
      row = {pid, whole((*fields)["id"]), fields->text("peer_name"), fields->text("transport")};
      Change(*fields, old_connections[(*fields)["id"]]).append_to(row);
      connections.add(row);
    }
    for (const CounterReading& counter : report.counters) {
      const std::uint64_t old = old_counters[counter.name + ' ' + labels_of(counter)];
      const auto gain = static_cast<double>(counter.value - (old > counter.value ? 0 : old));
      counters.add({pid, counter.name, labels_of(counter), std::to_string(counter.value),
                    counter.kind == Counter::Kind::total ? about(change.rate(gain)) : "-"});
    }
  }
  Lines lines{fmt::format("yonder stats: {} program{}", now.size(), now.size() == 1 ? "" : "s")};
  programs.append_to(lines);
  connections.append_to(lines);
  note_the_rest(lines, left_out);
  counters.append_to(lines);
  return lines;
}

}  // namespace yonder::cli::stats
