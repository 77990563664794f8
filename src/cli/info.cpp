// Prints what `yonder info` has found, as text or JSON.
#include "cli/info.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/info_survey.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class... Arguments>
void say(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  print_line(terminal_text(fmt::format(format, arguments...)));
}

const char* yes_or_no(bool value) { return value ? "yes" : "no"; }

void print(const Json& report) { print_line(report.dump(-1, ' ', true, Json::error_handler_t::replace)); }

template <class Item, class Convert>
Json array_of(const std::vector<Item>& items, const Convert& convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

Json transport_json(const TransportFinding& found) {
  return {{"name", to_string(found.transport)},
          {"works", found.works},
          {"reason", found.reason},
          {"authenticated", found.authenticated},
          {"encrypted", found.encrypted}};
}

Json gid_json(const rdma::GidEntry& gid) {
  return {{"index", gid.index}, {"type", gid.type}, {"address", gid.address.host()}, {"interface", gid.interface}};
}

Json port_json(const rdma::PortAttributes& port) {
  return {{"number", port.number},
          {"active", port.active},
          {"link_layer", port.link_layer},
          {"gigabits_per_second", port.gigabits_per_second},
          {"mtu", port.mtu},
          {"gids", array_of(port.gids, gid_json)}};
}

Json device_json(const DeviceFinding& device) {
  const auto& name = device.attributes.name;
  const bool soft = device.attributes.soft;
  const auto& limits = device.attributes.limits;
  const auto& can = device.attributes.capabilities;
  return {{"name", name},
          {"soft", soft},
          {"capabilities",
           {{"atomics", can.atomics}, {"host_atomics", can.host_atomics}, {"private_grants", can.private_grants}}},
          {"limits",
           {{"queue_depth", limits.queue_depth},
            {"completion_depth", limits.completion_depth},
            {"list_length", limits.list_length},
            {"reads_in_flight", limits.reads_in_flight},
            {"queue_pairs", limits.queue_pairs},
            {"regions", limits.regions},
            {"region_size", limits.region_size},
            {"request_size", limits.request_size}}},
          {"ports", array_of(device.ports, port_json)}};
}

void print_transports(const std::vector<TransportFinding>& transports) {
  for (const TransportFinding& found : transports) {
    say("  {:<6} {:<4} {}{}", to_string(found.transport), yes_or_no(found.works), found.reason,
        found.encrypted       ? "; authenticated and encrypted"
        : found.authenticated ? "; authenticated"
                              : "");
  }
}

void print_device(const DeviceFinding& device) {
  const auto& name = device.attributes.name;
  const bool soft = device.attributes.soft;
  const auto& limits = device.attributes.limits;
  const auto& can = device.attributes.capabilities;
  say("device {} ({})", name, soft ? "shm and iwarp" : "verbs");
  say("  atomics {}, atomic with the CPU {}, grants private to a connection {}", yes_or_no(can.atomics),
      yes_or_no(can.host_atomics), yes_or_no(can.private_grants));
  say("  queue depth {}, completion depth {}, list length {}, reads in flight {}", limits.queue_depth,
      limits.completion_depth, limits.list_length, limits.reads_in_flight);
  say("  queue pairs {}, regions {}, largest region {}, largest request {}", limits.queue_pairs, limits.regions,
      limits.region_size >> 62 != 0 ? "any" : format_size(limits.region_size), format_size(limits.request_size));
  for (const rdma::PortAttributes& port : device.ports) {
    say("  port {}: {}, {}, {} Gbit/s, MTU {}", port.number, port.active ? "up" : "down", port.link_layer,
        port.gigabits_per_second, port.mtu);
    for (const rdma::GidEntry& gid : port.gids) {
      say("    GID {}: {}, {}{}{}", gid.index, gid.type, gid.address.host(), gid.interface.empty() ? "" : " on ",
          gid.interface);
    }
  }
}

void report_host(bool json) {
  const HostSurvey host = survey_host();
  const auto setting = [](const std::string& value) { return value.empty() ? "unavailable" : value; };
  if (json) {
    return print({{"transports", array_of(host.transports, transport_json)},
                  {"devices", array_of(host.devices, device_json)},
                  {"locked_memory_limit", host.locked_memory ? Json(*host.locked_memory) : Json()},
                  {"huge_pages",
                   {{"private", setting(host.private_huge_pages)}, {"shared", setting(host.shared_huge_pages)}}},
                  {"advice", host.advice},
                  {"key", host.keys == 0 ? Json() : Json{{"file", host.key_file}, {"keys", host.keys}}}});
  }
  say("transports");
  print_transports(host.transports);
  if (host.keys == 0) say("no key: peers are not authenticated, and nothing is encrypted");
  if (host.keys > 0) say("{} key{} in {}", host.keys, host.keys == 1 ? "" : "s", host.key_file);
  for (const DeviceFinding& device : host.devices) print_device(device);
  say("memory");
  say("  locked-memory limit: {}", host.locked_memory ? format_size(*host.locked_memory) : "none");
  say("  huge pages: {} for private memory, {} for shared memory", setting(host.private_huge_pages),
      setting(host.shared_huge_pages));
  if (!host.advice.empty()) say("what to change");
  for (const std::string& advice : host.advice) say("  {}", advice);
}

bool report_peer(const Address& address, bool json) {
  const std::vector<TransportFinding> transports = survey_peer(address);
  const auto chosen = std::ranges::find_if(transports, &TransportFinding::works);
  const bool reached = chosen != transports.end();
  if (json) {
    print({{"address", address.to_string()},
           {"transport", reached ? Json(to_string(chosen->transport)) : Json()},
           {"transports", array_of(transports, transport_json)}});
    return reached;
  }
  if (reached) {
    say("{} would use {}: {}", address.to_string(), to_string(chosen->transport),
        address.transport ? "the address names it" : "it is the first of these that answers");
  } else {
    say("no transport reaches {}", address.to_string());
  }
  print_transports(transports);
  return reached;
}

}  // namespace

int run_info(const InfoOptions& options) {
  if (options.address) return report_peer(*options.address, options.json) ? exit_done : exit_failed;
  report_host(options.json);
  return exit_done;
}

}  // namespace yonder::cli
