#include "connection/transfer.hpp"

#include "base/errors.hpp"
#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder::detail {
namespace {

using rdma::Opcode;

/// Larger messages are copied to pool memory, which a device can read.
constexpr std::size_t most_copied_to_heap = 8 << 10;
// A state that has grown past these gives the memory back instead of keeping it for reuse.
constexpr std::size_t most_kept_steps = 4096;
constexpr std::size_t most_kept_bytes = 1 << 20;

}  // namespace

Transfer& Transfer::make(ConnectionState& connection) {
  ContextState& context = connection.context;
  auto* transfer = static_cast<Transfer*>(context.transfers.take());
  if (transfer == nullptr) [[unlikely]]
    transfer = new Transfer(context);
  connection.retain();
  transfer->connection_ = &connection;
  transfer->value = &transfer->word;
  return *transfer;
}

Transfer::Transfer(ContextState& context) : OperationState(&context), copied(64) { steps.reserve(4); }

void Transfer::make_spares(ConnectionState& connection) {
  std::array<std::optional<Operation<>>, 8> spares;
  for (auto& spare : spares) spare = Internals::operation<void>(&make(connection));
}

void Transfer::shrink() noexcept {
  grant = {};
  window = nullptr;
  if (steps.capacity() > most_kept_steps) steps = std::vector<Step>();
  if (copied.size() > most_kept_bytes) copied = std::vector<std::byte>();
}

void Transfer::dispose() noexcept {
  for (const Step& step : steps) {
    if (step.block != nullptr) context_->leases.release(*step.block);
  }
  steps.clear();
  if (window != nullptr || steps.capacity() > most_kept_steps || copied.size() > most_kept_bytes) [[unlikely]] {
    shrink();
  }
  copied_size = next = posted_bytes = 0;
  started = internal = sends = writes = false;
  reset();
  ConnectionState* connection = connection_;
  context_->transfers.keep(this);
  connection->release();
}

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

void Transfer::make_room() { steps.reserve(2 * steps.size() + 2); }

[[gnu::always_inline, gnu::flatten]] inline Step& Transfer::add(Opcode opcode, Block* block, std::byte* data,
                                                                std::uint64_t size) {
  if (steps.size() == steps.capacity()) [[unlikely]]
    make_room();
  if (steps.size() == steps.capacity()) __builtin_unreachable();  // Drops the growth from what is inlined.
  Step& step = steps.emplace_back(opcode, block, data, size);
  if (block != nullptr) context_->leases.retain(*block);
  return step;
}

inline Step& Transfer::add(Opcode opcode, const Buffer& buffer, bool for_writing) {
  check_buffer(buffer, *connection_->domain, for_writing);
  return add(opcode, Internals::block(buffer), buffer.data(), buffer.size());
}

void Transfer::add_copy(Opcode opcode, const Buffer& local, const Remote& remote,
                        TransferOptions options) noexcept {
  checked([&] {
    if (local.size() > remote.size()) [[unlikely]] {
      throw make_error(Errc::invalid_argument,
                       "the buffer has {} bytes but the remote range only {}; slice the buffer", local.size(),
                       remote.size());
    }
    if (local.empty()) return;
    Step& step = add(opcode, local, opcode == Opcode::read);
    step.address = remote.address();
    step.key = Internals::key(remote, connection_->peer_device);
    step.fenced = options.fenced;
    step.unconfirmed = options.unconfirmed && opcode == Opcode::write;
    writes = writes || opcode == Opcode::write;
  });
}

void Transfer::add_atomic(Opcode opcode, const Buffer* before, const Remote& remote, std::uint64_t operand,
                          std::uint64_t compare, TransferOptions options) noexcept {
  checked([&] {
    if (remote.size() < 8 || remote.address() % 8 != 0 || (before != nullptr && before->size() != 8)) [[unlikely]] {
      throw make_error(
          Errc::invalid_argument,
          "an atomic needs a remote word of 8 bytes that is aligned to 8, and 8 bytes for its result; this "
          "word has {} at {:#x}",
          remote.size(), remote.address());
    }
    if (!connection_->capabilities.atomics) [[unlikely]] {
      throw Error(Errc::unsupported, "this connection's device has no atomics; see Connection::capabilities");
    }
    Step& step = before == nullptr ? add(opcode, nullptr, nullptr, 8) : add(opcode, *before, true);
    step.address = remote.address();
    step.key = Internals::key(remote, connection_->peer_device);
    step.operand = operand;
    step.compare = compare;
    step.fenced = options.fenced;
    writes = true;
  });
}

