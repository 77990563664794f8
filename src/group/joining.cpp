#include "group/joining.hpp"

#include <unistd.h>

#include <numeric>

#include "base/errors.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "meeting/launcher.hpp"
#include "meeting/meeting.hpp"

namespace yonder::group {
namespace {

using meeting::Meeting;
using meeting::Note;
using meeting::Place;

/// Its value is rank 0's `network_identity`, the address for ranks that have the same one, and those for the
/// others, each on a line.
constexpr std::string_view store_key = "yonder/meet";

struct Invitation {
  Settings settings;
  Place place{};
  Store* store = nullptr;
  Address meet{};
  std::string agenda{};  ///< All ranks must have the same.
};

Place place_of(const GroupOptions& options) {
  if (!options.rank && !options.size) {
    if (const std::optional<Place> place = meeting::place_from_launcher()) return *place;
    throw Error(Errc::invalid_argument,
                "this process has no rank: start it with torchrun, mpirun or srun, or give the rank and the size");
  }
  if (!options.rank || !options.size)
    throw Error(Errc::invalid_argument, "give both the rank and the size, or neither");
  if (*options.size < 1 || *options.size > static_cast<int>(meeting::max_ranks))
    throw make_error(Errc::invalid_argument, "a group has 1 to {} ranks, not {}", meeting::max_ranks,
                     *options.size);
  if (*options.rank < 0 || *options.rank >= *options.size) {
    throw make_error(Errc::invalid_argument, "a group of {} has the ranks 0 to {}, not {}", *options.size,
                     *options.size - 1, *options.rank);
  }
  return {static_cast<Rank>(*options.rank), static_cast<Rank>(*options.size)};
}

Invitation invitation_of(const GroupOptions& options) {
  Invitation invitation{Settings(options), place_of(options), options.store};
  const std::optional<Transport> transport = invitation.settings.transport;
  invitation.agenda = fmt::format("a group of {} on {}", invitation.place.ranks,
                                  transport ? to_string(*transport) : "any transport");
  if (options.store != nullptr && !options.meet.empty())
    throw Error(Errc::invalid_argument, "give an address to meet at or a store, not both");
  if (options.store != nullptr || invitation.place.ranks == 1) return invitation;
  const std::optional<Address> meet =
      options.meet.empty() ? meeting::address_from_launcher() : Address::parse(options.meet, meeting::default_port);
  if (!meet) {
    throw Error(Errc::invalid_argument,
                "the ranks have nowhere to meet: set YONDER_MEET to rank 0's host and a free port, or give that "
                "address or a store");
  }
  if (meet->port == 0 || !meet->path.empty() || meet->transport.value_or(Transport::iwarp) != Transport::iwarp)
    throw make_error(Errc::invalid_argument, "ranks meet at a host and a TCP port, not at {}", meet->to_string());
  invitation.meet = *meet;
  // The port then comes from a hash of the job's name, which another job's may equal.
  if (options.meet.empty() && meeting::variable("YONDER_MEET").empty())
    invitation.agenda += " in job " + printable(meeting::job_name());
  return invitation;
}

/// Of an interface that is given by its name or by its address.
std::string host_of(const std::string& interface) {
  for (const SocketAddress& address : meeting::own_addresses(interface)) {
    if (address.scope == 0) return address.host();
  }
  if (resolve_numeric(Address{{}, interface, 0})) return interface;
  throw make_error(Errc::invalid_argument, "this host has no interface '{}' that is up and has an address",
                   printable(interface));
}

void publish(Meeting& meeting, const Invitation& invitation) {
  const std::string& interface = invitation.settings.interface;
  const std::optional<Place> job = meeting::job_is_local() ? meeting::place_from_launcher() : std::nullopt;
  const bool local = job && job->ranks >= invitation.place.ranks;
  const std::string host = !interface.empty() ? host_of(interface) : local ? "127.0.0.1" : "";
  const std::uint16_t port = Address::parse(meeting.listen({{}, host, 0})).port;
  const auto line = [&](const std::string& name) { return '\n' + Address{{}, name, port}.to_string(); };
  std::string value = meeting::network_identity() + line(host.empty() ? "127.0.0.1" : host);
  if (!host.empty()) value += line(host);
  for (const SocketAddress& address : host.empty() ? meeting::own_addresses() : std::vector<SocketAddress>())
    value += line(address.host());
  invitation.store->set(store_key, value);
}

std::vector<Address> look_up(Store& store) {
  const std::optional<std::string> value = store.get(store_key);
  if (!value) return {};
  std::string_view lines = *value;
  const bool near = take_until(lines, '\n') == meeting::network_identity();
  std::vector<SocketAddress> all;
  try {
    do all.push_back(resolve_numeric(Address::parse(take_until(lines, '\n'))).value().at(0));
    while (!lines.empty());
  } catch (const std::exception&) {
    throw make_error(Errc::invalid_argument, "the store's value for '{}' is not one that rank 0 has set",
                     store_key);
  }
  const std::vector<SocketAddress> far(all.begin() + 1, all.end());
  std::vector<Address> found;
  for (const SocketAddress& address :
       near ? std::vector{all[0]} : meeting::likeliest_first(far, meeting::own_addresses())) {
    if (near || meeting::is_routable(address)) found.push_back({{}, address.host(), address.port});
  }
  if (found.empty())
    throw Error(Errc::unreachable, "rank 0 has no address that this host can reach; set YONDER_INTERFACE there");
  return found;
}

Listener listen_on(Context& context, const Settings& settings, const std::string& host) {
  return context.listen(Address{settings.transport, host, 0}.to_string(), settings.listening());
}

std::string own_host(const Settings& settings, const meeting::Location& location) {
  if (!settings.interface.empty()) return host_of(settings.interface);
  if (!location.address.is_wildcard()) return location.address.host();
  const std::vector<SocketAddress> own = meeting::own_addresses();
  if (own.empty()) throw Error(Errc::unreachable, "this host has no address that the other ranks can reach");
  return own.front().host();
}

std::string own_label() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("process {} on {}", getpid(), printable(host.data()));
}

/// The same for ranks that can share memory, and empty for one that cannot.
std::string memory_identity(const Settings& settings) {
  const bool shares =
      settings.transport.value_or(Transport::shm) == Transport::shm && settings.connection().allow_shm;
  return shares ? fmt::format("{} {}", meeting::network_identity(), geteuid()) : "";
}

/// Each rank gives its token, address, label and memory identity to rank 0, which numbers the hosts and tells all.
Task<std::vector<Member>> introduce(Meeting& meeting, Note own) {
  Note all{Note::Kind::done};
  if (meeting.rank() != 0) meeting.send(0, own);
  std::map<std::string, std::int64_t> hosts;
  for (Rank rank = 0; meeting.rank() == 0 && rank < meeting.ranks(); ++rank) {
    if (rank > 0) own = co_await meeting.receive(rank, Note::Kind::exchange, 1, 3);
    all.numbers.push_back(own.numbers[0]);
    all.numbers.push_back(own.texts[2].empty() ? rank : hosts.try_emplace(own.texts[2], rank).first->second);
    all.texts.insert(all.texts.end(), own.texts.begin(), own.texts.begin() + 2);
  }
  Task<Note> ending = meeting.end(std::move(all));
  const Note list = co_await ending;
  if (list.numbers.size() != 2 * std::size_t{meeting.ranks()} || list.texts.size() != list.numbers.size())
    throw Error(Errc::protocol, "rank 0 broke the protocol; run the same version of yonder on every host");
  std::vector<Member> members;
  for (std::size_t i = 0; i < list.numbers.size(); i += 2) {
    members.push_back({list.texts[i], static_cast<std::uint64_t>(list.numbers[i]), list.numbers[i + 1],
                       printable(list.texts[i + 1])});
  }
  co_return members;
}

Task<Group> meet(Context& context, Meeting& meeting, const Invitation& invitation) {
  if (meeting.rank() == 0 && invitation.store != nullptr) publish(meeting, invitation);
  if (meeting.rank() == 0 && invitation.store == nullptr)
    meeting.listen(meeting::listening_address(invitation.meet));
  const Meeting::Addresses addresses = [&] {
    return invitation.store != nullptr ? look_up(*invitation.store) : std::vector{invitation.meet};
  };
  Task<> coming =
      meeting.rank() == 0 ? meeting.host(invitation.agenda) : meeting.join(addresses, invitation.agenda);
  co_await coming;
  const Settings& settings = invitation.settings;
  Listener listener = listen_on(context, settings, own_host(settings, meeting.location()));
  Task<std::vector<Member>> introducing =
      introduce(meeting, {Note::Kind::exchange,
                          {static_cast<std::int64_t>(random_token())},
                          {listener.address(), own_label(), memory_identity(settings)}});
  std::vector<Member> members = co_await introducing;
  co_return State::create(context, settings, Roster(std::move(members), meeting.rank()), std::move(listener));
}

/// From here on, each rank is connected with several others, which notice if it dies.
Task<Group> connect_ranks(Group group) {
  co_await State::of(group)->greet_next();
  co_await group.barrier();
  co_return group;
}

Task<Group> join_as_invited(Context& context, Result<Invitation> invitation) {
  if (!invitation) throw Error(invitation.error());
  const Settings& settings = invitation->settings;
  if (invitation->place.ranks == 1)
    co_return State::create(context, settings, Roster({{"", 0, 0, own_label()}}, 0), std::nullopt);
  Meeting meeting(context, invitation->place, settings.timeout, settings.connection());
  // Rank 0 may wait that long for the last rank to come, and again for one to speak.
  meeting.limit_receives(meeting.rank() == 0 ? settings.timeout : 3 * settings.timeout);
  Result<Group> group;
  try {
    group = co_await meet(context, meeting, *invitation);
  } catch (...) {
    const Error own = current_error().prefixed(fmt::format("rank {}", meeting.rank()));
    group = tl::unexpected(meeting.failure().value_or(own));
  }
  if (!group) {
    Task<bool> telling = meeting.abandon(group.error());
    co_await telling;
    throw Error(group.error());
  }
  Task<Group> connecting = connect_ranks(std::move(*group));
  co_return co_await connecting;
}

}  // namespace

