#include "soft/queue_pair.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"

namespace yonder::soft {
namespace {

using rdma::EventType;
using rdma::Opcode;
using rdma::Piece;

std::uint64_t next_number() noexcept {
  static std::atomic<std::uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

/// Copies the pieces that have any bytes to `storage`.
Errc store_list(std::span<const Piece> pieces, std::uint32_t limit, std::byte* storage, PieceList& list) noexcept {
  if (pieces.size() > limit) return Errc::invalid_argument;
  auto* stored = reinterpret_cast<Piece*>(storage);
  std::uint64_t length = 0;
  std::uint32_t count = 0;
  for (const Piece& piece : pieces) {
    if (piece.length > 0) new (stored + count++) Piece(piece);
    length += piece.length;
  }
  list = {stored, count, static_cast<std::uint32_t>(length), false};
  return length > max_request_size ? Errc::message_too_large : Errc::ok;
}

Errc store_inlined(std::span<const Piece> pieces, std::uint32_t limit, std::byte* storage,
                   PieceList& list) noexcept {
  std::byte* bytes = storage + sizeof(Piece);
  std::uint32_t length = 0;
  for (const Piece& piece : pieces) {
    if (piece.length > limit - length) return Errc::message_too_large;
    copy_bytes(bytes + length, pointer_to(piece.address), piece.length);
    length += piece.length;
  }
  list = {new (storage) Piece{address_of(bytes), length, 0}, 1, length, true};
  return Errc::ok;
}

}  // namespace

QueuePair::QueuePair(std::shared_ptr<Reactor> reactor, const device::QueuePairSetup& setup)
    : reactor_(std::move(reactor)),
      gate_(reactor_->gate()),
      domain_(std::static_pointer_cast<ProtectionDomain>(setup.domain)),
      send_completions_(std::static_pointer_cast<CompletionQueue>(setup.sends), setup.limits.send_depth),
      receive_completions_(std::static_pointer_cast<CompletionQueue>(setup.receives), setup.limits.receive_depth),
      number_(next_number()),
      tag_(setup.tag),
      sends_(setup.limits.send_depth),
      receives_(setup.limits.receive_depth),
      memory_(domain_->keys(), number_),
      link_(std::static_pointer_cast<Link>(setup.link)),
      local_(link_->local) {
  limits = setup.limits;
  limits.inline_size = std::min(limits.inline_size, max_inline_size);
  transport = link_->transport;
  peer = link_->peer;
  send_list_stride_ =
      std::max(limits.send_list_length * sizeof(Piece), sizeof(Piece) + round_up(limits.inline_size, 8));
  send_lists_ = std::make_unique_for_overwrite<std::byte[]>(sends_.places() * send_list_stride_);
  receive_lists_ =
      std::make_unique_for_overwrite<std::byte[]>(receives_.places() * limits.receive_list_length * sizeof(Piece));
  domain_->add_user(reactor_->shared_gate());
}

QueuePair::~QueuePair() {
  const Gate::Section inside(gate_);
  if (ready()) wire_->close();
  wire_.reset();
  dialer_.reset();
  timer_.cancel();
  overrun_timer_.cancel();
  began_.unlink();
  ended_.unlink();
}

SocketAddress QueuePair::local_address() const noexcept {
  const Gate::Section inside(gate_);
  return local_;
}

void QueuePair::connect(const rdma::ConnectOptions& options) {
  const Gate::Section inside(gate_);
  if (state_ != State::idle || link_->incoming) {
    throw Error(Errc::invalid_state, "connect needs a new queue pair that was made from a resolved link");
  }
  state_ = State::connecting;
  reactor_->set_timer(timer_, connect_timeout_ = options.timeout);
  try {
    const auto& route = static_cast<Route&>(*link_);
    dialer_ = route.protocol.dial(*this, route.options, options);
  } catch (...) {
    stop(current_error());
  }
}

void QueuePair::accept(const rdma::ConnectOptions& options) {
  const Gate::Section inside(gate_);
  if (state_ != State::idle || !link_->incoming) {
    throw Error(Errc::invalid_state, "accept needs a new queue pair that was made from a request");
  }
  state_ = State::connecting;
  try {
    establish(static_cast<Request&>(*link_).accept(*this, options), {});
  } catch (...) {
    stop(current_error());
  }
}

void QueuePair::establish(std::unique_ptr<Wire> wire, std::vector<std::byte> private_data) noexcept {
  timer_.cancel();
  wire_ = std::move(wire);
  state_ = State::ready;
  reactor_->report(began_, {.type = EventType::established, .tag = tag_, .private_data = std::move(private_data)});
}

void QueuePair::on_rejected(std::vector<std::byte> private_data) noexcept {
  stop({Errc::rejected, "the listener rejected the request"});
  ended_.event.private_data = std::move(private_data);
}

void QueuePair::disconnect() noexcept {
  const Gate::Section inside(gate_);
  if (!ready()) return stop({Errc::cancelled, "disconnected before the connection was made"});
  state_ = State::parting;
  const bool parted = wire_->close();
  flush({}, Errc::flushed);
  if (parted) on_parted({});
}

void QueuePair::on_parted(std::optional<Error> error) noexcept {
  if (state_ != State::parting) return;
  state_ = State::stopped;
  if (!error) error = Error(Errc::closed, "this side disconnected", Scope::connection);
  reactor_->report(ended_, {.type = EventType::disconnected, .tag = tag_, .error = std::move(error)});
}

void QueuePair::stop(const Error& error, std::optional<std::uint64_t> culprit) noexcept {
  if (state_ >= State::parting) return;
  log::write(transport == Transport::shm ? log::Area::shm : log::Area::iwarp, log::Level::debug,
             "queue pair {} stops: {}", number_, error.what());
  const bool established = std::exchange(state_, State::stopped) == State::ready;
  if (established) {
    wire_->close();
  } else if (dialer_) {
    dialer_->close();
  } else {
    link_->reject({});
  }
  flush(culprit, code_of(error));
  reactor_->report(ended_, {.type = established ? EventType::disconnected : EventType::connect_failed,
                            .tag = tag_,
                            .error = error.scope() == Scope::device ? error : error.with(Scope::connection)});
}

void QueuePair::stop_for_local_memory(std::optional<std::uint64_t> culprit) noexcept {
  stop({Errc::local_access,
        "a request's own memory is not registered for this use, or was released while the request was posted"},
       culprit);
}

void QueuePair::flush(std::optional<std::uint64_t> culprit, Errc status) noexcept {
  timer_.cancel();
  for (; !sends_.empty(); sends_.pop()) {
    const Work& work = sends_.front();
    complete(send_completions_, {work.id, 0, sends_.head() == culprit ? status : Errc::flushed, work.opcode, 0});
  }
  while (!receives_.empty()) complete_receive(0, Errc::flushed);
}

void QueuePair::retire(std::uint64_t released, std::uint64_t proved) noexcept {
  for (; sends_.head() < released; sends_.pop()) {
    const Work& work = sends_.front();
    if (work.needs_proof && sends_.head() >= proved) return;
    if (work.signalled) complete(send_completions_, {work.id, work.local.length, Errc::ok, work.opcode, 0});
  }
}

Errc QueuePair::enqueue(const rdma::SendRequest& request) noexcept {
  if (state_ < State::ready) return Errc::invalid_state;
  if (!send_completions_.has_room(sends_.size())) return Errc::queue_full;
  const bool carries_bytes = request.opcode == Opcode::send || request.opcode == Opcode::write;
  if (request.opcode > Opcode::compare_swap || (request.inlined && !carries_bytes)) return Errc::invalid_argument;

  Work& work = sends_[sends_.tail()];
  std::byte* storage = &send_lists_[sends_.place(sends_.tail()) * send_list_stride_];
  const Errc stored = request.inlined ? store_inlined(request.local, limits.inline_size, storage, work.local)
                                      : store_list(request.local, limits.send_list_length, storage, work.local);
  if (stored != Errc::ok) return stored;
  if (is_atomic(request.opcode) && (work.local.count != 1 || work.local.length != 8)) return Errc::invalid_argument;
  work.id = request.id;
  work.remote_address = request.remote_address;
  work.operand = request.operand;
  work.compare = request.compare;
  work.remote_key = request.remote_key;
  work.opcode = request.opcode;
  work.signalled = request.signalled;
  work.fenced = request.fenced;
  work.needs_proof = !carries_bytes || (request.opcode == Opcode::write && !request.unconfirmed);
  sends_.push();
  return Errc::ok;
}

rdma::Posted QueuePair::post_send(std::span<const rdma::SendRequest> requests) noexcept {
  const Gate::Section inside(gate_);
  rdma::Posted posted;
  while (posted.count < requests.size() && (posted.error = enqueue(requests[posted.count])) == Errc::ok) {
    ++posted.count;
  }
  if (ready()) [[likely]] {
    wire_->on_sends_posted();
  } else if (state_ > State::ready) {
    flush({}, Errc::flushed);
  }
  return posted;
}

rdma::Posted QueuePair::post_receive(std::span<const rdma::ReceiveRequest> requests) noexcept {
  const Gate::Section inside(gate_);
  rdma::Posted posted;
  for (const rdma::ReceiveRequest& request : requests) {
    const std::uint32_t limit = limits.receive_list_length;
    std::byte* storage = &receive_lists_[receives_.place(receives_.tail()) * limit * sizeof(Piece)];
    posted.error = !receive_completions_.has_room(receives_.size())
                       ? Errc::queue_full
                       : store_list(request.local, limit, storage, receives_[receives_.tail()].local);
    if (posted.error != Errc::ok) [[unlikely]]
      break;
    receives_.push().id = request.id;
    ++posted.count;
  }
  if (state_ > State::ready) [[unlikely]] {
    flush({}, Errc::flushed);
  } else if (waiting_for_receive_ && !receives_.empty()) [[unlikely]] {
    waiting_for_receive_ = false;
    timer_.cancel();
    wire_->on_receive_posted();
  }
  return posted;
}

bool QueuePair::try_now(const rdma::SendRequest& request) noexcept {
  const Gate::Section inside(gate_);
  return ready() && sends_.empty() && wire_->try_now(request);
}

rdma::Taken QueuePair::take_now(std::byte first, std::span<std::byte> into) noexcept {
  const Gate::Section inside(gate_);
  return ready() && receive_completions_.all_polled() ? wire_->take_now(first, into) : rdma::Taken();
}

bool QueuePair::bind(device::Window& window, device::Region& region, std::span<std::byte> slice, Access access,
                     std::uint64_t /*id*/) {
  const Gate::Section inside(gate_);
  if (state_ < State::ready) throw Error(Errc::invalid_state, "a window can be bound only once connected");
  domain_->bind(window, region, slice, access,
                {number_, reactor_->shared_gate(), wire_ ? wire_->visitor() : std::weak_ptr<Visitor>()});
  return true;
}

bool QueuePair::invalidate(device::Window& window, std::uint64_t /*id*/) {
  const Gate::Section inside(gate_);
  domain_->invalidate(window, number_);
  return true;
}

void QueuePair::allow_large_frames() noexcept {
  const Gate::Section inside(gate_);
  if (wire_) wire_->allow_large_frames();
}

void QueuePair::begin_waiting() noexcept {
  if (std::exchange(waiting_for_receive_, true)) return;
  if (const auto wait = link_->tuning.receive_wait) reactor_->set_timer(timer_, *wait);
}

void QueuePair::on_timeout() noexcept {
  if (ready()) return wire_->on_receive_overdue();
  stop(make_error(Errc::timed_out, "timed out after {} ms: {}", connect_timeout_.count(), dialer_->awaited()));
}

void QueuePair::on_overrun() noexcept { stop(CompletionQueue::overrun_error()); }

}  // namespace yonder::soft
