#include "cli/cluster/command.hpp"
#include "base/preshared_keys.hpp"

#include <fmt/core.h>

#include "cli/cluster/launch.hpp"
#include "cli/cluster/traffic.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli::cluster {
namespace {

constexpr SocketAddress default_group{.ip = {239, 255, 74, 75}};
constexpr std::uint64_t max_receive_bytes = std::uint64_t{4} << 30;

Place find_place(const Options& options) {
  if (options.rank || options.meet) return options.given_place(max_ranks);
  if (options.nodes) return {0, *options.nodes};
  throw UsageError("give --nodes for a test on this host, or --meet with rank 0's address under mpirun or srun");
}

Plan make_plan(const Options& options, Rank ranks) {
  const bool multicast = options.pattern == Pattern::multicast;
  const Type type = options.type.value_or(multicast ? Type::ud : Type::rc);
  if (multicast && type != Type::ud) throw UsageError("--type: multicast works only over ud");
  if (type == Type::ud) refuse_with_key({}, "datagrams");
  if (options.group && !multicast) throw UsageError("--group goes with --pattern multicast");
  if (type == Type::ud && options.device.transport) throw UsageError("--device: datagrams go over UDP; say soft");
  const Plan plan{.ranks = ranks,
                  .pattern = options.pattern,
                  .type = type,
                  .size = options.size.value_or(type == Type::ud ? 1 << 10 : 16 << 10),
                  .depth = options.depth,
                  .rate = options.rate,
                  .duration = options.duration,
                  .slot = options.slot};
  for (const Rank rank : {Rank{0}, ranks - 1}) {
    if (plan.lanes(rank) == 0 || Schedule(plan, rank).begin(plan.lanes(rank) - 1, 0) < plan.duration) continue;
    throw UsageError(fmt::format("--duration: {} is over before every link has had a slot; raise it, or {}",
                                 format_duration(plan.duration), plan.rate == 0 ? "shorten --slot" : "--rate"));
  }
  if (std::uint64_t{std::max(Mesh::receives(plan, 0), Mesh::receives(plan, 1))} * plan.size > max_receive_bytes) {
    throw UsageError(fmt::format("a node's receives would take more than {}; lower --size or --depth",
                                 format_size(max_receive_bytes)));
  }
  return plan;
}

/// The ranks' own addresses are read from these connections, so they go over TCP.
Address over_tcp(Address address) {
  if (address.transport.value_or(Transport::iwarp) != Transport::iwarp) {
    throw UsageError(
        fmt::format("ranks meet over TCP, not at {}; --device chooses what is tested", address.to_string()));
  }
  address.transport = Transport::iwarp;
  return address;
}

int print_report(const Plan& plan, const std::vector<NodeFigures>& nodes, bool json) {
  if (json) {
    print_json_report(plan, nodes);
  } else {
    for (const std::string& line : report_lines(plan, nodes)) print_line(line);
  }
  const std::vector<std::string> faults = faults_of(plan, nodes);
  for (const std::string& fault : faults) print_note("yonder: " + fault);
  return faults.empty() ? exit_done : exit_failed;
}

/// A rank that is `local` leaves it to rank 0 to print what went wrong.
int be_rank(const Options& options, const Plan& plan, Rank rank, const Address& address, bool local,
            const std::function<void(std::string_view)>& listening) {
  Meeting meeting(rank, plan.ranks, options.timeout);
  std::string failure;
  try {
    const std::string agenda = plan.describe() + (options.group ? ", to " + options.group->host() : "");
    rank == 0 ? meeting.host(address, agenda, listening) : meeting.join(address, agenda);
    Mesh mesh(plan, meeting, choose_device(options.device, meeting.location()),
              options.group.value_or(default_group), options.timeout);
    const std::vector<NodeFigures> nodes = Traffic(plan, meeting, mesh, options.timeout).run();
    const int status = rank == 0 ? print_report(plan, nodes, options.json) : exit_done;
    meeting.end();
    return status;
  } catch (const SharedFailure& error) {
    failure = error.what();
  } catch (const std::exception& error) {
    failure = fmt::format("rank {}: {}", rank, error.what());
  }
  if (meeting.abandon(failure) && local && rank != 0) return exit_failed;
  throw std::runtime_error(failure);
}

}  // namespace

int run(Options options) {
  if (!options.meet && !options.nodes && place_from_launcher()) {
    options.meet = meeting::address_from_launcher();
    if (options.meet && !options.listen) options.listen = meeting::listening_address(*options.meet);
  }
  const Place place = find_place(options);
  const Plan plan = make_plan(options, place.ranks);
  if (options.meet) {
    if (options.meet->port == 0 && place.rank != 0) throw UsageError("--meet: port 0 is no place to meet");
    const Address address = over_tcp(place.rank == 0 ? options.listen.value_or(*options.meet) : *options.meet);
    return be_rank(options, plan, place.rank, address, false, announce_listening);
  }
  const Address address = over_tcp(options.listen.value_or(Address{{}, "127.0.0.1", 0}));
  LocalRanks others(plan.ranks, [&](Rank rank, std::string_view found) {
    return be_rank(options, plan, rank, Address::parse(found), true, {});
  });
  const int status =
      be_rank(options, plan, 0, address, true, [&](std::string_view found) { others.release(found); });
  others.join();
  return status;
}

}  // namespace yonder::cli::cluster
