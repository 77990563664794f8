#include "connection/send/transfer.hpp"

#include "base/errors.hpp"
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {
namespace {

using rdma::Opcode;

/// Longer messages are copied to pool memory, which a device can read.
constexpr std::size_t most_copied_to_heap = 8 << 10;

}  // namespace

Transfer::Transfer(ContextState& context) : OperationState(&context), steps(context.leases) { value = &word; }

Transfer& Transfer::make(ConnectionState& connection) {
  Recycler& transfers = connection.context.transfers;
  transfers.stock<Transfer>(connection.context);
  auto& transfer = connection.attach(transfers.take<Transfer>());
  transfer.start = start_in_full;
  return transfer;
}

void Transfer::make_spares(ConnectionState& connection) {
  std::array<std::optional<Operation<>>, 8> spares;
  for (auto& spare : spares) spare = Internals::operation<void>(&make(connection));
}

template <class Build>
[[gnu::always_inline]] inline void Transfer::checked(Build build) noexcept {
  try {
    build();
  } catch (...) {
    if (error != nullptr) return;
    ++connection->statistics.errors;
    Error why = current_error();
    if (listed > 0) why = why.prefixed(make_error(code_of(why), "at index {}", listed - 1).what());
    set_error(why.prefixed(connection->name));
  }
}

inline Step& Transfer::add(Opcode opcode, Step::Flags flags, const Buffer& buffer, bool for_writing) {
  Block& block = *Internals::block(buffer);
  check_block(block, *connection->memory.domain, for_writing);
  return steps.add(opcode, flags, block, buffer.bytes(), connection->device_number);
}

void Transfer::add_copy(Opcode opcode, const Buffer& local, const Remote& remote,
                        TransferOptions options) noexcept {
  checked([&] {
    if (local.size() > remote.size()) {
      throw make_error(Errc::invalid_argument,
                       "the buffer has {} bytes but the remote range only {}; slice the buffer", local.size(),
                       remote.size());
    }
    if (!local.empty())
      connection->aim(add(opcode, flags_of(opcode, options), local, opcode == Opcode::read), remote);
  });
}

void Transfer::add_ranges(Opcode opcode, std::span<const Range> ranges, TransferOptions options) noexcept {
  checked([&] { steps.reserve(ranges.size() + 1); });
  for (const Range& range : ranges) {
    ++listed;
    connection->add_copy(*this, opcode, range.local, range.remote, options);
    // Only the first needs the fence, and on later reads it would make each wait for the one before.
    options.fenced = options.fenced && range.local.empty();
  }
  listed = 0;
}

void Transfer::add_pages(Opcode opcode, const Buffer& local, const Remote& remote, const Pages& pages,
                         TransferOptions options) noexcept {
  checked([&] {
    const auto& [size, local_offsets, remote_offsets] = pages;
    if (local_offsets.size() != remote_offsets.size()) {
      throw make_error(Errc::invalid_argument, "there are {} local offsets but {} remote ones",
                       local_offsets.size(), remote_offsets.size());
    }
    if (size == 0 && !local_offsets.empty()) throw Error(Errc::invalid_argument, "the size of a page is 0");
    check_buffer(local, *connection->memory.domain, opcode == Opcode::read);
    steps.reserve(local_offsets.size() + 1);
    Step* last = nullptr;
    for (std::size_t i = 0; i < local_offsets.size(); ++i) {
      const std::uint64_t here = local_offsets[i];
      const std::uint64_t there = remote_offsets[i];
      if (!within(here, size, local.size()) || !within(there, size, remote.size())) {
        throw make_error(Errc::invalid_argument,
                         "at index {}: a page of {} bytes at local offset {} and remote offset {} leaves the "
                         "buffer of {} bytes or the remote range of {}",
                         i, size, here, there, local.size(), remote.size());
      }
      // Pages that follow each other on both sides are one request.
      if (last != nullptr && last->data + last->size == local.data() + here &&
          last->remote_address + last->size == remote.address() + there) {
        last->size += size;
        continue;
      }
      last = &steps.add(opcode, flags_of(opcode, options), *Internals::block(local),
                        local.bytes().subspan(here, size), connection->device_number);
      connection->aim(*last, remote);
      last->remote_address += there;
      options.fenced = false;
    }
  });
}

void Transfer::add_atomic(Opcode opcode, const Buffer* before, const Remote& remote, std::uint64_t operand,
                          std::uint64_t compare, TransferOptions options) noexcept {
  checked([&] {
    if (!is_word(remote) || (before != nullptr && before->size() != 8)) {
      throw make_error(
          Errc::invalid_argument,
          "an atomic needs a remote word of 8 bytes that is aligned to 8, and 8 bytes for its result; this "
          "word has {} at {:#x}",
          remote.size(), remote.address());
    }
    if (!connection->capabilities.atomics)
      throw Error(Errc::unsupported, "this connection's device has no atomics; see Connection::capabilities");
    const Step::Flags flags = flags_of(opcode, options);
    Step& step = before == nullptr ? steps.add(opcode, flags, word_bytes(), 8) : add(opcode, flags, *before, true);
    connection->aim(step, remote);
    step.operand = operand;
    step.compare = compare;
  });
}

inline void Transfer::check_message(std::uint64_t size) const {
  if (size <= connection->max_message_size) [[likely]]
    return;
  throw make_error(Errc::message_too_large,
                   "a message of {} bytes exceeds the peer's limit of {}; raise its max_message_size", size,
                   connection->max_message_size);
}

void Transfer::add_send(const Buffer& message) noexcept {
  if (message.empty()) return add_send(Bytes());
  checked([&] {
    check_message(message.size());
    add(Opcode::send, connection->send_flags, message, false);
  });
}

void Transfer::add_send(std::span<const Buffer> pieces) noexcept {
  if (std::ranges::all_of(pieces, &Buffer::empty)) return add_send(Bytes());
  if (pieces.size() == 1) return add_send(pieces.front());
  checked([&] {
    const std::size_t head = steps.size();
    steps.add(Opcode::send, connection->send_flags, nullptr, 0);
    for (const Buffer& piece : pieces) {
      ++listed;
      if (piece.empty()) continue;
      add(Opcode::send, {}, piece, false);
      steps[head].size += piece.size();
      ++steps[head].pieces;
    }
    listed = 0;
    check_message(steps[head].size);
  });
}

void Transfer::add_send(Bytes message, bool notice, TransferOptions options) noexcept {
  checked([&] {
    check_message(message.size());
    Step::Flags flags = connection->send_flags;
    flags.fenced = options.fenced;
    Buffer copy;
    if (message.size() > most_copied_to_heap) [[unlikely]] {
      copy = connection->memory.allocate(message.size());
      std::memcpy(copy.data(), message.data(), message.size());
    }
    Step& step = copy.empty() ? steps.add_copy(flags, message) : add(Opcode::send, flags, copy, false);
    step.prefix = FlowControl::bare_header(managed::Type::message, notice);
  });
}

void Transfer::add_grant(const Buffer& buffer, Access access) noexcept {
  value = &grant;
  checked([&] {
    auto state = std::make_shared<GrantState>(connection->memory.domain, buffer, access);
    if (buffer.empty()) return;
    window = &state->window_for(connection->memory.device, connection->spare_windows);
    Internals::state(grant) = std::move(state);
    add(Opcode::bind, {}, buffer, false);
  });
}

void Transfer::add_invalidate(rdma::MemoryWindow& bound) noexcept {
  window = &bound;
  steps.put(Opcode::invalidate, {}, nullptr, 0);
}

template <Opcode Which>
void Transfer::choose_start() noexcept {
  if (error != nullptr || steps.size() != 1 || !connection->outbox.takes_whole(Which, steps[0].size)) return;
  start = on_adopted_memory(steps[0]) ? start_single<Which, true> : start_single<Which, false>;
}

template <Opcode Which, bool Adopted>
bool Transfer::start_single(Pending* pending) noexcept {
  auto& transfer = static_cast<Transfer&>(*pending);
  ConnectionState& connection = *transfer.connection;
  if (connection.statistics.operations.due()) [[unlikely]]
    return transfer.start_timed();
  switch (connection.outbox.start_single<Which, Adopted>(transfer)) {
    case Submitter::Single::done:
      transfer.succeed_at_once(release_single);
      return transfer.context_->spend(transfer.steps[0].size);
    case Submitter::Single::posted: transfer.keep_running(release_single); return false;
    default: return start_in_full(pending);
  }
}

#define YONDER_SINGLE_STARTS(opcode)                                      \
  template void Transfer::choose_start<opcode>() noexcept;                \
  template bool Transfer::start_single<opcode, false>(Pending*) noexcept; \
  template bool Transfer::start_single<opcode, true>(Pending*) noexcept
YONDER_SINGLE_STARTS(Opcode::send);
YONDER_SINGLE_STARTS(Opcode::write);
YONDER_SINGLE_STARTS(Opcode::read);
#undef YONDER_SINGLE_STARTS
template bool Transfer::start_single<Opcode::fetch_add, false>(Pending*) noexcept;
template bool Transfer::start_single<Opcode::compare_swap, false>(Pending*) noexcept;

bool Transfer::start_timed() noexcept {
  sample_ = connection->statistics.begin_sample();
  connection->statistics.operations.pass_over_one();
  const bool may_go_on = start(this);
  if (ended()) end_sample();
  return may_go_on;
}

void Transfer::begin() noexcept {
  // `start_single` has counted it down already.
  if (start == start_in_full && !internal() && connection->statistics.operations.due()) [[unlikely]]
    sample_ = connection->statistics.begin_sample();
  if (connection->outbox.takes(*this)) [[likely]]
    return connection->outbox.start(*this);
  set_error(connection->refusal());
  conclude();
}

bool Transfer::start_internal(const InternalRead& read, ReadObserver& observer, std::uint64_t cookie) noexcept {
  observer_ = &observer;
  cookie_ = cookie;
  // Neither allocates, since the list is empty.
  Step& step = read.block == nullptr
                   ? steps.add(Opcode::read, {}, word_bytes(), 8)
                   : steps.add(Opcode::read, {}, *read.block, {read.data, read.size}, connection->device_number);
  step.remote_address = read.remote_address;
  step.remote_key = read.remote_key;
  launched_ = false;
  launched_ = !launch();
  return !launched_;
}

void Transfer::tell_observer() noexcept {
  if (!connection->ended()) observer_->on_read(cookie_, error, word);
  dispose();
}

void Transfer::give_up() noexcept { give_up(current_error().prefixed(connection->name)); }

void Transfer::end_sample() noexcept {
  if (sample_.weight != 0 && error == nullptr && window == nullptr) connection->statistics.end_sample(sample_);
  sample_.weight = 0;
}

void Transfer::conclude_rarely() noexcept {
  end_sample();
  if (error != nullptr) {
    if (!internal()) ++connection->statistics.errors;
    replace_error(error->with(started ? Outcome::unknown : Outcome::not_started));
  }
  finish();
  if (internal() && launched_) connection->on_internal_read(*this);
}

void Transfer::interrupt(Interruption why) noexcept {
  if (connection->outbox.withdraws()) return connection->outbox.withdraw(*this, error_for(why));
  if (why == Interruption::abandoned && started) {
    const auto exposes = [](const Step& step) { return step.opcode != Opcode::bind && on_adopted_memory(step); };
    if (std::none_of(steps.begin(), steps.end(), exposes)) return;
    if (outstanding > 0)
      return connection->stop_now({Errc::cancelled, "an operation on adopted memory was abandoned while posted"});
  }
  if (why == Interruption::deadline && outstanding > 0) return connection->outbox.stop_for(*this, error_for(why));
  if (!all_posted()) connection->outbox.cancel(*this, error_for(why));
}

void Transfer::tell_timed() noexcept { connection->tell_timed(*this); }

std::string Transfer::describe() const {
  constexpr std::array<std::string_view, 7> names{"send to",   "write to", "read from", "atomic on",
                                                  "atomic on", "grant to", "revoke on"};
  return fmt::format("{} {}", steps.size() == 0 ? "batch for" : names.at(static_cast<std::size_t>(steps[0].opcode)),
                     connection->name);
}

[[gnu::always_inline]] inline void Transfer::recycle() noexcept {
  next = 0;
  started = false;
  make_fresh();
  context_->transfers.put(this);
  connection->release();
}

void Transfer::release_single(Pending* pending) noexcept {
  auto& transfer = static_cast<Transfer&>(*pending);
  if (!transfer.context_->transfers.wanted() || !transfer.steps.try_clear()) return release_in_full(pending);
  transfer.recycle();
}

void Transfer::dispose() noexcept {
  if (value != &word) {
    grant = {};
    value = &word;
  }
  window = nullptr;
  if (!gathered.empty()) gathered = {};
  offset = listed = 0;
  observer_ = nullptr;
  reset();
  steps.clear();
  if (context_->transfers.wanted() && !steps.oversized()) return recycle();
  ConnectionState& owner = *connection;
  context_->transfers.destroy(this);
  owner.release();
}

}  // namespace yonder::detail
