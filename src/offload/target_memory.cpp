#include "offload/target_memory.hpp"

#include <algorithm>
#include <atomic>

namespace yonder::offload {
namespace {

bool is_atomic(const yonder_step& step) noexcept { return step.kind >= YONDER_FETCH_ADD; }

bool continues(const yonder_step& step, const yonder_step& next) noexcept {
  return next.kind == step.kind && !is_atomic(step) && next.key == step.key &&
         next.offset == step.offset + step.size;
}

bool source_continues(const yonder_step& write, const yonder_step& next) noexcept {
  return next.kind == YONDER_WRITE && address_of(next.source) == address_of(write.source) + write.size;
}

void perform_here(const yonder_step& step, std::byte* place) noexcept {
  if (step.kind == YONDER_READ) return copy_bytes(static_cast<std::byte*>(step.result), place, step.size);
  if (step.kind == YONDER_WRITE) return copy_bytes(place, static_cast<const std::byte*>(step.source), step.size);
  // Sequentially consistent, so whoever sees the word change also sees the writes before it.
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(place));
  std::uint64_t before = step.expected;
  if (step.kind == YONDER_FETCH_ADD) {
    before = word.fetch_add(step.operand);
  } else {
    word.compare_exchange_strong(before, step.operand);
  }
  if (step.result != nullptr) std::memcpy(step.result, &before, sizeof(before));
}

}  // namespace

TargetMemory::TargetMemory(Connection& connection, Domain domain, std::shared_ptr<Shelf> shelf,
                           std::function<void()> on_landing)
    : connection_(connection),
      domain_(std::move(domain)),
      shelf_(std::move(shelf)),
      on_landing_(std::move(on_landing)),
      has_atomics_(shelf_ || connection.capabilities().atomics) {}

std::uint64_t TargetMemory::add(const Remote& remote, Access access) {
  Region region{remote, access, remote.address()};
  if (shelf_) {
    const std::lock_guard lock(shelf_->mutex);
    const auto found = shelf_->buffers.find(remote.address());
    const bool there = found != shelf_->buffers.end();
    region.remote = {remote.address(), there ? found->second.size() : 0, 0};
    region.start = there ? address_of(found->second.data()) : 0;
  }
  for (;;) {
    const std::uint64_t key = random_number();
    if (regions_.try_emplace(key, region).second) return key;
  }
}

void TargetMemory::after_accesses(detail::Function<> function) {
  if (flights_.empty()) return function();
  waiters_.emplace_back(last_flight_, std::move(function));
}

const TargetMemory::Region* TargetMemory::find(std::uint64_t key) const noexcept {
  if (last_found_ == nullptr || last_found_->first != key) {
    const auto found = regions_.find(key);
    if (found == regions_.end()) return nullptr;
    last_found_ = &*found;
  }
  return &last_found_->second;
}

yonder_status TargetMemory::check(const yonder_step& step) const noexcept {
  if (closed_) return YONDER_TARGET_LOST;
  if (step.kind > YONDER_COMPARE_SWAP) return YONDER_UNKNOWN_OPERATION;
  const Region* region = find(step.key);
  if (region == nullptr) return YONDER_UNKNOWN_KEY;
  if (!within(step.offset, step.size, region->remote.size())) return YONDER_OUT_OF_RANGE;
  if (!is_atomic(step)) {
    const bool allowed = allows(region->access, step.kind == YONDER_READ ? Access::read : Access::write);
    return allowed ? YONDER_OK : YONDER_ACCESS_DENIED;
  }
  if (step.size != 8) return YONDER_BAD_LENGTH;
  if ((region->start + step.offset) % 8 != 0) return YONDER_OUT_OF_RANGE;
  if (!allows(region->access, Access::atomic)) return YONDER_ACCESS_DENIED;
  return has_atomics_ ? YONDER_OK : YONDER_UNSUPPORTED;
}

