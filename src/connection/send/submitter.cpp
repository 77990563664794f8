#include "connection/send/submitter.hpp"

#include "base/errors.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {
namespace {

/// Against the allowance, each step counts for more than its bytes, since it may miss the caches or fault.
constexpr std::int64_t weight_of_a_step = 512;

/// Where the peer can read the pool by itself, a rendezvous saves a copy. For one message up to this size, that is
/// less than its round trip costs.
constexpr std::uint64_t most_streamed_from_shared_pool = 32 << 10;

Step protocol_step(device::Prefix header, std::span<std::byte> body, bool fenced) noexcept {
  Step step{};
  step.opcode = rdma::Opcode::send;
  // Credits and acknowledgements can share a system call with the reply that often follows them.
  step.flags = {
      .prefixed = true, .deferrable = header == FlowControl::bare_header(managed::Type::control), .fenced = fenced};
  step.data = body.data();
  step.size = body.size();
  step.prefix = header;
  return step;
}

/// A message waits this long, and two round trips, for room in the peer's stream window. It then goes as a
/// rendezvous, which a peer that is itself waiting to send may yet take, or will complain of.
constexpr std::chrono::milliseconds window_patience{2};

std::span<const Step> memory_of(const Step& send) noexcept {
  return send.pieces > 0 ? std::span(&send + 1, send.pieces) : std::span(&send, 1);
}

/// Copies the part of a send's bytes that starts at `offset`.
void gather(const Step& send, std::uint64_t offset, std::span<std::byte> to) {
  for (const Step& piece : memory_of(send)) {
    const std::uint64_t skipped = std::min(offset, piece.size);
    const std::size_t size = std::min(piece.size - skipped, to.size());
    offset -= skipped;
    if (size == 0) continue;
    const CopyGuard guard(block_of(piece));
    guard.check();
    copy_bytes(to.data(), piece.data + skipped, size);
    to = to.subspan(size);
  }
}

}  // namespace

using rdma::Opcode;

Submitter::Submitter(Supervisor& supervisor, ContextState& context, const DeviceMemory& memory, FlowControl& flow,
                     ConnectionCounters& statistics, Runnable& retry) noexcept
    : queue(memory, statistics.send_queue),
      rendezvous(queue, memory, context),
      flow_(flow),
      statistics_(statistics),
      context_(context),
      supervisor_(supervisor),
      memory_(memory),
      retry_(retry) {}

void Submitter::open(rdma::QueuePair& pair, std::uint32_t depth, std::uint64_t first_id) {
  queue.open(pair, depth, first_id);
  rendezvous.reserve(flow_.most_open());
}

void Submitter::connect(device::DataPath& path, bool withdraws) noexcept {
  withdraws_ = withdraws;
  if (withdraws) path.expect_withdrawals();
  queue.connect(path);
  shares_pool_ = path.shares_pool;
}

void Submitter::close() noexcept {
  window_timer_.cancel();
  rendezvous.clear();
  queue.close();
}

Submitter::Progress Submitter::advance(Transfer& transfer) {
  Step& step = transfer.steps[transfer.next];
  const bool send = step.opcode == Opcode::send;
  if (send && flow_.credits() == 0) return Progress::needs_credit;
  if (queue.room() == 0) return Progress::needs_room;
  if (allowance_ <= 0) return Progress::needs_turn;

  if (step.opcode == Opcode::bind) {
    queue.bind(transfer, *transfer.window, *block_of(step), {step.data, step.size},
               Internals::state(transfer.grant)->access());
    Internals::remote(transfer.grant) = {address_of(step.data), step.size, transfer.window->remote_key()};
    finish_step(transfer);
  } else if (step.opcode == Opcode::invalidate) {
    queue.invalidate(&transfer, *transfer.window, {});
    finish_step(transfer);
  } else if (!takes_whole(step.opcode, step.size)) {
    if (send) return submit_large(transfer, step);
    submit_chunk(transfer, step);
  } else if (pieces_of(step) > 0) {
    const bool listed = !step.flags.prefixed && step.size > queue.path().inline_size &&
                        queue.submit_list(transfer, {&step + 1, step.pieces}, step.flags.fenced);
    if (!listed) submit_bounced(&transfer, step);
    finish_step(transfer);
  } else {
    submit_run(transfer, step);
  }
  return Progress::done;
}

void Submitter::finish_step(Transfer& transfer) noexcept {
  const Step& step = transfer.steps[transfer.next];
  if (!transfer.internal()) count(step.opcode, 1, step.size - transfer.offset);
  transfer.started = true;
  transfer.next += 1 + pieces_of(step);
  transfer.offset = 0;
}