inline void Transfer::check_message(std::uint64_t size) {
  sends = true;
  if (size <= connection_->max_message_size) [[likely]]
    return;
  throw make_error(Errc::message_too_large,
                   "a message of {} bytes exceeds the peer's limit of {}; raise its max_message_size", size,
                   connection_->max_message_size);
}

void Transfer::add_send(const Buffer& message) noexcept {
  checked([&] {
    check_message(message.size());
    message.empty() ? add(Opcode::send, nullptr, nullptr, 0) : add(Opcode::send, message, false);
  });
}

void Transfer::add_send(std::span<const Buffer> pieces) noexcept {
  if (pieces.size() == 1) return add_send(pieces.front());
  checked([&] {
    const std::size_t head = steps.size();
    add(Opcode::send, nullptr, nullptr, 0);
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
    if (message.size() > most_copied_to_heap) {
      const Buffer copy = connection_->allocate(message.size());
      std::memcpy(copy.data(), message.data(), message.size());
      add(Opcode::send, copy, false);
    } else {
      if (copied.size() < copied_size + message.size()) copied.resize(std::bit_ceil(copied_size + message.size()));
      copy_bytes(copied.data() + copied_size, message.data(), message.size());
      add(Opcode::send, nullptr, nullptr, message.size()).address = copied_size;
      copied_size += message.size();
    }
    steps.back().notice = notice;
    steps.back().fenced = options.fenced;
  });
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
  Step& step = add(Opcode::read, block, data, size);
  step.address = address;
  step.key = key;
}

void Transfer::begin() noexcept {
  if (connection_->takes(*this)) [[likely]]
    return connection_->outbox.start(*this);
  refuse();
}

void Transfer::refuse() noexcept {
  set_error(connection_->refusal());
  conclude();
}

void Transfer::conclude_rarely() noexcept {
  if (error != nullptr) {
    if (!internal) ++connection_->statistics.errors;
    replace_error(error->with(started ? Outcome::unknown : Outcome::not_started));
  }
  finish();
  if (observer_ != nullptr) connection_->defer(*this);
}

void Transfer::observe(Operation<> handle, Observer observer, std::uint64_t argument) noexcept {
  Internals::disown(handle);
  observer_ = observer;
  observer_argument_ = argument;
}

void Transfer::notify() noexcept {
  const Observer observer = std::exchange(observer_, nullptr);
  if (!connection_->ended()) observer(*this, observer_argument_);
  dispose();
}

void Transfer::interrupt(Interruption why) noexcept {
  if (why == Interruption::abandoned && started) {
    const bool adopted = std::any_of(steps.begin(), steps.end(), [](const Step& step) {
      return step.opcode != Opcode::bind && step.block != nullptr && step.block->adopted();
    });
    if (!adopted) return;
    if (outstanding > 0) {
      return connection_->stop_now({Errc::cancelled, "an operation on adopted memory was abandoned while posted"});
    }
  }
  if (why == Interruption::deadline && outstanding > 0) return connection_->fail_for(*this, error_for(why));
  if (!all_posted()) connection_->outbox.cancel(*this, error_for(why));
}

std::string Transfer::describe() const {
  constexpr std::array<std::string_view, 6> names{"send to",   "write to",  "read from",
                                                  "atomic on", "atomic on", "grant to"};
  return fmt::format("{} {}",
                     steps.empty() ? "batch for" : names.at(static_cast<std::size_t>(steps.front().opcode)),
                     connection_->name);
}

}  // namespace yonder::detail
