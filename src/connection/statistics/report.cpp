// The report's JSON. docs/statistics.md lists its fields.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "connection/memory/pool.hpp"
#include "connection/statistics/registry.hpp"
#include "connection/statistics/unicode.hpp"
#include "yonder/counter.hpp"

namespace yonder {
namespace {

/// It changes only if a field is dropped or changes its meaning.
constexpr std::uint64_t report_version = 1;

using Json = nlohmann::ordered_json;

double in_seconds(std::chrono::nanoseconds time) noexcept { return std::chrono::duration<double>(time).count(); }

template <class Item>
Json list_of(const std::vector<Item>& items, void (*fill)(Json&, const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) fill(list.emplace_back(), item);
  return list;
}

struct ReportedConnection {
  detail::Identity identity;
  State state;
  Statistics statistics;
};

struct ReportedPool {
  std::uint64_t number;
  PoolStatistics statistics;
};

void add_statistics(Json& object, const Statistics& counted) {
  object["sends"] = counted.sends;
  object["receives"] = counted.receives;
  object["writes"] = counted.writes;
  object["reads"] = counted.reads;
  object["atomics"] = counted.atomics;
  object["bytes_out"] = counted.bytes_out;
  object["bytes_in"] = counted.bytes_in;
  object["served_writes"] = counted.served_writes;
  object["served_reads"] = counted.served_reads;
  object["served_atomics"] = counted.served_atomics;
  object["served_bytes_in"] = counted.served_bytes_in;
  object["served_bytes_out"] = counted.served_bytes_out;
  object["errors"] = counted.errors;
  object["retries"] = counted.retries;
  object["credit_stalls"] = counted.credit_stalls;
  object["send_queue"] = counted.send_queue;
  object["waiting"] = counted.waiting;
  object["receive_queue"] = counted.receive_queue;
  object["latency_samples"] = counted.latency.samples;
  object["latency_mean_seconds"] = in_seconds(counted.latency.mean);
  object["latency_p50_seconds"] = in_seconds(counted.latency.p50);
  object["latency_p90_seconds"] = in_seconds(counted.latency.p90);
  object["latency_p99_seconds"] = in_seconds(counted.latency.p99);
  object["latency_p999_seconds"] = in_seconds(counted.latency.p999);
  object["latency_max_seconds"] = in_seconds(counted.latency.max);
  object["bandwidth_out"] = counted.bandwidth_out.current;
  object["bandwidth_in"] = counted.bandwidth_in.current;
  object["peak_bandwidth_out"] = counted.bandwidth_out.peak;
  object["peak_bandwidth_in"] = counted.bandwidth_in.peak;
  object["callback_seconds"] = in_seconds(counted.callback_time);
  object["completion_seconds"] = in_seconds(counted.completion_time);
  object["cpu_seconds"] = in_seconds(counted.cpu_time);
  object["uptime_seconds"] = in_seconds(counted.uptime);
}

void add_connection(Json& object, const ReportedConnection& connection) {
  object["id"] = connection.identity.number;
  object["transport"] = to_string(connection.identity.transport);
  object["state"] = to_string(connection.state);
  object["local"] = detail::as_utf8(connection.identity.local.to_string());
  object["peer"] = detail::as_utf8(connection.identity.peer.to_string());
  object["peer_name"] = detail::as_utf8(connection.identity.peer_name);
  object["authenticated"] = connection.identity.authenticated;
  object["encrypted"] = connection.identity.encrypted;
  add_statistics(object, connection.statistics);
}

void add_size_class(Json& object, const SizeClassStatistics& sized) {
  object["size"] = sized.size;
  object["hits"] = sized.hits;
  object["misses"] = sized.misses;
  object["in_use"] = sized.in_use;
  object["peak_in_use"] = sized.peak_in_use;
}

void add_pool(Json& object, const ReportedPool& pool) {
  const PoolStatistics& counted = pool.statistics;
  object["id"] = pool.number;
  object["allocations"] = counted.allocations;
  object["frees"] = counted.frees;
  object["hits"] = counted.hits;
  object["misses"] = counted.misses;
  object["bytes_in_use"] = counted.bytes_in_use;
  object["bytes_total"] = counted.bytes_total;
  object["peak_bytes_in_use"] = counted.peak_bytes_in_use;
  object["peak_bytes_total"] = counted.peak_bytes_total;
  object["bytes_in_huge_pages"] = counted.bytes_in_huge_pages;
  object["size_classes"] = list_of(counted.size_classes, add_size_class);
}

void add_counter(Json& object, const CounterReading& counter) {
  object["name"] = counter.name;
  object["help"] = counter.help;
  object["kind"] = counter.kind == Counter::Kind::total ? "total" : "level";
  Json& labels = object["labels"] = Json::object();
  for (const Label& label : counter.labels) labels[label.name] = label.value;
  object["value"] = counter.value;
}

}  // namespace

std::string statistics_report() {
  Statistics total;
  std::vector<ReportedConnection> connections;
  std::vector<ReportedPool> pools;
  {
    detail::Registry& registry = detail::Registry::get();
    const std::lock_guard lock(registry.mutex);
    total = registry.total->read();
    registry.total->members.for_each([&](const detail::Membership& member) {
      detail::ConnectionCounters& counters = *member.counters;
      connections.push_back({counters.identity(), counters.state.load(std::memory_order_relaxed), counters.read()});
    });
    registry.pools.for_each(
        [&](const detail::PoolListing& listing) { pools.push_back({listing.number, listing.pool.statistics()}); });
  }
  Json report;
  report["version"] = report_version;
  report["pid"] = static_cast<std::uint64_t>(getpid());
  report["program"] = detail::as_utf8(program_invocation_short_name);
  Json& sum = report["total"];
  sum["connections"] = total.connections;
  sum["connections_made"] = total.connections_made;
  add_statistics(sum, total);
  report["connections"] = list_of(connections, add_connection);
  report["pools"] = list_of(pools, add_pool);
  report["counters"] = list_of(read_counters(), add_counter);
  // In ASCII, so that no control character reaches a terminal.
  return report.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace yonder