/// The steps from `first` on that can go to the device together, as they are. No two are on different adoptions,
/// and if any is on one, the first is.
Submitter::Run Submitter::run_from(Step& first, const Step* end) const noexcept {
  const auto most_bytes = static_cast<std::uint64_t>(allowance_);
  end = &first + std::min<std::size_t>(
                     {static_cast<std::size_t>(end - &first), queue.room(), most_bytes / weight_of_a_step + 1});
  std::uint64_t credits = flow_.credits();
  std::uint64_t bytes = 0;
  Step* step = &first;
  for (bool mixed = false;; mixed = true) {
    // Most runs have one opcode, whose limits are found once.
    Step* const from = step;
    const Opcode opcode = from->opcode;
    const bool send = opcode == Opcode::send;
    const Step* const last = send && credits < static_cast<std::size_t>(end - from) ? from + credits : end;
    const std::uint64_t largest = send ? largest_eager_ : chunk_size;
    for (; step != last && step->opcode == opcode && step->size <= largest && bytes < most_bytes; ++step) {
      if ((step->owner != first.owner || first.owner == nullptr) &&
          (on_adopted_memory(*step) || pieces_of(*step) > 0)) [[unlikely]]
        break;
      bytes += step->size;
    }
    if (step == end || step->opcode == opcode) return {{&first, step}, bytes, mixed};
    if (send) credits -= static_cast<std::size_t>(step - from);
  }
}

void Submitter::submit_run(Transfer& transfer, Step& first) {
  if (transfer.steps.size() == 1 && !first.flags.registered) add_known_key(first, first.opcode);
  auto [run, bytes, mixed] = run_from(first, transfer.steps.end());
  const std::uint64_t posted_before = queue.posted();
  std::size_t taken = 0;
  {
    const CopyGuard guard(block_of(first));
    guard.check();
    taken = submit(&transfer, run, first.opcode);
  }
  if (taken == 0) return submit_registered(transfer, first);
  transfer.started = true;
  transfer.next += taken;
  if (taken < run.size() || mixed) {
    bytes = 0;
    for (const Step& step : run.first(taken)) {
      count(step.opcode, 1, step.size);
      bytes += step.size;
    }
  } else if (!transfer.internal()) {
    count(first.opcode, taken, bytes);
  }
  if (queue.posted() - posted_before == taken) return;  // The device has copied nothing within the call.
  allowance_ -= static_cast<std::int64_t>(bytes + taken * weight_of_a_step);
  context_.spend_on_copy(bytes);
}

/// The device wants the step in registered memory.
void Submitter::submit_registered(Transfer& transfer, Step& step) {
  Block* const block = block_of(step);
  if (block != nullptr && !step.flags.prefixed) {
    const std::uint32_t key = block->key(memory_.device);
    for (Step* same = &step; same != transfer.steps.end() && same->owner == block && !same->flags.prefixed;
         ++same) {
      same->local_key = key;
      same->flags.registered = true;
    }
    return;  // The caller comes back with it.
  }
  step.opcode == Opcode::send ? submit_bounced(&transfer, step) : queue.submit_for_word(transfer, step);
  finish_step(transfer);
}

void Submitter::submit_chunk(Transfer& transfer, const Step& step) {
  Step chunk = step;
  chunk.flags.fenced = step.flags.fenced && transfer.offset == 0;
  chunk.flags.registered = true;
  chunk.local_key = block_of(step)->key(memory_.device);
  chunk.data += transfer.offset;
  chunk.remote_address += transfer.offset;
  chunk.size = std::min(step.size - transfer.offset, chunk_size);
  const CopyGuard guard(block_of(step));
  guard.check();
  if (queue.submit(&transfer, std::span<const Step>(&chunk, 1)).done > 0)
    allowance_ -= static_cast<std::int64_t>(chunk.size);
  if (transfer.offset + chunk.size == step.size) return finish_step(transfer);
  transfer.started = true;
  transfer.offset += chunk.size;
  if (!transfer.internal()) count(step.opcode, 0, chunk.size);  // As it goes, or a long copy would seem one burst.
}

void Submitter::submit_bounced(Transfer* transfer, const Step& step) {
  const Buffer bounce = memory_.allocate(step.prefix_size() + step.size);
  const device::Prefix header = flow_.with_returns(step.prefix);
  std::memcpy(bounce.data(), &header, step.prefix_size());
  gather(step, 0, bounce.bytes().subspan(step.prefix_size()));
  queue.submit_bounced(transfer, bounce, step.flags.fenced);
  flow_.on_header_sent();
  allowance_ -= static_cast<std::int64_t>(step.size) + weight_of_a_step;
}

