#include "cli/cluster/mesh.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>

#include "cli/units.hpp"

namespace yonder::cli::cluster {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t mesh_queue_key = 0x7963'6c31;
constexpr std::uint64_t probe_mark = std::uint64_t{1} << 32;
constexpr std::size_t mesh_batch = 32;
constexpr std::uint32_t most_datagram_receives = 4096;

std::vector<Rank> sources_of(const Plan& plan, Rank rank) {
  std::vector<Rank> sources;
  for (Rank from = 0; from < plan.ranks; ++from) {
    if (plan.sends(from, rank)) sources.push_back(from);
  }
  return sources;
}

/// Without flow control, it takes more to ride out a moment in which the receiver is away.
std::uint32_t receives_per_pair(const Plan& plan, std::size_t sources) noexcept {
  if (plan.type != Type::ud) return plan.type == Type::rc ? plan.depth + 1 : 4 * plan.depth;
  return static_cast<std::uint32_t>(std::clamp<std::size_t>(4 * sources * plan.depth, 512, most_datagram_receives));
}

}  // namespace

std::uint32_t Mesh::receives(const Plan& plan, Rank rank) {
  const auto sources = static_cast<std::uint32_t>(sources_of(plan, rank).size());
  return receives_per_pair(plan, sources) * (plan.type == Type::ud ? std::min(sources, 1U) : sources);
}

Mesh::Mesh(const Plan& plan, Meeting& meeting, const Choice& choice, const SocketAddress& group, Time timeout)
    : plan_(plan),
      rank_(meeting.rank()),
      choice_(choice),
      sources_(sources_of(plan, rank_)),
      receive_size_(plan.size + static_cast<std::uint32_t>(datagrams() ? rdma::routing_header_size : 0)),
      receives_per_pair_(receives_per_pair(plan, sources_.size())),
      // The rank polls whenever it has queues to serve.
      engine_({.standby = Standby::off}),
      domain_(choice.device),
      heads_(domain_, std::size_t{std::max(plan.lanes(rank_), 1U)} * plan.depth * Stamp::size, Access::local_write),
      bodies_(domain_, std::size_t{plan.size} + Stamp::body_offsets, Access::local_write),
      inbox_(domain_, std::size_t{std::max(receives(plan, rank_), 1U)} * receive_size_, Access::local_write),
      send_completions_(engine_, choice.device, plan.lanes(rank_) * plan.depth + 1),
      receive_completions_(engine_, choice.device, receives(plan, rank_) + 1),
      lanes_(plan.lanes(rank_)),
      pairs_(datagrams() ? 1 : plan.ranks) {
  std::ranges::copy(Stamp::bodies(plan.size), bodies_.bytes().begin());
  std::ranges::fill(inbox_.bytes(), std::byte{});  // So that its page faults are not measured.
  const std::vector<Rank> targets = plan.targets(rank_);
  for (std::size_t index = 0; index < lanes_.size(); ++index) lanes_[index].target = targets[index];
  if (plan.pattern == Pattern::multicast) {
    membership_.emplace(choice.device, group,
                        rdma::JoinOptions{choice.path, std::chrono::ceil<std::chrono::milliseconds>(timeout)});
  }
  create_pairs();

  Note mine;
  for (Rank peer = 0; peer < plan.ranks; ++peer) {
    const Pair& pair = pair_of(peer);
    mine.texts.push_back(pair.queues ? pair.queues->endpoint().to_string() : "");
    mine.numbers.push_back(choice.device.attributes().soft ? 0 : pair.queues ? pair.queues->status().mtu : 1);
  }
  const Note theirs = meeting.exchange(mine);
  for (Rank peer = 0; peer < plan.ranks; ++peer) {
    if ((theirs.numbers[peer] == 0) == choice.device.attributes().soft) continue;
    throw SharedFailure(
        fmt::format("of ranks {} and {}, one has the soft device and one a NIC; choose with --device",
                    std::min(peer, rank_), std::max(peer, rank_)));
  }
  connect(theirs, timeout);
}

