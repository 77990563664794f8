#include "soft/udp/receiver.hpp"

#include "device/routing_header.hpp"

namespace yonder::soft::udp {

Receiver::Receiver(ManualQueuePair& pair, const rdma::Gid& own_gid) : pair_(pair), own_gid_(own_gid) {
  for (std::size_t i = 0; i < Batch::size; ++i) {
    in_->parts[i] = {&in_->bytes[i * Batch::slot_size], Batch::slot_size};
    in_->messages[i] = {{in_->addresses[i].get(), sizeof(sockaddr_storage), &in_->parts[i], 1, nullptr, 0, 0}, 0};
  }
}

std::size_t Receiver::read(const Descriptor& socket, const std::optional<rdma::Gid>& group) noexcept {
  for (mmsghdr& used : std::span(in_->messages).first(read_)) used.msg_hdr.msg_namelen = sizeof(sockaddr_storage);
  const int count = recvmmsg(socket.get(), in_->messages.data(), Batch::size, MSG_DONTWAIT, nullptr);
  read_from_ = group;
  delivered_ = 0;
  return read_ = static_cast<std::size_t>(std::max(count, 0));
}

bool Receiver::deliver() noexcept {
  while (delivered_ < read_) {
    // Counted first: a failure stops the queue pair, which drops the rest.
    const std::size_t i = delivered_++;
    if (deliver({&in_->bytes[i * Batch::slot_size], in_->messages[i].msg_len}, in_->addresses[i].get())) continue;
    delivered_ = i;
    blocked = true;
    return false;
  }
  return true;
}

bool Receiver::deliver(Bytes packet, const sockaddr* sender) noexcept {
  const auto drop = [this](std::uint64_t rdma::Drops::* reason) {
    pair_.drop(reason);
    return true;
  };
  const std::optional<Header> header = Header::decode(packet);
  if (!header || packet.size() > header->size() + port_mtu ||
      (read_from_ ? header->group != *read_from_ : header->to != pair_.queue_pair_number)) {
    return drop(&rdma::Drops::stray);
  }
  if (!pair_.ready()) return drop(&rdma::Drops::no_receive);
  if (header->queue_key != pair_.queue_key()) return drop(&rdma::Drops::wrong_queue_key);
  const Receive* receive = pair_.await_receive();
  if (receive == nullptr) return pair_.drops_unreceived() && drop(&rdma::Drops::no_receive);
  const Bytes payload = packet.subspan(header->size());
  const auto length = static_cast<std::uint32_t>(rdma::routing_header_size + payload.size());
  if (length > receive->local.length) return drop(&rdma::Drops::too_long);

  constexpr std::size_t udp_header_size = 8;
  const device::RoutingHeader routing =
      device::make_routing_header(rdma::Gid::of(from_native(sender)), read_from_.value_or(own_gid_),
                                  static_cast<std::uint16_t>(udp_header_size + packet.size()));
  MemoryView& memory = pair_.memory();
  if (memory.scatter(receive->local, 0, routing) && memory.scatter(receive->local, routing.size(), payload)) {
    pair_.marks() = {.immediate = header->immediate,
                     .solicited = header->solicited,
                     .sender_number = header->from,
                     .over_ipv6 = (routing[0] >> 4) == std::byte{6}};
    pair_.complete_receive(length);
  } else {
    pair_.complete_receive(0, Errc::local_access);
    pair_.stop_for_local_memory({});
  }
  return true;
}

}  // namespace yonder::soft::udp