/// Adopted memory gets its key on first use. If the device has none left, a copy in the pool is sent instead.
bool Submitter::has_keys(const Step& send) const noexcept {
  try {
    for (const Step& piece : memory_of(send)) block_of(piece)->key(memory_.device);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

Submitter::Progress Submitter::submit_large(Transfer& transfer, const Step& step) {
  const std::span<const Step> pieces = memory_of(step);
  const bool read_directly = shares_pool_ && !withdraws_ && block_of(step) != nullptr &&
                             block_of(step)->extent->shared() &&
                             (step.size > most_streamed_from_shared_pool || transfer.steps.size() > 1);
  if (read_directly || !flow_.suits_stream(step.size) || block_of(pieces[0]) == nullptr || transfer.offset > 0 ||
      pieces.size() >= queue.depth() || !has_keys(step)) {
    return submit_rendezvous(transfer, step);
  }
  if (!flow_.fits_stream_window(step.size)) {
    if (window_overdue_) return submit_rendezvous(transfer, step);
    if (!window_timer_.pending())
      context_.set_timer(window_timer_, Clock::now() + window_patience + 2 * supervisor_.traffic().round_trip);
    return Progress::needs_credit;
  }
  if (pieces.size() >= queue.room()) return Progress::needs_room;
  window_overdue_ = false;
  window_timer_.cancel();
  submit_streamed(transfer, step);
  return Progress::done;
}

void Submitter::on_window_overdue() noexcept {
  window_overdue_ = true;
  context_.schedule(retry_);
}

/// The announcement and all the bytes go to the device in one go, so no cancellation leaves half a message.
void Submitter::submit_streamed(Transfer& transfer, const Step& step) {
  std::array<std::byte, managed::streamed_body_size> body{};
  Writer(body.data()).put<body.size()>(step.size);
  const bool notice = managed::Header::is_notice(step.prefix);
  std::array<Step, 2> steps{
      protocol_step(FlowControl::bare_header(managed::Type::streamed, notice), body, step.flags.fenced)};
  std::uint64_t address = device::stream_start + flow_.on_streamed(step.size);
  std::span<Step> next = steps;
  for (const Step& piece : memory_of(step)) {
    Step& write = steps[1] = piece;
    write.opcode = Opcode::write;
    write.flags = {.unconfirmed = true};
    add_key(write, Opcode::write, *block_of(piece), memory_.device.number);
    write.remote_key = device::stream_key;
    write.remote_address = std::exchange(address, address + piece.size);
    const CopyGuard guard(block_of(piece));
    if (!guard.live()) {
      supervisor_.fail({Errc::local_access, "an adoption ended while its memory was being sent"});
      guard.check();
    }
    submit(&transfer, next, next[0].opcode);
    next = next.last(1);
  }
  allowance_ -= static_cast<std::int64_t>(step.size) + weight_of_a_step;
  context_.spend_on_copy(step.size);
  finish_step(transfer);
}

Submitter::Progress Submitter::submit_rendezvous(Transfer& transfer, const Step& step) {
  if (!flow_.may_announce()) return Progress::needs_credit;
  if (queue.room() < 2 || !rendezvous.may_bind()) return Progress::needs_room;
  // A peer cannot be told to read a message elsewhere, so one that may be withdrawn is announced as a copy.
  const bool copied = block_of(step) == nullptr || withdraws_ || transfer.offset > 0 ||
                      (!queue.path().offloaded && !has_keys(step));
  if (copied && transfer.offset < step.size) {
    if (transfer.offset == 0) transfer.gathered = memory_.allocate(step.size);
    const std::uint64_t size = std::min<std::uint64_t>(step.size - transfer.offset, copy_allowance);
    gather(step, transfer.offset, transfer.gathered.bytes().subspan(transfer.offset, size));
    transfer.offset += size;
    allowance_ -= static_cast<std::int64_t>(size);
    return Progress::done;  // The caller comes back with it.
  }
  std::array<std::byte, managed::Rendezvous::encoded_size> body{};
  rendezvous.open(transfer, step).encode(body.data());
  flow_.on_announced();
  const bool notice = managed::Header::is_notice(step.prefix);
  transfer.offset = 0;
  finish_step(transfer);
  submit_protocol(FlowControl::bare_header(managed::Type::rendezvous, notice), body, step.flags.fenced);
  return Progress::done;
}

/// The flow control has counted the message already, so a failure is the connection's.
void Submitter::submit_protocol(device::Prefix header, std::span<std::byte> body, bool fenced) {
  Step step = protocol_step(header, body, fenced);
  context_.holds_back = true;
  try {
    if (submit(nullptr, std::span(&step, 1), Opcode::send) == 0) submit_bounced(nullptr, step);
  } catch (...) {
    supervisor_.fail(current_error());
  }
}

}  // namespace yonder::detail