void Mesh::create_pairs() {
  rdma::QueuePairOptions options{
      .type = std::array{rdma::QueuePairType::reliable, rdma::QueuePairType::unreliable,
                         rdma::QueuePairType::datagram}[static_cast<std::size_t>(plan_.type)],
      .limits = {.send_depth = plan_.depth * (datagrams() ? std::max(plan_.lanes(rank_), 1U) : 1),
                 .receive_depth = receives_per_pair_,
                 .send_list_length = 2,
                 .inline_size = 0},
      .path = choice_.path,
      .queue_key = membership_ ? membership_->queue_key() : mesh_queue_key};
  if (!datagrams()) options.transport = choice_.transport;
  for (Rank peer = 0; peer < pairs_.size(); ++peer) {
    if (!datagrams() && peer == rank_) continue;
    pairs_[peer]
        .queues.emplace(domain_, send_completions_, receive_completions_, peer, options)
        .move_to(rdma::QueuePairState::init);
  }
  for (std::uint32_t number = 0, count = receives(plan_, rank_); number < count; ++number) post_receive(number);
}

void Mesh::connect(const Note& peers, Time timeout) {
  // On a NIC, each lost packet costs an eighth of this, and every peer is ready before the first is sent.
  const Time patience = choice_.device.attributes().soft ? timeout : std::min<Time>(timeout, 2s);
  rdma::MoveOptions options{.timeout = std::chrono::ceil<std::chrono::milliseconds>(patience)};
  if (!datagrams()) {
    for (Rank peer = 0; peer < plan_.ranks; ++peer) {
      if (peer == rank_) continue;
      rdma::QueuePair& pair = *pairs_[peer].queues;
      // Both ends must use one MTU.
      options.tuning.path_mtu =
          static_cast<std::uint16_t>(std::min<std::int64_t>(peers.numbers[peer], pair.status().mtu));
      pair.connect_to(rdma::Endpoint::parse(peers.texts[peer]), options);
    }
    return;
  }
  rdma::QueuePair& pair = *pairs_[0].queues;
  const rdma::QueuePairStatus status = pair.status();
  if (plan_.size > status.mtu) {
    throw std::runtime_error(fmt::format("a datagram of {} exceeds the MTU of {} on {}; lower --size",
                                         format_size(plan_.size), format_size(status.mtu), device_name()));
  }
  pair.start(options);
  if (membership_ && !sources_.empty()) pair.attach(membership_->group());
  for (Lane& lane : lanes_) {
    const rdma::Endpoint peer =
        membership_ ? membership_->group() : rdma::Endpoint::parse(peers.texts[lane.target]);
    lane.destination = lane.address.emplace(domain_, peer, choice_.path).destination(peer.number, status.queue_key);
  }
}

void Mesh::post_receive(std::uint64_t number) {
  const rdma::Piece piece = inbox_.piece(number * receive_size_, receive_size_);
  const rdma::ReceiveRequest request{number, {&piece, 1}};
  const Errc error = pair_of(sources_[number / receives_per_pair_]).queues->post_receive({&request, 1}).error;
  if (error != Errc::ok) throw std::system_error(error, "cannot post a receive");
}

std::uint32_t Mesh::room(std::uint32_t lane) const noexcept {
  return broken(lanes_[lane].target) ? 0 : plan_.depth - lanes_[lane].in_flight;
}

void Mesh::post(std::uint32_t lane, std::span<const rdma::SendRequest> requests) {
  rdma::QueuePair& pair = *pair_of(lanes_[lane].target).queues;
  const rdma::Posted posted = pair.post_send(requests);
  if (posted.error != Errc::ok) throw pair.explain(requests[posted.count], posted.error);
  lanes_[lane].in_flight += static_cast<std::uint32_t>(posted.count);
}

void Mesh::send(std::uint32_t lane, Stamp stamp, std::uint32_t count) {
  std::array<rdma::SendRequest, mesh_batch> requests;
  std::array<std::array<rdma::Piece, 2>, mesh_batch> pieces;
  while (count > 0) {
    std::size_t filled = 0;
    for (; filled < mesh_batch && count > 0; ++filled, --count, ++stamp.number) {
      const std::size_t head = (std::size_t{lane} * plan_.depth + stamp.number % plan_.depth) * Stamp::size;
      stamp.write(heads_.bytes().subspan(head).first<Stamp::size>());
      pieces[filled] = {heads_.piece(head, Stamp::size),
                        bodies_.piece(stamp.body_offset(), plan_.size - Stamp::size)};
      requests[filled] = {.id = lane, .local = pieces[filled], .destination = &lanes_[lane].destination};
    }
    post(lane, std::span(requests).first(filled));
  }
}

