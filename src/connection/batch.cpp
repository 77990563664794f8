#include "connection/connection_state.hpp"

namespace yonder {
namespace {

/// For one more item.
detail::Transfer& transfer_of(const Batch& batch) {
  auto& transfer = static_cast<detail::Transfer&>(*detail::Internals::pending(batch));
  ++transfer.listed;
  return transfer;
}

}  // namespace

Batch& Batch::send(const Buffer& message) {
  detail::Transfer& batch = transfer_of(*this);
  const detail::ConnectionState& connection = *batch.connection;
  if (message.size() > connection.max_message_size ||
      batch.steps.try_add(rdma::Opcode::send, connection.send_flags, message, connection.device_number) ==
          nullptr) {
    batch.add_send(message);
  }
  return *this;
}

Batch& Batch::send(std::span<const std::byte> message) {
  transfer_of(*this).add_send(message);
  return *this;
}

Batch& Batch::write(const Buffer& from, const Remote& to, TransferOptions options) {
  detail::Transfer& batch = transfer_of(*this);
  batch.connection->add_copy(batch, rdma::Opcode::write, from, to, options);
  return *this;
}

Batch& Batch::read(const Buffer& into, const Remote& from, TransferOptions options) {
  detail::Transfer& batch = transfer_of(*this);
  batch.connection->add_copy(batch, rdma::Opcode::read, into, from, options);
  return *this;
}

Batch& Batch::fetch_add(const Buffer& before, const Remote& word, std::uint64_t addend) {
  transfer_of(*this).add_atomic(rdma::Opcode::fetch_add, &before, word, addend, 0, {});
  return *this;
}

Batch& Batch::compare_swap(const Buffer& before, const Remote& word, std::uint64_t expected,
                           std::uint64_t desired) {
  transfer_of(*this).add_atomic(rdma::Opcode::compare_swap, &before, word, desired, expected, {});
  return *this;
}

}  // namespace yonder
