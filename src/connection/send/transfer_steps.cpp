// The calls that make a transfer, and the checks of their arguments.
#include "base/errors.hpp"
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder {
namespace detail {
namespace {

using rdma::Opcode;

/// Larger messages are copied to pool memory, which a device can read.
constexpr std::size_t most_copied_to_heap = 8 << 10;

[[noreturn, gnu::cold, gnu::noinline]] void refuse_copy(std::size_t local, std::uint64_t remote) {
  throw make_error(Errc::invalid_argument, "the buffer has {} bytes but the remote range only {}; slice the buffer",
                   local, remote);
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse_atomic(const Remote& word, bool supported) {
  if (!supported)
    throw Error(Errc::unsupported, "this connection's device has no atomics; see Connection::capabilities");
  throw make_error(
      Errc::invalid_argument,
      "an atomic needs a remote word of 8 bytes that is aligned to 8, and 8 bytes for its result; this "
      "word has {} at {:#x}",
      word.size(), word.address());
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse_message(std::uint64_t size, std::uint64_t limit) {
  throw make_error(Errc::message_too_large,
                   "a message of {} bytes exceeds the peer's limit of {}; raise its max_message_size", size, limit);
}

}  // namespace

template <class Build>
[[gnu::always_inline]] inline void Transfer::checked(Build build) noexcept {
  try {
    build();
  } catch (...) {
    note_invalid_step();
  }
}

void Transfer::note_invalid_step() noexcept {
  if (error == nullptr) ++connection_->statistics.errors;
  set_error(current_error().prefixed(connection_->name));
}

[[gnu::always_inline]] inline void Transfer::hold(Block& block) {
  if (&block == held_) return;
  if (held_ != nullptr) [[unlikely]]
    set_held_aside();
  held_ = &block;
  context_->leases.retain(block);
}

void Transfer::set_held_aside() { held_earlier_.push_back(held_); }

[[gnu::always_inline]] inline Step& Transfer::add(Opcode opcode, const Buffer& buffer, bool for_writing) {
  Block& block = *Internals::block(buffer);
  if (for_writing || &block != held_) check_block(block, *connection_->domain, for_writing);
  hold(block);
  return steps.add(opcode, &block, buffer.data(), buffer.size());
}

[[gnu::always_inline]] inline void Transfer::aim(Step& step, const Remote& remote,
                                                 TransferOptions options) const noexcept {
  step.address = remote.address();
  step.key = Internals::key(remote, connection_->peer_device);
  step.options = options;
}

[[gnu::noinline]] void Transfer::add_copy(Opcode opcode, const Buffer& local, const Remote& remote,
                                          TransferOptions options) noexcept {
  checked([&]() __attribute__((always_inline)) {
    if (local.size() > remote.size()) refuse_copy(local.size(), remote.size());
    if (local.empty()) return;
    aim(add(opcode, local, opcode == Opcode::read), remote, options);
    if (opcode == Opcode::write) writes = true;
  });
}

[[gnu::always_inline]] inline void Transfer::add_atomic(Opcode opcode, const Buffer* before, const Remote& remote,
                                                        std::uint64_t operand, std::uint64_t compare,
                                                        TransferOptions options) noexcept {
  checked([&]() __attribute__((always_inline)) {
    if (remote.size() < 8 || remote.address() % 8 != 0 || (before != nullptr && before->size() != 8))
      refuse_atomic(remote, true);
    if (!connection_->capabilities.atomics) refuse_atomic(remote, false);
    Step& step = before == nullptr ? steps.add(opcode, nullptr, word_bytes(), 8) : add(opcode, *before, true);
    aim(step, remote, options);
    step.operand = operand;
    step.compare = compare;
    writes = true;
  });
}

[[gnu::always_inline]] inline void Transfer::check_message(std::uint64_t size) {
  sends = true;
  if (size > connection_->max_message_size) refuse_message(size, connection_->max_message_size);
}

[[gnu::noinline]] void Transfer::add_send(const Buffer& message) noexcept {
  checked([&]() __attribute__((always_inline)) {
    check_message(message.size());
    if (message.empty()) [[unlikely]] {
      steps.add(Opcode::send, nullptr, nullptr, 0).address = 0;
    } else {
      add(Opcode::send, message, false);
    }
  });
}

void Transfer::add_send(std::span<const Buffer> pieces) noexcept {
  if (pieces.size() == 1) return add_send(pieces.front());
  checked([&] {
    const std::size_t head = steps.size();
    steps.add(Opcode::send, nullptr, nullptr, 0).address = 0;
    for (const Buffer& piece : pieces) {
      if (piece.empty()) continue;
      add(Opcode::send, piece, false);
      steps[head].size += piece.size();
      ++steps[head].pieces;
    }
    check_message(steps[head].size);
  });
}

void Transfer::add_send(std::span<const std::byte> message, bool notice, TransferOptions options) noexcept {
  checked([&] {
    check_message(message.size());
    if (message.size() > most_copied_to_heap) [[unlikely]] {
      add_pool_copy(message);
    } else {
      if (copied.size() < copied_size_ + message.size()) [[unlikely]]
        copied.resize(std::bit_ceil(copied_size_ + message.size()));
      copy_bytes(copied.data() + copied_size_, message.data(), message.size());
      steps.add(Opcode::send, nullptr, nullptr, message.size()).address = copied_size_;
      copied_size_ += message.size();
    }
    steps.back().notice = notice;
    steps.back().options = options;
  });
}

void Transfer::add_pool_copy(std::span<const std::byte> message) {
  const Buffer copy = connection_->allocate(message.size());
  std::memcpy(copy.data(), message.data(), message.size());
  add(Opcode::send, copy, false);
}

void Transfer::add_ranges(Opcode opcode, std::span<const Range> ranges, TransferOptions options) noexcept {
  for (const Range& range : ranges) {
    add_copy(opcode, range.local, range.remote, options);
    // Only the first needs the fence, and on later reads it would make each wait for the one before.
    options.fenced = options.fenced && range.local.empty();
  }
}

template <Opcode Which>
[[gnu::always_inline]] inline void Transfer::hasten() noexcept {
  if (error == nullptr && steps.size() == 1 && !steps[0].on_adopted_memory()) start = Outbox::start_small<Which>;
}

/// A leased block is pool memory of this domain.
template <Opcode Which>
[[gnu::always_inline]] inline Transfer* Transfer::make_small(ConnectionState& connection,
                                                             const Buffer& buffer) noexcept {
  ContextState& context = connection.context;
  Block* block = Internals::block(buffer);
  if (buffer.empty() || context.transfers.empty() || !context.leases.retain_if_leased(*block)) return nullptr;
  Transfer& transfer = reuse(connection);
  transfer.start = Outbox::start_small<Which>;
  transfer.held_ = block;
  transfer.steps.put(Which, block, buffer.data(), buffer.size());
  if constexpr (Which == Opcode::send) transfer.sends = true;
  if constexpr (Which == Opcode::write) transfer.writes = true;
  return &transfer;
}

[[gnu::always_inline]] inline Step* Transfer::add_small(Opcode opcode, const Buffer& buffer) noexcept {
  if (buffer.empty() || Internals::block(buffer) != held_ || steps.full() ||
      (opcode == Opcode::read && held_->adopted())) {
    return nullptr;
  }
  if (opcode == Opcode::send) sends = true;
  if (opcode == Opcode::write) writes = true;
  return &steps.put(opcode, held_, buffer.data(), buffer.size());
}

void Transfer::add_grant(const Buffer& buffer, Access access) noexcept {
  value = &grant;
  checked([&] {
    auto state = std::make_shared<GrantState>(connection_->domain, buffer, access);
    if (buffer.empty()) return;
    window = &state->window_for(connection_->device);
    Internals::state(grant) = std::move(state);
    add(Opcode::bind, buffer, false);
  });
}

void Transfer::add_internal_read(Block* block, std::byte* data, std::uint64_t size, std::uint64_t address,
                                 std::uint32_t key) {
  internal = true;
  if (block != nullptr) hold(*block);
  Step& step = steps.add(Opcode::read, block, block == nullptr ? word_bytes() : data, size);
  step.address = address;
  step.key = key;
}

}  // namespace detail

namespace {

using detail::Internals;
using detail::Transfer;
using rdma::Opcode;

template <class T = void>
Operation<T> handle_of(Transfer& transfer) noexcept {
  return Internals::operation<T>(&transfer);
}

Transfer& steps_of(const Batch& batch) { return *static_cast<Transfer*>(Internals::pending(batch)); }

// The calls for one buffer come in two parts. The first makes no call and so saves no register, which is a third of
// what a small operation would cost; the second does everything.

[[gnu::noinline]] Operation<> send_in_full(detail::ConnectionState& connection, const Buffer& message) {
  Transfer& transfer = Transfer::make(connection);
  transfer.add_send(message);
  transfer.hasten<Opcode::send>();
  return handle_of(transfer);
}

template <Opcode Which>
[[gnu::noinline]] Operation<> copy_in_full(detail::ConnectionState& connection, const Buffer& local,
                                           const Remote& remote, TransferOptions options) {
  Transfer& transfer = Transfer::make(connection);
  transfer.add_copy(Which, local, remote, options);
  transfer.hasten<Which>();
  return handle_of(transfer);
}

template <Opcode Which>
[[gnu::always_inline]] inline Operation<> copy(detail::ConnectionState& connection, const Buffer& local,
                                               const Remote& remote, TransferOptions options) {
  if constexpr (Which == Opcode::write) connection.outbox.expect_write(remote.key(), remote.address());
  Transfer* small = local.size() <= remote.size() ? Transfer::make_small<Which>(connection, local) : nullptr;
  if (small == nullptr) [[unlikely]]
    return copy_in_full<Which>(connection, local, remote, options);
  small->aim(small->steps[0], remote, options);
  return handle_of(*small);
}

[[gnu::always_inline]] inline void add_copy(Transfer& batch, Opcode opcode, const Buffer& local,
                                            const Remote& remote, TransferOptions options) noexcept {
  detail::Step* step = local.size() <= remote.size() ? batch.add_small(opcode, local) : nullptr;
  if (step == nullptr) [[unlikely]]
    return batch.add_copy(opcode, local, remote, options);
  batch.aim(*step, remote, options);
}

}  // namespace

Operation<> Connection::send(const Buffer& message) {
  detail::ConnectionState& connection = live();
  Transfer* small = message.size() <= connection.max_message_size
                        ? Transfer::make_small<Opcode::send>(connection, message)
                        : nullptr;
  if (small == nullptr) [[unlikely]]
    return send_in_full(connection, message);
  return handle_of(*small);
}

Operation<> Connection::send(std::span<const Buffer> pieces) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_send(pieces);
  return handle_of(transfer);
}

Operation<> Connection::send(std::span<const std::byte> message) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_send(message);
  transfer.hasten<Opcode::send>();
  return handle_of(transfer);
}

Operation<> Connection::write(const Buffer& from, const Remote& to, TransferOptions options) {
  return copy<Opcode::write>(live(), from, to, options);
}

Operation<> Connection::write(std::span<const Range> ranges, TransferOptions options) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_ranges(Opcode::write, ranges, options);
  return handle_of(transfer);
}

