// How a receive takes its message straight from the wire, with no slot and no completion.
#include "connection/connection_state.hpp"

namespace yonder::detail {
namespace {

using Found = rdma::Shortcut::Taken::Found;
using Head = rdma::Shortcut::Head;

constexpr Head first_byte(unsigned value) noexcept {
  return std::bit_cast<Head>(std::array<std::uint8_t, managed::Header::size>{static_cast<std::uint8_t>(value)});
}

static_assert(managed::Type::message == managed::Type{});
constexpr Head notice_bit = first_byte(managed::Header::notice_flag);
constexpr Head type_bits = first_byte(0xff) & ~notice_bit;

/// About two microseconds on shm.
constexpr unsigned patient_tries = 2048;

}  // namespace

void Inbox::use(rdma::Shortcut* shortcut) noexcept {
  if (!managed_ || shortcut == nullptr) return;
  if (shared_) return shortcut->expect_receives();
  if (!halted_) shortcut_ = shortcut;
}

/// An answer, or the next of a stream, comes sooner than a turn of the loop would show it. So this looks for a
/// while, if nothing else wants to run and that has paid lately.
[[gnu::always_inline]] inline rdma::Shortcut::Taken Inbox::take(std::span<std::byte> room) noexcept {
  const bool patient = (misses_ < 4 || misses_ % 32 == 0) && !connection_.context.has_ready_work();
  const auto taken = shortcut_->take(type_bits, room.data(),
                                     std::min<std::size_t>(room.size(), connection_.settings.max_message_size),
                                     patient ? patient_tries : 1);
  if (taken.found == Found::nothing_yet) {
    ++misses_;
  } else if (patient) {
    misses_ = 0;
  }
  return taken;
}

[[gnu::always_inline]] inline bool Inbox::accept(const rdma::Shortcut::Taken& taken) noexcept {
  if (taken.found != Found::send || ((taken.head & ~notice_bit) != 0 && !take_returns(taken.head))) return false;
  ++taken_directly_;
  count(taken.size);
  return true;
}

bool Inbox::take_returns(Head head) noexcept {
  const auto header = managed::Header::decode(std::as_bytes(std::span(&head, 1)));
  if (header && connection_.outbox.take_returns(*header)) return true;
  on_violation();
  return false;
}

[[gnu::always_inline]] inline bool Inbox::take_in_place(Receive& receive) noexcept {
  const auto taken = take(receive.room);
  receive.size = taken.size;
  return accept(taken);
}

[[gnu::always_inline]] inline bool Inbox::take_owned(Receive& receive) noexcept {
  const auto taken = take({Internals::fill(receive.message, 0, false), Internals::message_room});
  receive.size = taken.size;
  if (taken.found == Found::no_room) return take_into_pool(receive, taken.size);
  Internals::fill(receive.message, taken.size, (taken.head & notice_bit) != 0);
  return accept(taken);
}

[[gnu::always_inline]] inline bool Inbox::end_start(Receive& receive, bool taken) noexcept {
  if (!taken) return OperationState::start_in_full(&receive);
  receive.pass(Receive::release_passed);
  return receive.context()->spend(receive.size);
}

bool Inbox::start_in_place(Pending* pending) noexcept {
  auto& receive = *static_cast<Receive*>(pending);
  Inbox& inbox = receive.connection().inbox;
  return end_start(receive, inbox.can_take_shortcut() && inbox.take_in_place(receive));
}

bool Inbox::start_owned(Pending* pending) noexcept {
  auto& receive = *static_cast<Receive*>(pending);
  Inbox& inbox = receive.connection().inbox;
  return end_start(receive, inbox.can_take_shortcut() && inbox.take_owned(receive));
}

bool Inbox::take_directly(Receive& receive) noexcept {
  if (!receive.in_place) return take_owned(receive);
  if (receive.block == nullptr || !receive.block->adopted()) return take_in_place(receive);
  auto pinned = receive.block->extent->try_pin();
  if (!pinned) return false;
  const auto taken = take(receive.room);
  pinned.unlock();  // Accepting may send, perhaps from the same memory.
  receive.size = taken.size;
  return accept(taken);
}

bool Inbox::take_into_pool(Receive& receive, std::size_t size) noexcept {
  if (size > connection_.settings.max_message_size) return false;
  try {
    Buffer bytes = connection_.allocate(size);
    const auto taken = take(bytes.bytes());
    if (!accept(taken)) return false;
    // The peer could change the size between the two looks.
    Internals::fill(receive.message, taken.size == size ? std::move(bytes) : bytes.slice(0, taken.size),
                    (taken.head & notice_bit) != 0);
    return true;
  } catch (const std::exception&) {
    return false;  // The receive meets the shortage again when it waits its turn, and reports it.
  }
}

}  // namespace yonder::detail
