#include "cli/cluster/report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/cluster/meeting.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"

namespace yonder::cli::cluster {
namespace {

constexpr std::array node_fields{&NodeFigures::bytes_per_second_out, &NodeFigures::sent,
                                 &NodeFigures::unreadable,           &NodeFigures::late_p50_ns,
                                 &NodeFigures::late_p99_ns,          &NodeFigures::late_max_ns};
constexpr std::array link_fields{&LinkFigures::bytes_per_second, &LinkFigures::received, &LinkFigures::lost,
                                 &LinkFigures::corrupt, &LinkFigures::mean_delay_ns};
constexpr std::size_t most_links_listed = 20;

double megabytes(std::int64_t bytes) noexcept { return static_cast<double>(bytes) / 1e6; }
double microseconds(std::int64_t nanoseconds) noexcept { return static_cast<double>(nanoseconds) / 1e3; }
std::uint64_t as_count(std::int64_t number) noexcept { return static_cast<std::uint64_t>(number); }

/// Half of the median link's rate. A link below it is slow.
std::int64_t slow_below(const Plan& plan, const std::vector<NodeFigures>& nodes) {
  std::vector<std::int64_t> rates;
  for (Rank from = 0; from < plan.ranks; ++from) {
    for (const Rank to : plan.targets(from)) rates.push_back(nodes[to].from[from].bytes_per_second);
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2] / 2;
}

void add_node_table(std::vector<std::string>& lines, const std::vector<NodeFigures>& nodes) {
  constexpr std::string_view layout = "{:>4} {:>10} {:>10} {:>12} {:>12} {:>9} {:>8} {:>9}  {}";
  const auto tenths = [](double value) { return fmt::format("{:.1f}", value); };
  lines.push_back(fmt::format(layout, "rank", "in MB/s", "out MB/s", "late p50 us", "late p99 us", "lost",
                              "corrupt", "clock us", "host and device"));
  for (const NodeFigures& node : nodes) {
    lines.push_back(fmt::format(
        layout, &node - nodes.data(), tenths(megabytes(node.total(&LinkFigures::bytes_per_second))),
        tenths(megabytes(node.bytes_per_second_out)), tenths(microseconds(node.late_p50_ns)),
        tenths(microseconds(node.late_p99_ns)), node.total(&LinkFigures::lost), node.corrupt(),
        tenths(microseconds(node.clock_before.error.count())), terminal_text(node.host + ' ' + node.device)));
  }
}

void add_matrix(std::vector<std::string>& lines, const Plan& plan, const std::vector<NodeFigures>& nodes) {
  const std::int64_t slow = slow_below(plan, nodes);
  const int decimals = slow < 5'000'000 ? 2 : (slow < 50'000'000 ? 1 : 0);
  std::vector<std::string> findings;
  lines.emplace_back(
      "MB/s from the row's rank to the column's; * is below half the median, ! has lost or corrupt messages");
  lines.emplace_back(4, ' ');
  for (Rank to = 0; to < plan.ranks; ++to)
    lines.back() += fmt::format("{:>7}{}", to, to + 1 < plan.ranks ? " " : "");
  for (Rank from = 0; from < plan.ranks; ++from) {
    std::string row = fmt::format("{:>4}", from);
    for (Rank to = 0; to < plan.ranks; ++to) {
      if (!plan.sends(from, to)) {
        row += fmt::format("{:>7} ", '-');
        continue;
      }
      const LinkFigures& link = nodes[to].from[from];
      const char mark = link.lost + link.corrupt > 0 ? '!' : (link.bytes_per_second < slow ? '*' : ' ');
      row += fmt::format(" {:>6.{}f}{}", megabytes(link.bytes_per_second), decimals, mark);
      if (mark == ' ') continue;
      findings.push_back(
          fmt::format("{} -> {}: {:.2f} MB/s, {} received, {} lost, {} corrupt, mean delay {:.0f} us", from, to,
                      megabytes(link.bytes_per_second), link.received, link.lost, link.corrupt,
                      microseconds(link.mean_delay_ns)));
    }
    lines.push_back(row.substr(0, row.find_last_not_of(' ') + 1));
  }
  if (const std::size_t count = findings.size(); count > most_links_listed) {
    findings.resize(most_links_listed);
    findings.push_back(fmt::format("and {} more; --json has all", count - most_links_listed));
  }
  if (!findings.empty()) lines.emplace_back();
  lines.insert(lines.end(), findings.begin(), findings.end());
}

}  // namespace

Note NodeFigures::encode() const {
  Note note{Note::Kind::result, {}, {host, device}};
  for (const auto field : node_fields) note.numbers.push_back(this->*field);
  for (const LinkFigures& link : from) {
    for (const auto field : link_fields) note.numbers.push_back(link.*field);
  }
  note.texts.insert(note.texts.end(), faults.begin(), faults.end());
  return note;
}

NodeFigures NodeFigures::decode(Note note, Rank ranks) {
  note.numbers.resize(node_fields.size() + ranks * link_fields.size());
  note.texts.resize(std::max<std::size_t>(note.texts.size(), 2));
  // Bounded, so that no sum overflows.
  auto number = [next = note.numbers.begin()]() mutable { return *next++ % (std::int64_t{1} << 52); };
  NodeFigures node;
  node.host = note.texts[0];
  node.device = note.texts[1];
  node.faults.assign(note.texts.begin() + 2, note.texts.end());
  node.from.resize(ranks);
  for (const auto field : node_fields) node.*field = number();
  for (LinkFigures& link : node.from) {
    for (const auto field : link_fields) link.*field = number();
  }
  return node;
}

std::int64_t NodeFigures::total(std::int64_t LinkFigures::* field) const noexcept {
  std::int64_t sum = 0;
  for (const LinkFigures& link : from) sum += link.*field;
  return sum;
}

std::vector<std::string> report_lines(const Plan& plan, const std::vector<NodeFigures>& nodes) {
  std::vector<std::string> lines{plan.describe(), ""};
  add_node_table(lines, nodes);
  lines.emplace_back();
  add_matrix(lines, plan, nodes);
  return lines;
}

void print_json_report(const Plan& plan, const std::vector<NodeFigures>& nodes) {
  const std::int64_t slow = slow_below(plan, nodes);
  for (Rank rank = 0; rank < plan.ranks; ++rank) {
    const NodeFigures& node = nodes[rank];
    std::vector<double> rates;
    std::vector<double> delays;
    std::vector<std::uint64_t> lost;
    std::vector<std::uint64_t> corrupt;
    std::vector<std::uint64_t> slow_from;
    for (Rank from = 0; from < plan.ranks; ++from) {
      const LinkFigures& link = node.from[from];
      rates.push_back(megabytes(link.bytes_per_second));
      delays.push_back(microseconds(link.mean_delay_ns));
      lost.push_back(as_count(link.lost));
      corrupt.push_back(as_count(link.corrupt));
      if (plan.sends(from, rank) && link.bytes_per_second < slow) slow_from.push_back(from);
    }
    print_json({{"rank", std::uint64_t{rank}},
                {"host", node.host},
                {"device", node.device},
                {"pattern", plan.pattern_name()},
                {"type", plan.type_name()},
                {"size", std::uint64_t{plan.size}},
                {"in_mb_per_s", megabytes(node.total(&LinkFigures::bytes_per_second))},
                {"out_mb_per_s", megabytes(node.bytes_per_second_out)},
                {"sent", as_count(node.sent)},
                {"received", as_count(node.total(&LinkFigures::received))},
                {"lost", as_count(node.total(&LinkFigures::lost))},
                {"corrupt", as_count(node.corrupt())},
                {"late_p50_us", microseconds(node.late_p50_ns)},
                {"late_p99_us", microseconds(node.late_p99_ns)},
                {"late_max_us", microseconds(node.late_max_ns)},
                {"clock_offset_us", microseconds(node.clock_before.ahead.count())},
                {"clock_error_us", microseconds(node.clock_before.error.count())},
                {"clock_drift_us", microseconds((node.clock_after.ahead - node.clock_before.ahead).count())},
                {"from_mb_per_s", rates},
                {"from_delay_us", delays},
                {"from_lost", lost},
                {"from_corrupt", corrupt},
                {"slow_from", slow_from}});
  }
}

std::vector<std::string> faults_of(const Plan& plan, const std::vector<NodeFigures>& nodes) {
  std::vector<std::string> faults;
  for (Rank rank = 0; rank < plan.ranks; ++rank) {
    const NodeFigures& node = nodes[rank];
    for (const std::string& fault : node.faults) faults.push_back(fmt::format("rank {}: {}", rank, fault));
    if (node.corrupt() > 0) faults.push_back(fmt::format("rank {}: {} corrupt messages", rank, node.corrupt()));
    if (const std::int64_t lost = node.total(&LinkFigures::lost); lost > 0 && plan.type == Type::rc) {
      faults.push_back(fmt::format("rank {}: {} messages did not arrive", rank, lost));
    }
    std::vector<Rank> unheard;
    for (Rank from = 0; from < plan.ranks && plan.type != Type::rc; ++from) {
      if (node.from[from].lost > 0 && node.from[from].received == 0) unheard.push_back(from);
    }
    if (!unheard.empty())
      faults.push_back(fmt::format("rank {}: nothing arrived from {}", rank, name_ranks(unheard)));
  }
  return faults;
}

}  // namespace yonder::cli::cluster
