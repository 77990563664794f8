#include "connection/setup/settings.hpp"

#include <algorithm>
#include <bit>

#include "base/clock.hpp"
#include "base/errors.hpp"
#include "base/locked_memory.hpp"
#include "base/preshared_keys.hpp"
#include "base/socket_address.hpp"
#include "connection/protocol/managed.hpp"

namespace yonder::detail {
namespace {

template <class T>
void require(bool holds, std::string_view option, std::string_view rule, T value) {
  if (!holds) throw make_error(Errc::invalid_argument, "the option {} must be {}, not {}", option, rule, value);
}

void check(const ConnectionOptions& options) {
  const bool managed = options.mode == Mode::managed;
  const std::uint32_t size = options.receive_size;
  require(options.send_depth >= 1 && options.send_depth <= 16'384, "send_depth", "1 to 16384", options.send_depth);
  require(options.receive_depth >= 1 && options.receive_depth <= 16'384, "receive_depth", "1 to 16384",
          options.receive_depth);
  require(options.list_length >= 1 && options.list_length <= 32, "list_length", "1 to 32", options.list_length);
  require(!managed || size == 0 || (std::has_single_bit(size) && size >= 64 && size <= 1 << 20), "receive_size",
          "a power of two from 64 to 1048576 in managed mode", size);
  require(size <= 1U << 30, "receive_size", "at most 1 GiB", size);
  require(options.max_message_size <= managed::largest_message, "max_message_size", "below 1 TiB",
          options.max_message_size);
  require(options.connect_timeout.count() > 0, "connect_timeout", "positive", options.connect_timeout.count());
  require(options.keepalive.count() == 0 || options.keepalive.count() >= 500, "keepalive", "0 or at least 500 ms",
          options.keepalive.count());

  const Tuning& tuning = options.tuning;
  const std::uint16_t mtu = tuning.path_mtu;
  require(tuning.retry_count <= 7, "retry_count", "0 to 7", tuning.retry_count);
  require(tuning.rnr_retry_count <= 7, "rnr_retry_count", "0 to 7", tuning.rnr_retry_count);
  require(tuning.rnr_timer <= 31, "rnr_timer", "0 to 31", tuning.rnr_timer);
  require(mtu == 0 || (std::has_single_bit(mtu) && mtu >= 256 && mtu <= 4096), "path_mtu",
          "0, 256, 512, 1024, 2048 or 4096", mtu);
  require(!tuning.ack_timeout || tuning.ack_timeout->count() > 0, "ack_timeout", "positive",
          tuning.ack_timeout.value_or(std::chrono::microseconds()).count());
  require(tuning.service_level.value_or(0) <= 15, "service_level", "0 to 15", tuning.service_level.value_or(0));
}

SocketAddress parse_source(std::string_view text) {
  // A bare IPv6 address needs no brackets here.
  auto found = resolve_numeric({{}, std::string(text), 0});
  if (!found) {
    const Address address = Address::parse(text, 0);
    if (!address.host.empty()) found = resolve_numeric(address);
  }
  if (!found)
    throw make_error(Errc::invalid_argument, "the option source must be a numeric address, not '{}'",
                     printable(text));
  return usable_for_sockets(*found).front();
}

}  // namespace

Settings::Settings(const ConnectionOptions& given)
    : options(given),
      private_data(checked_private_data(given.private_data)),
      route{.reserved_port = given.reserved_port, .device = std::string(given.device), .tuning = given.tuning} {
  check(given);
  // A bad file fails the call here, and not each transport in turn.
  route.key_file = key_file_path(given.key_file);
  if (!given.device.empty()) refuse_with_key(route.key_file, "verbs, which the option device asks for");
  if (!route.key_file.empty()) PresharedKeys::load(route.key_file);
  if (!given.source.empty()) route.source = parse_source(given.source);
  options.private_data = {};
  options.source = options.device = options.key_file = {};
  options.connect_timeout = at_most_a_year(options.connect_timeout);
  options.keepalive = at_most_a_year(options.keepalive);
}

std::vector<std::byte> Settings::checked_private_data(std::span<const std::byte> data) {
  require(data.size() <= max_private_data, "private_data", "at most 32 bytes long", data.size());
  return {data.begin(), data.end()};
}

/// A NIC pins its receives. A rendezvous crosses the link four times, so at 100 Gbit/s and 3 µs it takes 150 KB in
/// flight to keep the link busy. A window of 80 allows 20 of them, each above 8 KiB. Under a low locked-memory
/// limit, the number of connections matters more.
ReceivePlan plan_receives(const ConnectionOptions& options, Transport transport,
                          const SocketAddress& peer) noexcept {
  if (options.receive_size != 0) return {options.receive_depth, options.receive_size};
  // A link to another host may be long. Receives cost memory only once they are used.
  if (transport == Transport::iwarp && options.mode == Mode::managed && !is_loopback(peer) &&
      options.receive_depth == ConnectionOptions().receive_depth)
    return {2 * options.receive_depth, 8 << 10};
  if (transport != Transport::verbs) return {options.receive_depth, 8 << 10};
  if (locked_memory_limit() >= 1 << 30) return {std::min(options.receive_depth, 80U), 8 << 10};
  return {std::min(options.receive_depth, 20U), options.mode == Mode::managed ? 2U << 10 : 8U << 10};
}

}  // namespace yonder::detail