Operation<> Connection::write(const Buffer& from, const Remote& to, std::span<const std::byte> notice,
                              TransferOptions options) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_copy(Opcode::write, from, to, options);
  transfer.add_send(notice, true, options);
  return handle_of(transfer);
}

Operation<> Connection::write(std::span<const Range> ranges, std::span<const std::byte> notice,
                              TransferOptions options) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_ranges(Opcode::write, ranges, options);
  transfer.add_send(notice, true, options);
  return handle_of(transfer);
}

Operation<> Connection::read(const Buffer& into, const Remote& from, TransferOptions options) {
  return copy<Opcode::read>(live(), into, from, options);
}

Operation<> Connection::read(std::span<const Range> ranges, TransferOptions options) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_ranges(Opcode::read, ranges, options);
  return handle_of(transfer);
}

Operation<std::uint64_t> Connection::fetch_add(const Remote& word, std::uint64_t addend, TransferOptions options) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_atomic(Opcode::fetch_add, nullptr, word, addend, 0, options);
  transfer.hasten<Opcode::fetch_add>();
  return handle_of<std::uint64_t>(transfer);
}

Operation<std::uint64_t> Connection::compare_swap(const Remote& word, std::uint64_t expected, std::uint64_t desired,
                                                  TransferOptions options) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_atomic(Opcode::compare_swap, nullptr, word, desired, expected, options);
  transfer.hasten<Opcode::compare_swap>();
  return handle_of<std::uint64_t>(transfer);
}