Task<Group> join(Context& context, const GroupOptions& options) {
  try {
    return join_as_invited(context, invitation_of(options));
  } catch (const Error& error) {
    return join_as_invited(context, tl::unexpected(error));
  }
}

Task<Group> split(std::shared_ptr<State> parent, int color, int order) {
  Context& context = parent->loop.context();
  const Roster& old = parent->roster;
  const auto address_of_rank = [&](Rank rank) { return Address::parse(old[rank].address); };
  std::optional<Listener> listener;
  if (old.size() > 1) listener = listen_on(context, parent->settings, address_of_rank(old.rank()).host);

  constexpr std::size_t entry_size = 18;
  std::vector<std::byte> entries(old.size() * entry_size);
  const Room own = Room(entries).subspan(old.rank() * entry_size, entry_size);
  Writer(own.data())
      .put<4>(static_cast<std::uint32_t>(color))
      .put<4>(static_cast<std::uint32_t>(order))
      .put<8>(random_token())
      .put<2>(listener ? Address::parse(listener->address()).port : 0);
  auto request = std::make_unique<CollectiveRequest>(parent);
  request->collective = {{.kind = Call::Kind::split, .count = entries.size()}, {own}, {entries}};
  Operation<> gathering = parent->loop.operation<void>(std::move(request));
  co_await gathering;

  std::map<std::pair<std::int32_t, Rank>, Member> chosen;
  for (Rank rank = 0; rank < old.size(); ++rank) {
    Reader entry(entries.data() + rank * entry_size);
    if (entry.get<std::int32_t>() != color) continue;
    Member& member = chosen[{entry.get<std::int32_t>(), rank}] = old[rank];
    member.token = entry.get<std::uint64_t>();
    if (!listener) continue;
    Address address = address_of_rank(rank);
    address.port = entry.get<std::uint16_t>();
    member.address = address.to_string();
  }
  const auto rank = static_cast<Rank>(std::distance(chosen.begin(), chosen.find({order, old.rank()})));
  std::vector<Member> members;
  for (auto& [place, member] : chosen) members.push_back(std::move(member));
  if (members.size() == 1) listener.reset();
  Task<Group> connecting = connect_ranks(
      State::create(context, parent->settings, Roster(std::move(members), rank), std::move(listener)));
  co_return co_await connecting;
}

}  // namespace yonder::group
