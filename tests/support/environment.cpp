#include "support/environment.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <iostream>
#include <sstream>

namespace yonder::test {
namespace {

std::string variable(const char* name, const char* fallback) {
  const char* const value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

[[noreturn]] void refuse(const char* name, const char* wanted) {
  std::cerr << name << " is \"" << variable(name, "") << "\", but must be " << wanted << '\n';
  std::_Exit(2);
}

std::size_t scale() {
  static const std::size_t factor = [] {
    const std::string text = variable("YONDER_TEST_SCALE", sanitized ? "10" : "1");
    std::size_t value = 0;
    const char* const end = text.data() + text.size();
    if (std::from_chars(text.data(), end, value).ptr != end || value == 0) {
      refuse("YONDER_TEST_SCALE", "a whole number above 0");
    }
    return value;
  }();
  return factor;
}

bool is_device(Transport transport, std::string_view name) {
  return transport == Transport::verbs && variable("YONDER_TEST_DEVICE", "") == name;
}

Address host_with(std::optional<Transport> transport, std::uint16_t port) {
  return {.transport = transport, .host = variable("YONDER_TEST_HOST", "127.0.0.1"), .port = port};
}

}  // namespace

const std::vector<Transport>& tested_transports() {
  static const std::vector<Transport> transports = [] {
    std::vector<Transport> named;
    std::istringstream names(variable("YONDER_TEST_TRANSPORTS", "shm,iwarp"));
    for (std::string name; std::getline(names, name, ',');) {
      const std::optional<Transport> transport = parse_transport(name);
      if (!transport) refuse("YONDER_TEST_TRANSPORTS", "a list of shm, iwarp and verbs, with commas");
      named.push_back(*transport);
    }
    return named;
  }();
  return transports;
}

bool is_tested(Transport transport) { return std::ranges::count(tested_transports(), transport) > 0; }

GrantMethod grant_method() {
  const std::string name = variable("YONDER_TEST_GRANTS", "");
  if (name == "window") return GrantMethod::window;
  if (name == "registration") return GrantMethod::registration;
  if (!name.empty()) refuse("YONDER_TEST_GRANTS", "window or registration");
  return GrantMethod::automatic;
}

bool full_size() { return variable("YONDER_TEST_LONG", "0") == "1"; }

bool reports_remote_errors(Transport transport) {
  return !is_device(transport, "siw") && !is_device(transport, "iwarp-profile");
}

bool has_ports_of_its_own(Transport transport) {
  return !is_device(transport, "siw") && !is_device(transport, "roce-profile") &&
         !is_device(transport, "iwarp-profile");
}

bool takes_chosen_addresses(Transport transport) { return !is_device(transport, "siw"); }
bool waits_for_receives(Transport transport) { return !is_device(transport, "siw"); }

bool checks_grant_bounds(Transport transport) {
  return !is_device(transport, "rxe") || grant_method() != GrantMethod::window;
}

std::string address_on(Transport transport, std::uint16_t port) { return host_with(transport, port).to_string(); }

std::string unpinned_address(std::uint16_t port) { return host_with({}, port).to_string(); }

SocketAddress host_address(std::uint16_t port) { return host_with({}, port).resolve().front(); }

std::size_t scaled(std::size_t count) { return std::max<std::size_t>(count / scale(), 2); }

std::chrono::milliseconds limit(std::chrono::milliseconds time) { return time * static_cast<int>(scale()); }

std::chrono::milliseconds short_keepalive() { return scale() == 1 ? 1000ms : 1500ms; }

}  // namespace yonder::test