void Mesh::probe() {
  for (std::uint32_t lane = 0; lane < lanes_.size(); ++lane) {
    const rdma::SendRequest request{.id = probe_mark | lane, .destination = &lanes_[lane].destination};
    post(lane, {&request, 1});
  }
}

Mesh::Progress Mesh::poll(Ledger* ledger, Clock::time_point start) {
  std::array<rdma::Completion, mesh_batch> completions;
  Progress progress;
  bool failed = false;
  progress.sends = send_completions_.poll(completions);
  for (const rdma::Completion& completion : std::span(completions).first(progress.sends)) {
    --lanes_[completion.id % probe_mark].in_flight;
    failed |= completion.status != Errc::ok;
    if (completion.status == Errc::ok && completion.id < probe_mark) ++sent_;
  }
  progress.receives = receive_completions_.poll(completions);
  const Clock::time_point now = Clock::now();
  for (const rdma::Completion& completion : std::span(completions).first(progress.receives)) {
    if (completion.status != Errc::ok) {
      failed = true;
      continue;
    }
    const auto buffer = inbox_.bytes().subspan(completion.id * receive_size_, completion.length);
    const auto message = datagrams() ? rdma::Datagram(completion, buffer).payload : buffer;
    const auto source = datagrams() ? std::nullopt : std::optional(sources_[completion.id / receives_per_pair_]);
    if (ledger != nullptr && !message.empty()) ledger->add(message, source, now - start);
    post_receive(completion.id);
  }
  if (failed || now - events_taken_ > 1ms) take_events();
  return progress;
}

void Mesh::take_events() {
  events_taken_ = Clock::now();
  while (const std::optional<rdma::Event> event = engine_.poll()) {
    if (!event->error) continue;
    if (event->type == rdma::EventType::device_error) throw *event->error;
    note_fault(static_cast<Rank>(event->tag), event->error->what());
  }
}

void Mesh::note_fault(Rank peer, std::string_view cause) {
  if (std::exchange(pair_of(peer).broken, true)) return;
  faults_.push_back(datagrams() ? fmt::format("its queue pair stopped: {}", cause)
                                : fmt::format("the link to rank {} broke: {}", peer, cause));
}

void Mesh::sleep(Time timeout, int descriptor) {
  take_events();
  std::array<pollfd, 2> watched{{{engine_.descriptor(), POLLIN, 0}, {descriptor, POLLIN, 0}}};
  if (!engine_.arm()) return;
  const timespec limit{timeout / 1s, (timeout % 1s).count()};
  ppoll(watched.data(), watched.size(), &limit, nullptr);
  engine_.disarm();
}

bool Mesh::sends_done() const noexcept {
  return std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.in_flight == 0; });
}

void Mesh::give_up_on_sends(Time waited) {
  for (const Lane& lane : lanes_) {
    if (lane.in_flight == 0) continue;
    note_fault(lane.target, fmt::format("no send completed within {}", format_duration(waited)));
    pair_of(lane.target).queues->disconnect();
  }
}

std::string Mesh::device_name() const {
  const rdma::DeviceAttributes& device = choice_.device.attributes();
  if (!device.soft) return fmt::format("{}:{}", device.name, choice_.path.port);
  if (datagrams()) return device.name + ":udp";
  std::string name = device.name;
  char joint = ':';
  for (const Transport wire : {Transport::shm, Transport::iwarp}) {
    const auto uses = [&](Rank peer) { return pairs_[peer].queues->transport() == wire; };
    if (std::ranges::none_of(sources_, uses) && std::ranges::none_of(lanes_, uses, &Lane::target)) continue;
    name += fmt::format("{}{}", std::exchange(joint, '+'), to_string(wire));
  }
  return name;
}

}  // namespace yonder::cli::cluster
