#include <arpa/inet.h>
#include <fmt/core.h>

#include <memory>

#include "cli/cluster/command.hpp"
#include "cli/cluster/ledger.hpp"
#include "cli/commands.hpp"
#include "cli/status.hpp"
#include "meeting/launcher.hpp"

namespace yonder::cli {
namespace {

/// `100MB`, or `100MB/s`.
std::uint64_t parse_rate(Text text) {
  std::string_view size = text;
  if (size.ends_with("/s")) size.remove_suffix(2);
  return parse_size(size, 1, std::uint64_t{1} << 40);
}

SocketAddress parse_group(Text text) {
  SocketAddress group;
  group.ipv6 = text.find(':') != std::string::npos;
  if (inet_pton(group.ipv6 ? AF_INET6 : AF_INET, text.c_str(), group.ip.data()) != 1 ||
      (group.ipv6 ? group.ip[0] != 0xff : group.ip[0] >> 4 != 0xe)) {
    throw UsageError(fmt::format("'{}' is no multicast address, like 239.1.2.3 or ff05::7", text));
  }
  return group;
}

}  // namespace

void declare_bench_cluster(Command& bench) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<cluster::Options>();
  const auto address = address_with(meeting::default_port);

  Command command = bench.add("cluster", "Test a whole fabric, with a full mesh of processes",
                              "  yonder bench cluster --nodes 8                 on this host\n"
                              "  yonder bench cluster --nodes 4 --pattern ring --type ud --rate 20MB --json\n"
                              "  mpirun --host a,b,c yonder bench cluster --meet a:7475\n"
                              "  srun --nodelist a,b,c yonder bench cluster --meet a:7475");
  options->declare(command, "How many ranks; without --meet, they are started on this host");
  command.value("--listen", "ADDRESS", options->listen, address, "Where rank 0 listens instead, such as :7475");
  command.value("--pattern", "NAME", options->pattern, one_of<cluster::Pattern>(cluster::pattern_names),
                "all-to-all (default), ring, one-to-all, all-to-one or multicast");
  command.value("--type", "NAME", options->type, one_of<cluster::Type>(cluster::type_names),
                "rc (default), uc or ud (default for multicast)");
  command.value("--size", "SIZE", options->size,
                size_in<std::uint32_t>(cluster::Stamp::size, cluster::max_message_size),
                "Of a message (default: 16K, or 1K over ud)");
  command.value("--rate", "SIZE", options->rate, parse_rate,
                "Bytes a second from each sender, like 100MB (default: full speed)");
  command.value("--duration", "TIME", options->duration, time_in(1ms, 24h), "How long to send (default: 2s)");
  command.value("--slot", "TIME", options->slot, time_in(1us, 1h),
                "At full speed, how long a sender stays with one target (default: 1ms)");
  command.value("--depth", "COUNT", options->depth, count_in<std::uint32_t>(1, cluster::max_window),
                "Messages in flight on each link (default: 16)");
  command.value("--device", "NAME", options->device, cluster::Wish::parse,
                "soft, shm, iwarp, or a NIC's NAME[:PORT[:GID_INDEX]] (default: a NIC, else soft)");
  command.value("--group", "IP", options->group, parse_group, "The multicast group (default: 239.255.74.75)");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h),
                "For ranks to come, and for a silent rank or link (default: 30s)");
  command.flag("--json", options->json, "One object for each node, each on a line");
  command.runs([=] { return cluster::run(*options); });
}

}  // namespace yonder::cli
