#include "cli/info_survey.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>

#include "base/preshared_keys.hpp"
#include "base/socket_address.hpp"
#include "cli/exposure.hpp"
#include "cli/key_file.hpp"
#include "yonder/rdma.hpp"

namespace yonder::cli {
namespace {

constexpr std::chrono::milliseconds probe_timeout{2'000};
constexpr std::array by_preference{Transport::shm, Transport::verbs, Transport::iwarp};

/// `attempt` says why the transport works, or throws why it does not.
template <class Attempt>
TransportFinding try_transport(Transport transport, const Attempt& attempt) {
  try {
    return {transport, true, attempt(), has_key(), has_key() && transport == Transport::iwarp};
  } catch (const Error& error) {
    return {transport, false, error.what()};
  }
}

std::string try_soft(Transport transport) {
  rdma::Engine engine({.standby = Standby::off});
  const rdma::ProtectionDomain domain(rdma::Device::soft());
  const rdma::MemoryRegion page(domain, 4096, Access::local_write);
  const rdma::Listener listener(engine, transport, {.ip = {127, 0, 0, 1}}, 0);
  return transport == Transport::shm ? "between processes of one user on this host" : "to any host, over TCP";
}

std::string try_verbs(HostSurvey& survey) {
  std::string usable;
  Error obstacle(Errc::no_device, "no port is up");
  for (const rdma::Device& device : rdma::Device::verbs()) {
    try {
      const DeviceFinding& found = survey.devices.emplace_back(DeviceFinding{device.attributes(), device.ports()});
      if (std::ranges::none_of(found.ports, &rdma::PortAttributes::active)) continue;
      rdma::Engine engine({.standby = Standby::off});
      const rdma::CompletionQueue queue(engine, device, 1);
      const rdma::MemoryRegion page(rdma::ProtectionDomain(device), 4096, Access::local_write);
      usable += (usable.empty() ? "through " : ", ") + found.attributes.name;
    } catch (const Error& error) {
      obstacle = error;
    }
  }
  if (usable.empty()) throw obstacle;
  refuse_with_key({}, "verbs");
  return usable;
}

/// The word in brackets, as in "always [madvise] never".
std::string huge_page_setting(const std::string& name) {
  std::ifstream file("/sys/kernel/mm/transparent_hugepage/" + name);
  for (std::string word; file >> word;) {
    if (word.size() > 2 && word.front() == '[') return word.substr(1, word.size() - 2);
  }
  return {};
}

void advise(HostSurvey& survey) {
  bool has_nic = false;
  for (const DeviceFinding& device : survey.devices) {
    has_nic = has_nic || !device.attributes.soft;
    for (const rdma::PortAttributes& port : device.ports) {
      const std::string place = fmt::format("port {} of {}", port.number, device.attributes.name);
      const auto only_link_local = [](const rdma::GidEntry& gid) {
        return gid.type.starts_with("RoCE") && gid.address.host().starts_with("fe80:");
      };
      if (!port.active) {
        survey.advice.push_back(place +
                                " is down: check the cable and the switch, and on InfiniBand the subnet manager");
      } else if (std::ranges::all_of(port.gids, only_link_local)) {
        survey.advice.push_back(place + " has only link-local GIDs: give its network interface an IP address");
      }
    }
  }
  if (has_nic && survey.locked_memory) {
    survey.advice.emplace_back(
        "verbs pins the memory that it uses: raise the locked-memory limit with ulimit -l, LimitMEMLOCK= in a "
        "systemd unit or --ulimit memlock=-1 for a container");
  }
  if (survey.shared_huge_pages == "never") {
    survey.advice.emplace_back(
        "huge pages can speed up large transfers: set the pool's option huge_pages, or write within_size to "
        "/sys/kernel/mm/transparent_hugepage/shmem_enabled");
  }
}

rdma::Event next_event(rdma::Engine& engine) {
  for (;;) {
    if (auto event = engine.poll()) return std::move(*event);
    engine.wait();
  }
}

/// Begins a handshake that is not yonder's. A managed listener turns that down by itself, so its application sees
/// nothing, and the refusal shows that it is there.
std::string probe_listener(Transport transport, const SocketAddress& peer, const std::string& path) {
  rdma::Engine engine({.standby = Standby::off});
  rdma::Link link(engine, transport, peer, 0,
                  {.timeout = probe_timeout, .socket_path = path, .expose_pool_to_other_users = exposes_pool()});
  const std::string name = link.peer_name();
  for (rdma::Event event; event.type != rdma::EventType::route_resolved;) {
    event = next_event(engine);
    if (event.error) throw *event.error;
  }
  const std::string way = transport == Transport::verbs ? ", through " + link.describe() : "";
  const rdma::ProtectionDomain domain(link.device());
  rdma::CompletionQueue queue(engine, link.device(), 2);
  rdma::QueuePair queue_pair(domain, std::move(link), queue, queue, 0, {.send_depth = 1, .receive_depth = 1});
  queue_pair.connect({.timeout = probe_timeout});
  const rdma::Event answer = next_event(engine);
  if (answer.error && (answer.error->code() != Errc::rejected || answer.error->native() == EKEYREJECTED)) {
    throw Error(static_cast<Errc>(answer.error->code().value()),
                answer.error->what() + (way.empty() ? "" : " (tried" + way.substr(1) + ")"));
  }
  return fmt::format("a server answers at {}{}", name, way);
}

}  // namespace

HostSurvey survey_host() {
  HostSurvey survey;
  survey.devices.push_back({rdma::Device::soft().attributes(), {}});
  for (const Transport transport : by_preference) {
    survey.transports.push_back(try_transport(
        transport, [&] { return transport == Transport::verbs ? try_verbs(survey) : try_soft(transport); }));
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    survey.locked_memory = limit.rlim_cur;
  survey.private_huge_pages = huge_page_setting("enabled");
  survey.shared_huge_pages = huge_page_setting("shmem_enabled");
  survey.key_file = key_file_path({});
  if (const SharedKeys keys = PresharedKeys::load({})) survey.keys = keys->size();
  advise(survey);
  return survey;
}

std::vector<TransportFinding> survey_peer(const Address& address) {
  const std::vector<SocketAddress> peers =
      address.path.empty() ? usable_for_sockets(address.resolve()) : std::vector{address_of_socket_file};
  std::vector<TransportFinding> findings;
  for (const Transport transport : by_preference) {
    if (transport != address.transport.value_or(transport)) continue;
    TransportFinding& finding = findings.emplace_back();
    for (const SocketAddress& peer : peers) {
      if (!finding.works)
        finding = try_transport(transport, [&] { return probe_listener(transport, peer, address.path); });
    }
  }
  return findings;
}

}  // namespace yonder::cli
