#pragma once

#include "soft/memory/copy.hpp"
#include "soft/memory/key_table.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::soft {

/// The local memory of one request.
struct PieceList {
  const rdma::Piece* pieces;
  std::uint32_t count;
  std::uint32_t length;
  bool raw;               ///< The addresses are pointers, and there are no keys.
  bool prefixed = false;  ///< That holds for the first piece, which is a Send's prefix.
};

/// One queue pair's checked access to the memory of its own process. A pointer that it gives is good until the
/// thread releases the reactor's lock, and after that only while the key's guard is live.
class MemoryView {
 public:
  /// `written` is set whenever the peer asks to change memory.
  MemoryView(const KeyTable& table, std::uint64_t queue_pair, bool& written) noexcept
      : table_(&table), queue_pair_(queue_pair), written_(&written) {}

  void limit_peer_to(Access rights) noexcept { peer_rights_ = rights; }

  /// Memory that the peer asks for.
  Fault open(std::uint32_t key, std::uint64_t address, std::uint64_t length, Access wanted,
             std::byte*& memory) noexcept {
    if (!table_->look_up(key, opened_)) return Fault::bad_key;
    if (!allows(peer_rights_, wanted)) [[unlikely]]
      return Fault::no_right;
    if (wanted != Access::read) *written_ = true;
    memory = pointer_to(opened_.host + (address - opened_.address));
    const Fault fault = opened_.check(queue_pair_, address, length, wanted);
    const bool misaligned = wanted == Access::atomic && (address | address_of(memory)) % 8 != 0;
    return fault == Fault::none && misaligned ? Fault::bad_request : fault;
  }

  [[nodiscard]] bool lets_peer_invalidate(std::uint32_t key) const noexcept {
    KeyView view;
    return table_->load(key, view) && view.check(queue_pair_, view.address, 0, peer_may_invalidate) == Fault::none;
  }

  /// A local piece, or null if its key does not allow it.
  std::byte* resolve(const rdma::Piece& piece, Access wanted) noexcept {
    KeyView& view = wanted == Access::none ? source_ : sink_;
    if (!table_->look_up(piece.key, view) || view.check(0, piece.address, piece.length, wanted) != Fault::none) {
      return nullptr;
    }
    return pointer_to(view.host + (piece.address - view.address));
  }

  /// The part of a list from `offset`, which is inside it, to the end of that piece. Empty if not allowed.
  std::span<std::byte> locate(const PieceList& list, std::uint32_t offset, Access wanted) noexcept {
    const rdma::Piece* piece = list.pieces;
    for (; offset >= piece->length; ++piece) offset -= piece->length;
    std::byte* start =
        list.raw || (list.prefixed && piece == list.pieces) ? pointer_to(piece->address) : resolve(*piece, wanted);
    if (start == nullptr) [[unlikely]]
      return {};
    return {start + offset, piece->length - offset};
  }

  bool gather(const PieceList& list, std::uint32_t offset, std::span<std::byte> to) noexcept {
    return each_part(list, offset, to.size(), Access::none, [&](std::span<std::byte> part, std::size_t done) {
      copy_bytes(to.data() + done, part.data(), part.size());
    });
  }

  bool scatter(const PieceList& list, std::uint32_t offset, Bytes from) noexcept {
    return each_part(list, offset, from.size(), Access::local_write,
                     [&](std::span<std::byte> part, std::size_t done) {
                       copy_bytes(part.data(), from.data() + done, part.size());
                     });
  }

  /// The keys of the latest `open`, and of the latest local piece that was read from.
  [[nodiscard]] const KeyView& opened() const noexcept { return opened_; }
  [[nodiscard]] const KeyView& source() const noexcept { return source_; }

 private:
  template <class Visit>
  bool each_part(const PieceList& list, std::uint32_t offset, std::size_t size, Access wanted,
                 Visit visit) noexcept {
    for (std::size_t done = 0; done < size;) {
      std::span<std::byte> part = locate(list, offset + static_cast<std::uint32_t>(done), wanted);
      if (part.empty()) [[unlikely]]
        return false;
      part = part.first(std::min(part.size(), size - done));
      visit(part, done);
      done += part.size();
    }
    return true;
  }

  const KeyTable* table_;
  std::uint64_t queue_pair_;
  bool* written_;
  Access peer_rights_ = Access::read | Access::write | Access::atomic;
  KeyView source_;
  KeyView sink_;
  KeyView opened_;
};

}  // namespace yonder::soft
