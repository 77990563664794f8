#include "connection/statistics/connection_counters.hpp"

#include "connection/loop/context_state.hpp"
#include "connection/statistics/registry.hpp"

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
  Sums sums{destroyed.counts, {}};
  sums.latency.merge(destroyed.latency);
  members.for_each([&](Membership& member) { member.counters->add_to(sums); });
  return period.complete(sums);
}

ConnectionCounters::~ConnectionCounters() {
  if (in_total_.counters == nullptr) return;
  const std::lock_guard lock(Registry::get().mutex);
  for (Count* level : {&send_queue, &waiting, &receive_queue}) level->set(0);
  const auto leave = [&](Membership& member) {
    add_to(member.account->destroyed);
    member.unlink();
  };
  leave(in_total_);
  for (Membership& member : in_meters_) leave(member);
}

void ConnectionCounters::open(Transport transport, const SocketAddress& local, const SocketAddress& peer,
                              const device::DataPath& path) noexcept {
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  identity_.number = ++registry.last_connection;
  identity_.transport = transport;
  identity_.local = local;
  identity_.peer = peer;
  in_total_.counters = this;
  in_total_.account = registry.total;
  registry.total->members.push_back(in_total_);
  if (path.requested != nullptr) requested_ = path.requested;
  if (path.served != nullptr) served_ = path.served;
}

void ConnectionCounters::close() noexcept {
  if (in_total_.counters == nullptr) return;
  const std::lock_guard lock(Registry::get().mutex);
  own_requested_.copy_from(*std::exchange(requested_, &own_requested_));
  own_served_.copy_from(*std::exchange(served_, &own_served_));
}

void ConnectionCounters::join(const std::shared_ptr<Account>& account) {
  if (std::ranges::find(in_meters_, account, &Membership::account) != in_meters_.end()) return;
  Membership& member = in_meters_.emplace_front();
  member.counters = this;
  member.account = account;
  account->members.push_back(member);
}

LatencySample ConnectionCounters::begin_sample() noexcept {
  if (!awake_) wake(Clock::now());
  const Clock::time_point now = Clock::now();
  return {now, operations.restart(context_.samplers.operations.next_gap(now))};
}

void ConnectionCounters::wake(Clock::time_point now) noexcept {
  awake_ = true;
  set_tick(now);
}

void ConnectionCounters::set_tick(Clock::time_point now) noexcept {
  moving_since_.store(now, std::memory_order_relaxed);
  // On the slots' edges, so that one wake-up serves all of a context's connections.
  context_.set_timer(tick_, Clock::time_point(Rate::Slot(Rate::slot_of(now) + 1)));
}

void ConnectionCounters::on_tick() noexcept {
  operations.sample_next();
  context_.samplers.callbacks.sample_next();
  context_.samplers.completions.sample_next();
  const std::uint64_t bytes = bytes_out() + bytes_in();
  if (bytes == bytes_at_tick_ && waiting == 0) {
    awake_ = false;
    return;
  }
  // If a reader has the lock, the next tick will do.
  if (const std::unique_lock lock(Registry::get().mutex, std::try_to_lock); lock) {
    bytes_at_tick_ = bytes;
    update_rates();
  }
  set_tick(Clock::now());
}

void ConnectionCounters::update_rates() noexcept {
  const std::uint64_t out = bytes_out() - rated_out_;
  const std::uint64_t in = bytes_in() - rated_in_;
  if (out == 0 && in == 0) return;
  rated_out_ += out;
  rated_in_ += in;
  const Clock::time_point when = moving_since_.load(std::memory_order_relaxed);
  const auto enter = [&](Period& period) {
    period.out.add(when, out);
    period.in.add(when, in);
  };
  enter(period_);
  enter(in_total_.account->period);
  for (const Membership& member : in_meters_) enter(member.account->period);
}

void ConnectionCounters::add_to(Sums& sums) noexcept {
  update_rates();
  Statistics& counts = sums.counts;
  counts.sends += sends;
  counts.receives += receives;
  counts.writes += requested_->writes;
  counts.reads += requested_->reads;
  counts.atomics += requested_->atomics;
  counts.bytes_out += bytes_out();
  counts.bytes_in += bytes_in();
  counts.served_writes += served_->writes;
  counts.served_reads += served_->reads;
  counts.served_atomics += served_->atomics;
  counts.served_bytes_in += served_->bytes_written;
  counts.served_bytes_out += served_->bytes_read;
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

Statistics ConnectionCounters::read() noexcept {
  Sums sums;
  add_to(sums);
  return period_.complete(sums);
}

}  // namespace yonder::detail
