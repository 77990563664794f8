#include "cli/cluster/traffic.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>

namespace yonder::cli::cluster {
namespace {

using namespace std::chrono_literals;

/// A sleep ends about this much too late, so a rank polls for the rest of the time.
constexpr Time wake_ahead = 80us;
constexpr Time spin_after_work = 30us;
constexpr Time between_checks = 10ms;
/// Without an acknowledgement, only silence tells that a message is lost.
constexpr Time unreliable_patience = 500ms;

std::int64_t per_second(std::uint64_t bytes, Time time) noexcept {
  return static_cast<std::int64_t>(static_cast<double>(bytes) * 1e9 / static_cast<double>(time.count()));
}

}  // namespace

Traffic::Traffic(const Plan& plan, Meeting& meeting, Mesh& mesh, Time timeout)
    : plan_(plan),
      meeting_(meeting),
      mesh_(mesh),
      timeout_(timeout),
      schedule_(plan, meeting.rank()),
      lanes_(plan.lanes(meeting.rank())),
      idle_([this](int descriptor) {
        if (!poll()) mesh_.sleep(50ms, descriptor);
      }) {}

bool Traffic::poll() {
  const Mesh::Progress progress = mesh_.poll(ledger_ ? &*ledger_ : nullptr, start_.time);
  if (progress.sends + progress.receives == 0) return false;
  last_work_ = Clock::now();
  if (progress.sends > 0) last_send_completed_ = last_work_ - start_.time;
  return true;
}

void Traffic::step(Time until) {
  const bool worked = poll();
  const Clock::time_point time = Clock::now();
  if (time - last_check_ >= between_checks) {
    last_check_ = time;
    meeting_.check();
  }
  if (worked) return;
  const Time left = until - (time - start_.time);
  if (left > wake_ahead && time - last_work_ > spin_after_work) {
    mesh_.sleep(std::min(left - wake_ahead, between_checks), -1);
  } else {
    sched_yield();  // Ranks may share a core.
  }
}

bool Traffic::settle(const std::function<bool()>& condition, Time patience) {
  last_work_ = Clock::now();
  while (!condition()) {
    step(now() + between_checks);
    if (Clock::now() - last_work_ > patience && !poll()) return false;
  }
  return true;
}

void Traffic::finish_sends() {
  if (!settle([&] { return mesh_.sends_done(); }, timeout_)) mesh_.give_up_on_sends(timeout_);
}

void Traffic::take_turn(std::uint32_t index, Time time) {
  const Time late = time - schedule_.begin(index, lanes_[index].turn++);
  lateness_.add(static_cast<std::uint64_t>(late.count()));
  latest_ = std::max(latest_, late);
}

Time Traffic::serve(std::uint32_t index, Time time) {
  Lane& lane = lanes_[index];
  const std::uint32_t room = mesh_.room(index);
  // A lane that is full keeps its turn and holds up no other. A completion wakes the rank for it.
  if (room == 0) return Time::max();
  const auto due = [&] { return schedule_.begin(index, lane.turn) <= std::min(time, plan_.duration - 1ns); };
  std::uint32_t count = 0;
  if (plan_.rate != 0) {
    for (; count < room && due(); ++count) take_turn(index, time);
  } else if (due()) {
    // A lane that comes late fills its window once, for all the slots that it has missed.
    take_turn(index, time);
    lane.turn = schedule_.turn_after(index, time);
    lane.open_until = schedule_.begin(index, lane.turn - 1) + plan_.slot;
    count = room;
  } else if (time < std::min(lane.open_until, plan_.duration)) {
    count = room;
  }
  if (count > 0) mesh_.send(index, {start_.run, lane.sent, time, meeting_.rank()}, count);
  lane.sent += count;
  return schedule_.begin(index, lane.turn);
}

void Traffic::send_on_schedule() {
  for (;;) {
    const Time time = now();
    Time next = plan_.duration;
    for (std::uint32_t index = 0; index < lanes_.size(); ++index) next = std::min(next, serve(index, time));
    if (time >= plan_.duration) return;
    step(next);
  }
}

std::vector<NodeFigures> Traffic::run() {
  // Nothing is sent before every rank can receive, and the clock starts once every link has carried a message.
  meeting_.exchange({}, idle_);
  mesh_.probe();
  finish_sends();
  meeting_.exchange({}, idle_);
  // From here to the start no rank polls, so none takes a message before it has a ledger.
  const std::vector<ClockOffset> before = compare_clocks(meeting_);
  start_ = agree_on_start(meeting_, before);
  ledger_.emplace(plan_, meeting_.rank(), start_.run);

  send_on_schedule();
  finish_sends();
  const NodeFigures mine = figures(finish_receives());
  meeting_.exchange({}, idle_);

  const std::vector<ClockOffset> after = compare_clocks(meeting_);
  if (meeting_.rank() != 0) {
    meeting_.send(0, mine.encode());
    return {};
  }
  std::vector<NodeFigures> nodes;
  for (Rank rank = 0; rank < plan_.ranks; ++rank) {
    nodes.push_back(rank == 0 ? mine
                              : NodeFigures::decode(meeting_.receive(rank, Note::Kind::result), plan_.ranks));
    nodes.back().clock_before = before[rank];
    nodes.back().clock_after = after[rank];
  }
  return nodes;
}

std::vector<std::int64_t> Traffic::finish_receives() {
  Note sent{.numbers = std::vector<std::int64_t>(plan_.ranks)};
  const std::vector<Rank> targets = plan_.targets(meeting_.rank());
  for (std::size_t index = 0; index < targets.size(); ++index) {
    sent.numbers[targets[index]] = static_cast<std::int64_t>(lanes_[index % lanes_.size()].sent);
  }
  std::vector<std::int64_t> expected = meeting_.exchange(sent, idle_).numbers;
  const auto all_here = [&] {
    for (Rank from = 0; from < plan_.ranks; ++from) {
      if (ledger_->from(from).arrived() < static_cast<std::uint64_t>(expected[from]) && !mesh_.broken(from)) {
        return false;
      }
    }
    return true;
  };
  settle(all_here, plan_.type == Type::rc ? timeout_ : std::min(timeout_, unreliable_patience));
  return expected;
}

NodeFigures Traffic::figures(const std::vector<std::int64_t>& expected) const {
  NodeFigures node;
  utsname system{};
  uname(&system);
  node.host = system.nodename;
  node.device = mesh_.device_name();
  for (const Lane& lane : lanes_) node.sent += static_cast<std::int64_t>(lane.sent);
  node.bytes_per_second_out = per_second(mesh_.sent() * plan_.size, std::max(plan_.duration, last_send_completed_));
  node.unreadable = static_cast<std::int64_t>(ledger_->unreadable());
  node.late_max_ns = latest_.count();
  node.late_p50_ns = std::min(node.late_max_ns, static_cast<std::int64_t>(lateness_.percentile(0.5)));
  node.late_p99_ns = std::min(node.late_max_ns, static_cast<std::int64_t>(lateness_.percentile(0.99)));
  node.faults = mesh_.faults();
  for (Rank from = 0; from < plan_.ranks; ++from) {
    const Account& account = ledger_->from(from);
    const auto arrived = static_cast<std::int64_t>(account.arrived());
    const auto intact = static_cast<double>(std::max<std::uint64_t>(account.intact, 1));
    node.from.push_back(
        {.bytes_per_second = per_second(account.intact * plan_.size, std::max(plan_.duration, account.last)),
         .received = arrived,
         .lost = std::max(expected[from], arrived) - arrived,
         .corrupt = static_cast<std::int64_t>(account.damaged + account.repeated),
         .mean_delay_ns = static_cast<std::int64_t>(account.total_delay / intact)});
  }
  return node;
}

}  // namespace yonder::cli::cluster
