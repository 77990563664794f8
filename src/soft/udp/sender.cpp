#include "soft/udp/sender.hpp"

#include <netinet/udp.h>

#include "soft/udp/sockets.hpp"

namespace yonder::soft::udp {
namespace {

/// The most that one UDP message over IPv4 holds.
constexpr std::size_t longest_message = 65'507;
/// In a request's queue key, this bit asks for the queue pair's own: see ibv_post_send(3).
constexpr std::uint32_t own_queue_key = 1U << 31;

void ask_for_segments(msghdr& message, std::span<std::byte> control, std::uint16_t size) noexcept {
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof(size));
  header->cmsg_level = SOL_UDP;
  header->cmsg_type = UDP_SEGMENT;
  std::memcpy(CMSG_DATA(header), &size, sizeof(size));
}

}  // namespace

Sender::Sender(ManualQueuePair& pair, const Egress& egress, const Descriptor& socket)
    : pair_(pair),
      egress_(egress),
      socket_(socket.get()),
      addressees_(std::make_unique<Addressee[]>(pair.sends().places())),
      longest_segment_(can_segment(socket) ? Batch::slot_size : 0) {}

Errc Sender::address(const rdma::SendRequest& request) noexcept {
  const rdma::Destination* to = request.destination;
  if (request.opcode != rdma::Opcode::send || to == nullptr || to->address == nullptr ||
      to->address->protection != pair_.protection || to->number > rdma::max_number) {
    return Errc::invalid_argument;
  }
  std::uint64_t length = 0;
  for (const rdma::Piece& piece : request.local) length += piece.length;
  if (length > port_mtu) return Errc::message_too_large;
  if (pair_.sends().full()) return Errc::queue_full;
  addressees_[pair_.sends().place(pair_.sends().tail())] = {
      static_cast<const AddressHandle*>(to->address)->gid, to->number,
      (to->queue_key & own_queue_key) != 0 ? pair_.queue_key() : to->queue_key};
  return Errc::ok;
}

std::optional<SocketAddress> Sender::socket_of(const Addressee& addressee) const noexcept {
  if (addressee.gid.is_multicast()) {
    if (addressee.number == rdma::multicast_number) return group_address(egress_, addressee.gid);
  } else if (port_of(addressee.number) >= lowest_port && slot_of(addressee.number) == datagram_slot) {
    return locate(addressee.gid, addressee.number);
  }
  return {};
}

std::size_t Sender::stage() noexcept {
  const RingQueue<Work>& sends = pair_.sends();
  std::byte* next = out_->bytes.data();
  std::size_t messages = 0;
  const Addressee* previous = nullptr;
  for (std::uint64_t i = sends.head(); i != sends.tail() && i - sends.head() < Batch::size; ++i) {
    const Work& work = sends[i];
    const Addressee& to = addressees_[sends.place(i)];
    Header header{to.number, pair_.queue_pair_number, to.queue_key, {}, work.solicited, to.gid};
    if (work.has_immediate) header.immediate = work.immediate;
    header.encode(next);
    // A request that fails waits until it is the first, so that requests complete in order.
    if (!pair_.memory().gather(work.local, 0, {next + header.size(), work.local.length})) {
      if (messages == 0) pair_.stop_for_local_memory(i);
      break;
    }
    const std::size_t size = header.size() + work.local.length;
    const bool continues = previous != nullptr && previous->number == to.number && previous->gid == to.gid &&
                           runs_[messages - 1].size == size && size <= longest_segment_ &&
                           out_->parts[messages - 1].iov_len + size <= longest_message;
    if (continues) {
      Run& run = runs_[messages - 1];
      if (++run.count == 2) ask_for_segments(out_->messages[messages - 1].msg_hdr, run.control, run.size);
      out_->parts[messages - 1].iov_len += size;
    } else if (const std::optional<SocketAddress> socket = socket_of(to)) {
      NativeAddress& native = out_->addresses[messages] = NativeAddress(*socket);
      out_->parts[messages] = {next, size};
      out_->messages[messages] = {{native.get(), native.length, &out_->parts[messages], 1, nullptr, 0, 0}, 0};
      runs_[messages++] = {1, static_cast<std::uint16_t>(size), {}};
    } else {
      if (messages == 0) give_up(1);
      break;
    }
    next += size;
    previous = &to;
  }
  return messages;
}

void Sender::complete(std::uint32_t requests) noexcept { pair_.retire(pair_.sends().head() + requests, 0); }

void Sender::give_up(std::uint32_t requests) noexcept {
  for (std::uint32_t i = 0; i < requests; ++i) pair_.drop(&rdma::Drops::unsent);
  complete(requests);
}

int Sender::send_batch(std::size_t messages) noexcept {
  if (messages > 1 || runs_[0].count > 1) {
    return sendmmsg(socket_, out_->messages.data(), static_cast<unsigned>(messages), MSG_DONTWAIT);
  }
  NativeAddress& to = out_->addresses[0];
  return sendto(socket_, out_->parts[0].iov_base, out_->parts[0].iov_len, MSG_DONTWAIT, to.get(), to.length) < 0
             ? -1
             : 1;
}

bool Sender::transmit() noexcept {
  if (congested || pair_.sends().empty() || !pair_.ready()) return false;
  const std::size_t messages = stage();
  if (messages == 0) return true;
  const int sent = send_batch(messages);
  if (sent > 0) {
    for (const Run& run : std::span(runs_).first(static_cast<std::size_t>(sent))) complete(run.count);
  } else if (errno == EAGAIN) {
    congested = true;
  } else if (runs_[0].count > 1 && (errno == EINVAL || errno == EMSGSIZE || errno == EIO)) {
    // The kernel does not cut a message into packets that need IP fragments, nor on every interface.
    longest_segment_ = runs_[0].size - 1U;
  } else {
    give_up(runs_[0].count);
  }
  return true;
}

}  // namespace yonder::soft::udp
