#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <deque>
#include <vector>

#include "soft/iwarp/rdmap.hpp"

namespace yonder::soft::iwarp {

inline Work work_of(rdma::Opcode opcode, std::uint32_t key = 0, std::uint64_t address = 0) {
  Work work{};
  work.opcode = opcode;
  work.remote_key = key;
  work.remote_address = address;
  work.needs_proof = opcode != rdma::Opcode::send;
  return work;
}

/// One end of an RDMAP stream, with queues and memory of its own and no socket.
class RdmapEnd final : private Queues {
 public:
  /// Requests name its first byte as address 0.
  struct Region {
    std::uint32_t key;
    std::span<std::byte> bytes;
  };

  struct Arrival {
    std::uint32_t length;
    Errc status;
    Marks marks;
  };

  explicit RdmapEnd(const Terms& terms) : rdmap(terms, *this, sends_, memory_, &stream) {}

  /// Zeroed memory under this key.
  Region expose(std::uint16_t key, std::size_t size, Access access) {
    std::vector<std::byte>& bytes = regions_.emplace_back(size);
    const KeyFields fields{0, size, address_of(bytes.data()), static_cast<std::uint64_t>(access)};
    const auto words = std::bit_cast<std::array<std::uint64_t, sizeof(KeyFields) / 8>>(fields);
    for (std::size_t i = 0; i < words.size(); ++i) keys_->entries.at(key).fields.at(i) = words.at(i);
    keys_->entries.at(key).stamp = key;
    keys_->directory.at(key) = key;
    return {key, bytes};
  }
  void revoke(const Region& region) { keys_->entries.at(region.key).stamp = 0; }

  void post(Work work, const Region& local) {
    work.local = list_of(local);
    sends_.push() = work;
  }
  void post_receive(const Region& local) {
    receives_.push_back({0, list_of(local)});
    rdmap.resume();
  }
  [[nodiscard]] std::uint64_t completed() const { return sends_.head(); }

  /// Takes bytes as one read would, and returns how many.
  std::size_t input(Bytes bytes) {
    if (error || rdmap.awaits_receive() || !rdmap.decoder().decode()) return rdmap.end_input(), 0;
    std::size_t taken = 0;
    for (const std::span<std::byte> part : rdmap.decoder().space()) {
      const std::size_t size = std::min(part.size(), bytes.size() - taken);
      std::ranges::copy(bytes.subspan(taken, size), part.begin());
      taken += size;
    }
    if (error) return 0;
    rdmap.decoder().received(taken);
    rdmap.decoder().decode();
    rdmap.end_input();
    return taken;
  }

  /// Gives bytes as one write would.
  std::vector<std::byte> output(std::size_t most, std::size_t budget = 1 << 20) {
    std::vector<std::byte> bytes;
    if (error || !rdmap.frame(budget)) return bytes;
    for (const iovec& part : rdmap.unsent()) {
      const auto* start = static_cast<const std::byte*>(part.iov_base);
      bytes.insert(bytes.end(), start, start + std::min(part.iov_len, most - bytes.size()));
    }
    rdmap.on_sent(bytes.size());
    return bytes;
  }

  bool drops = false;
  std::size_t dropped = 0;
  std::vector<Arrival> arrivals;
  std::optional<Error> error;
  std::optional<std::uint64_t> culprit;

 private:
  PieceList list_of(const Region& region) {
    const auto length = static_cast<std::uint32_t>(region.bytes.size());
    return {&pieces_.emplace_back(rdma::Piece{0, length, region.key}), length > 0 ? 1U : 0U, length, false};
  }

  void retire(std::uint64_t released, std::uint64_t proved) noexcept override {
    while (sends_.head() < released && (!sends_.front().needs_proof || sends_.head() < proved)) sends_.pop();
  }
  const Receive* await_receive() noexcept override { return receives_.empty() ? nullptr : &receives_.front(); }
  [[nodiscard]] bool drops_unreceived() const noexcept override { return drops; }
  void count_drop() noexcept override { ++dropped; }
  void complete_receive(std::uint32_t length, Errc status, const Marks* marks) noexcept override {
    arrivals.push_back({length, status, marks != nullptr ? *marks : Marks()});
    receives_.pop_front();
  }
  void stop(const Error& cause, std::optional<std::uint64_t> request) noexcept override {
    if (error || (request && (*request < sends_.head() || *request >= sends_.tail()))) std::abort();
    error = cause;
    culprit = request;
  }

  /// Mapped, so that only the pages that are used cost time.
  std::unique_ptr<KeyTable, void (*)(KeyTable*)> keys_{
      static_cast<KeyTable*>(
          mmap(nullptr, sizeof(KeyTable), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
      [](KeyTable* table) { munmap(table, sizeof(KeyTable)); }};
  bool written_ = false;
  MemoryView memory_{*keys_, 1, written_};
  RingQueue<Work> sends_{256};
  std::deque<Receive> receives_;
  std::deque<rdma::Piece> pieces_;
  std::deque<std::vector<std::byte>> regions_;

 public:
  ByteQueue buffered;
  std::size_t stream_reads = 0;
  InboundStream stream{memory_, buffered, 1 << 20, [this] { ++stream_reads; }};
  Rdmap rdmap;
};

}  // namespace yonder::soft::iwarp