Operation<Grant> Connection::grant(const Buffer& buffer, Access access) {
  Transfer& transfer = Transfer::make(live());
  transfer.add_grant(buffer, access);
  return handle_of<Grant>(transfer);
}

Batch Connection::batch() { return Internals::wrap<Batch>(handle_of(Transfer::make(live()))); }

Batch& Batch::send(const Buffer& message) {
  Transfer& batch = steps_of(*this);
  if (message.size() > batch.connection().max_message_size || batch.add_small(Opcode::send, message) == nullptr)
    batch.add_send(message);
  return *this;
}

Batch& Batch::send(std::span<const std::byte> message) {
  steps_of(*this).add_send(message);
  return *this;
}

Batch& Batch::write(const Buffer& from, const Remote& to, TransferOptions options) {
  add_copy(steps_of(*this), Opcode::write, from, to, options);
  return *this;
}

Batch& Batch::read(const Buffer& into, const Remote& from, TransferOptions options) {
  add_copy(steps_of(*this), Opcode::read, into, from, options);
  return *this;
}

Batch& Batch::fetch_add(const Buffer& before, const Remote& word, std::uint64_t addend) {
  steps_of(*this).add_atomic(Opcode::fetch_add, &before, word, addend, 0, {});
  return *this;
}

Batch& Batch::compare_swap(const Buffer& before, const Remote& word, std::uint64_t expected,
                           std::uint64_t desired) {
  steps_of(*this).add_atomic(Opcode::compare_swap, &before, word, desired, expected, {});
  return *this;
}

}  // namespace yonder