yonder_status TargetMemory::access(std::span<const yonder_step> steps, yonder_callback done,
                                   void* argument) noexcept {
  if (steps.empty() || steps.size() > YONDER_MAX_STEPS) return YONDER_BAD_COUNT;
  std::size_t total = 0;
  for (const yonder_step& step : steps) {
    if (const yonder_status status = check(step); status != YONDER_OK) return status;
    if (step.size > YONDER_MAX_ACCESS_BYTES - total) return YONDER_BAD_LENGTH;
    total += step.size;
  }
  if (total == 0) return YONDER_OK;
  try {
    if (shelf_) return access_shelf(steps);
    Flights own(1);
    const auto flight = own.begin();
    const Detached flying = fly(flight, stage(steps, total, *flight));
    if (flight->status != YONDER_PENDING) return flight->status;
    flight->number = ++last_flight_;
    flight->frame = flying.frame;
    flight->done = done;
    flight->argument = argument;
    flights_.splice(flights_.end(), own);
    return YONDER_PENDING;
  } catch (...) {
    return YONDER_WORKER_FAILED;
  }
}

yonder_status TargetMemory::access_shelf(std::span<const yonder_step> steps) {
  const std::lock_guard lock(shelf_->mutex);
  const Region* present = nullptr;
  for (const yonder_step& step : steps) {
    const Region* region = find(step.key);
    if (region != present && !shelf_->buffers.contains(region->remote.address())) return YONDER_TARGET_LOST;
    present = region;
    perform_here(step, pointer_to(region->start + step.offset));
  }
  return YONDER_OK;
}

Operation<> TargetMemory::stage(std::span<const yonder_step> steps, std::size_t total, Flight& flight) {
  flight.staging = domain_.allocate(total + 8 * static_cast<std::size_t>(std::ranges::count_if(steps, is_atomic)));
  Batch batch = connection_.batch();
  std::size_t end = 0;
  std::size_t run = 0;  // The bytes of the neighbouring steps before this one, which become one transfer with it.
  std::size_t uncopied = 0;  // The same of writes whose sources lie side by side, which become one copy.
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const yonder_step& step = steps[i];
    if (is_atomic(step)) end = round_up(end, 8);
    if (step.kind == YONDER_WRITE && i + 1 < steps.size() && source_continues(step, steps[i + 1])) {
      uncopied += step.size;
    } else if (step.kind == YONDER_WRITE) {
      copy_bytes(flight.staging.data() + end - uncopied, static_cast<const std::byte*>(step.source) - uncopied,
                 uncopied + step.size);
      uncopied = 0;
    } else if (step.result != nullptr) {
      flight.deliveries.push_back({step.result, end, step.size});
    }
    end += step.size;
    run += step.size;
    if (i + 1 < steps.size() && continues(step, steps[i + 1])) continue;

    const Buffer local = flight.staging.slice(end - run, run);
    const Remote remote = find(step.key)->remote.slice(step.offset + step.size - run, run);
    run = 0;
    switch (step.kind) {
      case YONDER_READ: batch.read(local, remote); break;
      case YONDER_WRITE: batch.write(local, remote); break;
      case YONDER_FETCH_ADD: batch.fetch_add(local, remote, step.operand); break;
      default: batch.compare_swap(local, remote, step.expected, step.operand);
    }
  }
  return batch.post();
}

Detached TargetMemory::fly(Flights::iterator flight, Operation<> operation) {
  const Result<> result = co_await operation.as_result();
  if (result) {
    for (const auto& [to, from, size] : flight->deliveries) {
      copy_bytes(static_cast<std::byte*>(to), flight->staging.data() + from, size);
    }
    flight->status = YONDER_OK;
  } else {
    flight->status = connection_.state() == State::connected ? YONDER_WORKER_FAILED : YONDER_TARGET_LOST;
  }
  if (flight->frame) land(flight);
}

void TargetMemory::land(Flights::iterator flight) noexcept {
  if (flight->done != nullptr) flight->done(flight->argument, flight->status);
  flights_.erase(flight);
  call_waiters();
  const std::function<void()> on_landing = on_landing_;
  on_landing();
}

void TargetMemory::call_waiters() noexcept {
  while (!waiters_.empty() && (flights_.empty() || flights_.front().number > waiters_.front().first)) {
    waiters_.front().second();
    waiters_.pop_front();
  }
}

void TargetMemory::close() noexcept {
  closed_ = true;
  for (const Flight& flight : std::exchange(flights_, {})) {
    flight.frame.destroy();
    if (flight.done != nullptr) flight.done(flight.argument, YONDER_TARGET_LOST);
  }
  call_waiters();
}

}  // namespace yonder::offload
