#include "meeting/launcher.hpp"

#include <array>
#include <cstdlib>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"

namespace yonder::meeting {
namespace {

/// The names of its variables.
struct Launcher {
  const char* rank;
  const char* size;
  const char* local_size;  ///< The ranks on this host.
  const char* hosts;       ///< Rank 0's comes first.
  std::array<const char*, 2> job;
};

constexpr Launcher torchrun{
    "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", {"MASTER_PORT", "TORCHELASTIC_RUN_ID"}};

/// The innermost comes first: a torchrun or an mpirun inside a Slurm job inherits that job's variables. Scripts
/// also set RANK and WORLD_SIZE for other ends, so without torchrun's own variable those come last.
constexpr auto launchers = std::to_array<Launcher>({
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "", {"PMIX_NAMESPACE", ""}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NODELIST", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_STEP_TASKS_PER_NODE",
     "SLURM_STEP_NODELIST",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE", "SLURM_JOB_NODELIST", {"SLURM_JOB_ID", ""}},
    torchrun,
});

const Launcher* find_launcher() noexcept {
  const auto is_set = [](const Launcher& one) {
    return !variable(one.rank).empty() && !variable(one.size).empty();
  };
  if (is_set(torchrun) && !variable(torchrun.job[1]).empty()) return &torchrun;
  for (const Launcher& launcher : launchers) {
    if (is_set(launcher)) return &launcher;
  }
  return nullptr;
}

Rank read_number(const char* name, Rank least, Rank most) {
  const std::optional<Rank> number = parse_number<Rank>(variable(name));
  if (number && *number >= least && *number <= most) return *number;
  throw make_error(Errc::invalid_argument, "{}: '{}' is not a number from {} to {}", name,
                   printable(variable(name)), least, most);
}

/// From 20000 to 29999, which is below the ports that the kernel hands out. The hash is FNV-1a.
std::uint16_t port_of_job() {
  std::uint32_t hash = 2166136261;
  for (const char letter : job_name()) hash = (hash ^ static_cast<std::uint8_t>(letter)) * 16777619;
  return static_cast<std::uint16_t>(20'000 + hash % 10'000);
}

}  // namespace

std::string_view variable(const char* name) noexcept {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::optional<Place> place_from_launcher() {
  const Launcher* launcher = find_launcher();
  if (launcher == nullptr) return {};
  const Rank ranks = read_number(launcher->size, 1, max_ranks);
  return Place{read_number(launcher->rank, 0, ranks - 1), ranks};
}

bool job_is_local() {
  const Launcher* launcher = find_launcher();
  return launcher != nullptr && variable(launcher->local_size) == variable(launcher->size);
}

std::string job_name() {
  const Launcher* launcher = find_launcher();
  return launcher == nullptr ? "" : fmt::format("{}/{}", variable(launcher->job[0]), variable(launcher->job[1]));
}

std::optional<Address> address_from_launcher() {
  if (const std::string_view given = variable("YONDER_MEET"); !given.empty()) {
    try {
      return Address::parse(given, default_port);
    } catch (const Error& error) {
      throw error.prefixed("YONDER_MEET");
    }
  }
  const Launcher* launcher = find_launcher();
  if (launcher == nullptr) return {};
  std::string host = job_is_local() ? "127.0.0.1" : first_host(variable(launcher->hosts));
  if (host.empty()) return {};
  return Address{{}, std::move(host), port_of_job()};
}

Address listening_address(Address address) {
  if (address.host != "localhost" && !resolve_numeric(address)) address.host.clear();
  return address;
}

std::string first_host(std::string_view list) {
  if (list.starts_with('[') && list.find(':') != std::string_view::npos) {
    list.remove_prefix(1);
    return std::string(take_until(list, ']'));
  }
  std::string host;
  while (!list.empty() && list.front() != ',') {
    if (list.front() == '[') {
      const std::string_view ranges = take_until(list, ']').substr(1);
      host += ranges.substr(0, ranges.find_first_of(",-"));
    } else {
      host += list.front();
      list.remove_prefix(1);
    }
  }
  return host;
}

}  // namespace yonder::meeting
