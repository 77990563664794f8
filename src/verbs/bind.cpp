// Opens and closes windows through a queue pair.
#include "verbs/failure.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/window.hpp"

namespace yonder::verbs {

void QueuePair::check_room() const {
  if (sends_->full()) throw Error(Errc::queue_full, "the send queue is full; poll its completions first");
}

int QueuePair::post_local(ibv_send_wr& request, std::uint64_t id, rdma::Opcode opcode) noexcept {
  request.wr_id = sends_->next_native_id();
  request.send_flags = IBV_SEND_SIGNALED;
  sends_->push(id, opcode, true).suspect = {};
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(native_, &request, &refused);
}

bool QueuePair::bind(device::Window& any_window, device::Region& any_region, std::span<std::byte> slice,
                     Access access, std::uint64_t id) {
  auto& window = static_cast<Window&>(any_window);
  auto& region = static_cast<Region&>(any_region);
  const auto engine_lock = engine().lock();
  if (state_ < State::ready_to_send) throw Error(Errc::invalid_state, "a window can be bound only once connected");
  if (type == rdma::QueuePairType::datagram)
    throw Error(Errc::invalid_state, "a datagram queue pair has no windows");
  // Held over the post, so that no other thread frees what the request points to.
  std::unique_lock lock(domain_->mutex);
  window.check(region, slice, access);
  if (state_ == State::error) {
    lock.unlock();
    check_room();
    sends_->push(id, rdma::Opcode::bind, true);
    sends_->flush();
    return false;
  }
  if (!Window::fits(region, slice)) {
    window.open(region, slice, access, windows_);
    return true;
  }
  check_room();
  ibv_send_wr request{};
  window.prepare_bind(request, region, slice, access);
  const int error = post_local(request, id, rdma::Opcode::bind);
  window.bound(request, region, windows_);
  lock.unlock();
  if (error != 0) post_failed("ibv_post_send of a bind", error);
  return false;
}

bool QueuePair::invalidate(device::Window& any_window, std::uint64_t id) {
  auto& window = static_cast<Window&>(any_window);
  const auto engine_lock = engine().lock();
  std::unique_lock lock(domain_->mutex);
  if (!window.bound_through(windows_)) {
    window.close();
    return true;
  }
  check_room();
  ibv_send_wr request{};
  request.opcode = IBV_WR_LOCAL_INV;
  request.invalidate_rkey = window.key;
  const int error = post_local(request, id, rdma::Opcode::invalidate);
  window.invalidated();
  lock.unlock();
  if (error != 0) post_failed("ibv_post_send of an invalidate", error);
  return false;
}

}  // namespace yonder::verbs
