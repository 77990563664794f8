#include "connection/statistics/tally.hpp"

#include "connection/loop/context_state.hpp"
#include "connection/statistics/ledger.hpp"

namespace yonder::detail {
namespace {

std::chrono::nanoseconds process_cpu_time() noexcept {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Period::Period() noexcept : start(Clock::now()), cpu_at_start(process_cpu_time()) {}

Statistics Period::complete(const Sums& sums) const noexcept {
  const Clock::time_point now = Clock::now();
  Statistics all = sums.counts;
  all.latency = sums.latency.summary();
  all.bandwidth_out = out.at(now);
  all.bandwidth_in = in.at(now);
  all.cpu_time = process_cpu_time() - cpu_at_start;
  all.uptime = now - start;
  return all;
}

Statistics Account::read() noexcept {
  Sums sums{departed.counts, {}};
  sums.latency.merge(departed.latency);
  members.for_each([&](Membership& member) { member.tally->add_to(sums); });
  return period.complete(sums);
}

Tally::~Tally() {
  if (in_total_.tally == nullptr) return;
  const std::lock_guard lock(Ledger::get().mutex);
  for (Count* level : {&send_queue, &waiting, &receive_queue}) level->set(0);
  const auto depart = [&](Membership& member) {
    add_to(member.account->departed);
    member.unlink();
  };
  depart(in_total_);
  for (Membership& member : in_meters_) depart(member);
}

void Tally::open(Transport transport, const SocketAddress& local, const SocketAddress& peer) noexcept {
  Ledger& ledger = Ledger::get();
  const std::lock_guard lock(ledger.mutex);
  identity_ = {++ledger.last_connection, transport, local, peer, std::move(identity_.peer_name)};
  in_total_.tally = this;
  in_total_.account = ledger.total;
  ledger.total->members.push_back(in_total_);
}

void Tally::join(const std::shared_ptr<Account>& account) {
  if (std::ranges::find(in_meters_, account, &Membership::account) != in_meters_.end()) return;
  Membership& member = in_meters_.emplace_front();
  member.tally = this;
  member.account = account;
  account->members.push_back(member);
}

LatencySample Tally::begin_sample() noexcept {
  if (!awake_) wake(Clock::now());
  const Clock::time_point now = Clock::now();
  return {now, operations.restart(context_.samplers.operations.next_gap(now))};
}

void Tally::wake(Clock::time_point now) noexcept {
  awake_ = true;
  set_tick(now);
}

void Tally::set_tick(Clock::time_point now) noexcept {
  moving_since_.store(now, std::memory_order_relaxed);
  // On the slots' edges, so that one wake-up serves all of a context's connections.
  context_.set_timer(tick_, Clock::time_point(Rate::Slot(Rate::slot_of(now) + 1)));
}

void Tally::on_tick() noexcept {
  operations.hurry();
  context_.samplers.callbacks.hurry();
  context_.samplers.completions.hurry();
  const std::uint64_t bytes = bytes_out + bytes_in;
  if (bytes == bytes_at_tick_ && waiting == 0) {
    awake_ = false;
    return;
  }
  // If a reader has the lock, the next tick will do.
  if (const std::unique_lock lock(Ledger::get().mutex, std::try_to_lock); lock) {
    bytes_at_tick_ = bytes;
    settle();
  }
  set_tick(Clock::now());
}

void Tally::settle() noexcept {
  const std::uint64_t out = bytes_out - settled_out_;
  const std::uint64_t in = bytes_in - settled_in_;
  if (out == 0 && in == 0) return;
  settled_out_ += out;
  settled_in_ += in;
  const Clock::time_point when = moving_since_.load(std::memory_order_relaxed);
  const auto enter = [&](Period& period) {
    period.out.add(when, out);
    period.in.add(when, in);
  };
  enter(period_);
  enter(in_total_.account->period);
  for (const Membership& member : in_meters_) enter(member.account->period);
}

void Tally::add_to(Sums& sums) noexcept {
  settle();
  Statistics& counts = sums.counts;
  counts.sends += sends;
  counts.receives += receives;
  counts.writes += writes;
  counts.reads += reads;
  counts.atomics += atomics;
  counts.bytes_out += bytes_out;
  counts.bytes_in += bytes_in;
  counts.errors += errors;
  counts.retries += retries.load(std::memory_order_relaxed);
  counts.credit_stalls += credit_stalls;
  counts.send_queue += send_queue;
  counts.waiting += waiting;
  counts.receive_queue += receive_queue;
  counts.connections += state.load(std::memory_order_relaxed) < State::closed ? 1 : 0;
  ++counts.connections_made;
  counts.callback_time +=
      std::chrono::nanoseconds(callback_time + outside_callback_time.load(std::memory_order_relaxed));
  counts.completion_time += std::chrono::nanoseconds(std::uint64_t{completion_time});
  sums.latency.merge(latency_);
}

Statistics Tally::read() noexcept {
  Sums sums;
  add_to(sums);
  return period_.complete(sums);
}

}  // namespace yonder::detail
