#include "yonder/counter.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/per_process.hpp"
#include "connection/statistics/unicode.hpp"

namespace yonder {
namespace {

constexpr std::size_t longest_name = 128;
constexpr std::size_t longest_text = 1024;
constexpr std::size_t most_labels = 16;

struct CounterTable {
  struct Entry {
    CounterReading description;
    /// Its own cache line, since counters of different threads are often made one after the other.
    alignas(64) std::atomic<std::uint64_t> value = 0;
    std::size_t users = 0;
  };
  using Entries = std::map<std::string, Entry>;

  std::mutex mutex;
  Entries entries;
};

/// Keeps one entry in the table.
class CounterUse {
 public:
  CounterUse(const std::string& identity, CounterReading description) {
    const std::lock_guard lock(table_.mutex);
    const auto namesake = table_.entries.lower_bound(description.name + '\0');
    if (namesake != table_.entries.end() && namesake->second.description.name == description.name &&
        namesake->second.description.kind != description.kind) {
      throw make_error(Errc::invalid_argument, "the counter {} exists, and is of the other kind", description.name);
    }
    entry_ = table_.entries.try_emplace(identity).first;
    if (entry_->second.users++ == 0) entry_->second.description = std::move(description);
  }
  CounterUse(const CounterUse&) = delete;
  CounterUse& operator=(const CounterUse&) = delete;
  ~CounterUse() {
    const std::lock_guard lock(table_.mutex);
    if (--entry_->second.users == 0) table_.entries.erase(entry_);
  }

  [[nodiscard]] std::atomic<std::uint64_t>& value() const noexcept { return entry_->second.value; }

 private:
  CounterTable& table_ = per_process<CounterTable>();
  CounterTable::Entries::iterator entry_;
};

void check_counter_name(std::string_view name) {
  if (name.empty() || name.size() > longest_name || name.front() < 'a' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    throw make_error(
        Errc::invalid_argument,
        "'{}' cannot name a counter or label: use up to {} lower-case letters, digits and underscores, "
        "and start with a letter",
        printable(name.substr(0, longest_name)), longest_name);
  }
}

std::string checked_counter_text(std::string_view text) {
  if (text.size() <= longest_text) return detail::as_utf8(text);
  throw make_error(Errc::invalid_argument, "a counter's help or label has {} bytes, and the limit is {}",
                   text.size(), longest_text);
}

}  // namespace

Counter::Counter(std::string_view name, std::string_view help, std::vector<Label> labels, Kind kind) {
  check_counter_name(name);
  if (name.ends_with("_total")) {
    throw make_error(Errc::invalid_argument, "leave _total off the counter {}: it is added for Prometheus", name);
  }
  if (labels.size() > most_labels) {
    throw make_error(Errc::invalid_argument, "the counter {} has more than {} labels", name, most_labels);
  }
  std::ranges::sort(labels, {}, &Label::name);
  std::string identity = std::string(name) + '\0';
  std::string_view previous;
  for (Label& label : labels) {
    check_counter_name(label.name);
    if (label.name == "pid" || label.name == "program" || label.name == std::exchange(previous, label.name)) {
      throw make_error(Errc::invalid_argument, "the label {} of the counter {} is reserved or repeated", label.name,
                       name);
    }
    label.value = checked_counter_text(label.value);
    // To Prometheus, an empty label is no label.
    if (!label.value.empty()) identity += fmt::format("{}={:5}{}", label.name, label.value.size(), label.value);
  }
  const auto use = make_owned_here<CounterUse>(
      identity, CounterReading{std::string(name), checked_counter_text(help), std::move(labels), kind});
  value_ = {use, &use->value()};
}

std::vector<CounterReading> read_counters() {
  auto& table = per_process<CounterTable>();
  const std::lock_guard lock(table.mutex);
  std::vector<CounterReading> readings;
  readings.reserve(table.entries.size());
  for (const auto& [identity, entry] : table.entries) {
    readings.emplace_back(entry.description).value = entry.value.load(std::memory_order_relaxed);
  }
  return readings;
}

}  // namespace yonder
