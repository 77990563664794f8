// The report's JSON. docs/statistics.md lists its fields.
#include <fmt/format.h>
#include <unistd.h>

#include "connection/memory/pool.hpp"
#include "connection/statistics/ledger.hpp"
#include "connection/statistics/unicode.hpp"
#include "yonder/counter.hpp"

namespace yonder {
namespace {

/// It changes only if a field is dropped or changes its meaning.
constexpr std::uint64_t report_version = 1;

/// Appends the fields of one object to a text. Names need no escapes.
class JsonObject {
 public:
  template <class Fill>
  static void write(std::string& text, Fill fill) {
    JsonObject object(text);
    text += '{';
    fill(object);
    text += '}';
  }

  void add(std::string_view name, std::uint64_t value) { start(name) += fmt::format_int(value).c_str(); }
  void add(std::string_view name, std::chrono::nanoseconds time) {
    start(name) += fmt::to_string(std::chrono::duration<double>(time).count());
  }
  void add(std::string_view name, std::string_view value) {
    start(name) += '"';
    for (const char letter : value) {
      const auto code = static_cast<unsigned char>(letter);
      if (code < ' ' || code == 0x7f || letter == '"' || letter == '\\') {
        text_ += fmt::format("\\u{:04x}", code);
      } else {
        text_ += letter;
      }
    }
    text_ += '"';
  }
  template <class Fill>
  void add_object(std::string_view name, Fill fill) {
    write(start(name), fill);
  }
  template <class Item, class Fill>
  void add_list(std::string_view name, const std::vector<Item>& items, Fill fill) {
    start(name) += '[';
    for (const Item& item : items) {
      separate();
      write(text_, [&](JsonObject& object) { fill(object, item); });
    }
    text_ += ']';
  }

 private:
  explicit JsonObject(std::string& text) noexcept : text_(text) {}
  void separate() {
    if (text_.back() != '{' && text_.back() != '[') text_ += ',';
  }
  std::string& start(std::string_view name) {
    separate();
    return text_.append("\"").append(name).append("\":");
  }

  std::string& text_;
};

struct ReportedConnection {
  detail::Identity identity;
  State state;
  Statistics statistics;
};

struct ReportedPool {
  std::uint64_t number;
  PoolStatistics statistics;
};

void add_statistics(JsonObject& object, const Statistics& counted) {
  object.add("sends", counted.sends);
  object.add("receives", counted.receives);
  object.add("writes", counted.writes);
  object.add("reads", counted.reads);
  object.add("atomics", counted.atomics);
  object.add("bytes_out", counted.bytes_out);
  object.add("bytes_in", counted.bytes_in);
  object.add("errors", counted.errors);
  object.add("retries", counted.retries);
  object.add("credit_stalls", counted.credit_stalls);
  object.add("send_queue", counted.send_queue);
  object.add("waiting", counted.waiting);
  object.add("receive_queue", counted.receive_queue);
  object.add("latency_samples", counted.latency.samples);
  object.add("latency_mean_seconds", counted.latency.mean);
  object.add("latency_p50_seconds", counted.latency.p50);
  object.add("latency_p90_seconds", counted.latency.p90);
  object.add("latency_p99_seconds", counted.latency.p99);
  object.add("latency_p999_seconds", counted.latency.p999);
  object.add("latency_max_seconds", counted.latency.max);
  object.add("bandwidth_out", counted.bandwidth_out.current);
  object.add("bandwidth_in", counted.bandwidth_in.current);
  object.add("peak_bandwidth_out", counted.bandwidth_out.peak);
  object.add("peak_bandwidth_in", counted.bandwidth_in.peak);
  object.add("callback_seconds", counted.callback_time);
  object.add("completion_seconds", counted.completion_time);
  object.add("cpu_seconds", counted.cpu_time);
  object.add("uptime_seconds", counted.uptime);
}

void add_connection(JsonObject& object, const ReportedConnection& connection) {
  object.add("id", connection.identity.number);
  object.add("transport", to_string(connection.identity.transport));
  object.add("state", to_string(connection.state));
  object.add("local", detail::as_utf8(connection.identity.local.to_string()));
  object.add("peer", detail::as_utf8(connection.identity.peer.to_string()));
  add_statistics(object, connection.statistics);
}

void add_pool(JsonObject& object, const ReportedPool& pool) {
  const PoolStatistics& counted = pool.statistics;
  object.add("id", pool.number);
  object.add("allocations", counted.allocations);
  object.add("frees", counted.frees);
  object.add("hits", counted.hits);
  object.add("misses", counted.misses);
  object.add("bytes_in_use", counted.bytes_in_use);
  object.add("bytes_total", counted.bytes_total);
  object.add("peak_bytes_in_use", counted.peak_bytes_in_use);
  object.add("peak_bytes_total", counted.peak_bytes_total);
  object.add("bytes_in_huge_pages", counted.bytes_in_huge_pages);
  object.add_list("size_classes", counted.size_classes, [](JsonObject& entry, const SizeClassStatistics& sized) {
    entry.add("size", sized.size);
    entry.add("hits", sized.hits);
    entry.add("misses", sized.misses);
    entry.add("in_use", sized.in_use);
    entry.add("peak_in_use", sized.peak_in_use);
  });
}

void add_counter(JsonObject& object, const CounterReading& counter) {
  object.add("name", counter.name);
  object.add("help", counter.help);
  object.add("kind", counter.kind == Counter::Kind::total ? "total" : "level");
  object.add_object("labels", [&](JsonObject& labels) {
    for (const Label& label : counter.labels) labels.add(label.name, label.value);
  });
  object.add("value", counter.value);
}

}  // namespace

std::string statistics_report() {
  Statistics total;
  std::vector<ReportedConnection> connections;
  std::vector<ReportedPool> pools;
  {
    detail::Ledger& ledger = detail::Ledger::get();
    const std::lock_guard lock(ledger.mutex);
    total = ledger.total->read();
    ledger.total->members.for_each([&](const detail::Membership& member) {
      detail::Tally& tally = *member.tally;
      connections.push_back({tally.identity(), tally.state.load(std::memory_order_relaxed), tally.read()});
    });
    ledger.pools.for_each(
        [&](const detail::PoolListing& listing) { pools.push_back({listing.number, listing.pool.statistics()}); });
  }
  std::string text;
  JsonObject::write(text, [&](JsonObject& report) {
    report.add("version", report_version);
    report.add("pid", static_cast<std::uint64_t>(getpid()));
    report.add("program", detail::as_utf8(program_invocation_short_name));
    report.add_object("total", [&](JsonObject& object) {
      object.add("connections", total.connections);
      object.add("connections_made", total.connections_made);
      add_statistics(object, total);
    });
    report.add_list("connections", connections, add_connection);
    report.add_list("pools", pools, add_pool);
    report.add_list("counters", read_counters(), add_counter);
  });
  return text + '\n';
}

}  // namespace yonder
