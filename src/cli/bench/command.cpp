#include "cli/bench/command.hpp"

#include <fmt/core.h>

#include "base/preshared_keys.hpp"
#include "cli/bench/endpoint.hpp"
#include "cli/bench/report.hpp"
#include "cli/bench/server.hpp"
#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"
#include "yonder/rdma/device.hpp"

namespace yonder::cli::bench {
namespace {

using namespace std::chrono_literals;

std::vector<std::uint64_t> sizes_for(const Plan& plan, const Options& options) {
  if (plan.test == Test::atomic_lat) return {8};
  if (!options.sizes.empty()) return options.sizes;
  if (!plan.is_stream()) return {8};
  if (options.test) return {1 << 20};
  return {8, 1 << 20};
}

void check_atomic_options(const Options& options) {
  if (options.sizes.size() > 1 || (!options.sizes.empty() && options.sizes[0] != 8)) {
    throw UsageError("--size: atomic-lat always works on 8 bytes");
  }
  if (options.offset % 8 != 0) throw UsageError("--offset: atomic-lat needs a multiple of 8");
}

std::vector<Plan> make_plans(const Options& options) {
  if (options.test == Test::atomic_lat) check_atomic_options(options);
  if (options.memory == Memory::file && options.api == Api::queues)
    throw UsageError("--memory file needs --api connections");
  const bool single = options.test && options.sizes.size() <= 1;
  std::vector<Plan> plans;
  for (std::size_t index = 0; index < test_names.size(); ++index) {
    Plan plan{static_cast<Test>(index), options.api, options.memory,
              options.verify,           options.crc, options.unconfirmed};
    if (options.test && plan.test != options.test) continue;
    plan.offset =
        static_cast<std::uint32_t>(plan.test == Test::atomic_lat ? options.offset / 8 * 8 : options.offset);
    plan.duration =
        std::chrono::ceil<std::chrono::milliseconds>(options.duration.value_or(single ? 1000ms : 200ms));
    for (const std::uint64_t size : sizes_for(plan, options)) {
      const std::uint64_t enough = std::clamp<std::uint64_t>((16 << 20) / size, 2, 256);
      plan.size = static_cast<std::uint32_t>(size);
      plan.depth = static_cast<std::uint32_t>(plan.is_stream() ? options.depth.value_or(enough) : 1);
      plans.push_back(plan);
    }
  }
  return plans;
}

void measure(Context& context, const Address& server, const Plan& plan, const Options& options, Report& report) {
  const std::vector<std::byte> request = plan.encode();
  ConnectionOptions connecting;
  connecting.private_data = request;
  connecting.max_message_size = std::max<std::uint64_t>(connecting.max_message_size, plan.size);
  connecting.connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout);
  connecting.tuning.crc = plan.crc;
  Session session(context, finish(context, context.connect(server.to_string(), connecting)), plan, Role::client);
  session.socket_path = server.path;
  const Transport transport = session.peer.transport();
  if (plan.test == Test::atomic_lat && !options.test && !session.peer.capabilities().atomics) {
    print_note("atomic-lat is left out: the device has no atomics");
    return;
  }

  const MeterOptions metering{plan.duration, plan.is_ping_pong() ? 2 : plan.batch(), plan.lanes(),
                              fmt::format("{} {} {}", plan.name(), to_string(transport), format_size(plan.size))};
  try {
    const auto endpoint = open_endpoint(session);
    const Figures figures = Meter::measure(metering, [&](Meter& meter) { endpoint->drive(meter); });
    finish(context, session.peer.close());
    report.add(plan, transport, figures);
  } catch (const Error&) {
    if (!interrupted()) session.throw_if_complained();
    throw;
  }
}

void run_client(const std::vector<Address>& servers, const std::vector<Plan>& plans, const Options& options) {
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  Report report(options.json);
  for (const Address& server : servers) {
    for (const Plan& plan : plans) measure(context, server, plan, options, report);
  }
}

void run_both_ends(const std::vector<Plan>& plans, const Options& options) {
  const Cpus cpus = options.cpus ? *options.cpus : default_cpus();
  const ServerProcess server(cpus.server, [&](const ServerProcess::Ready& ready) {
    run_server({local_address(options.transport), options.max_memory, ready, [](std::string_view) {}});
  });
  pin_to(cpus.client);
  const Address address = Address::parse(server.address());
  if (options.test || options.transport) return run_client({address}, plans, options);
  run_client({pinned(address, Transport::shm), pinned(address, Transport::iwarp)}, plans, options);
}

}  // namespace

Address pinned(Address address, std::optional<Transport> transport) {
  if (transport && address.transport && address.transport != transport) {
    throw UsageError(fmt::format("--transport {} contradicts {}", to_string(*transport), address.to_string()));
  }
  if (transport) address.transport = transport;
  return address;
}

Address local_address(std::optional<Transport> transport) {
  if (transport != Transport::verbs) return {transport, "127.0.0.1", 0};
  refuse_with_key({}, "verbs");
  for (const rdma::Device& device : rdma::Device::verbs()) {
    for (const rdma::PortAttributes& port : device.ports()) {
      for (const rdma::GidEntry& gid : port.gids) {
        if (port.active && !gid.address.ipv6 && !gid.address.is_wildcard())
          return {transport, gid.address.host(), 0};
      }
    }
  }
  throw std::runtime_error(
      "no active RDMA port has an IPv4 address among its GIDs; start a server with --listen on the address of the "
      "port's network interface, and give that address");
}

int run(const Options& options) {
  if (options.listen) {
    if (options.address) throw UsageError("give either --listen or a server's address, not both");
    if (options.cpus) pin_to(options.cpus->server);
    run_server({pinned(*options.listen, options.transport), options.max_memory, announce_listening, print_note});
  } else if (options.address) {
    if (options.cpus) pin_to(options.cpus->client);
    run_client({pinned(*options.address, options.transport)}, make_plans(options), options);
  } else {
    run_both_ends(make_plans(options), options);
  }
  return exit_done;
}

}  // namespace yonder::cli::bench
