#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "yonder/access.hpp"
#include "yonder/buffer.hpp"
#include "yonder/grant.hpp"
#include "yonder/options.hpp"

namespace yonder {

namespace detail {
class DomainState;
}

/// In buffers.
struct SizeClassStatistics {
  std::uint64_t size = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t in_use = 0;
  std::uint64_t peak_in_use = 0;
};

/// The library's own buffers count too, and bytes are those of whole blocks.
struct PoolStatistics {
  std::uint64_t bytes_in_use = 0;
  std::uint64_t bytes_total = 0;  ///< In use, or kept for reuse.
  std::uint64_t peak_bytes_in_use = 0;
  std::uint64_t peak_bytes_total = 0;
  std::uint64_t bytes_in_huge_pages = 0;
  std::uint64_t allocations = 0;
  std::uint64_t frees = 0;
  std::uint64_t hits = 0;    ///< Allocations from memory that the pool had.
  std::uint64_t misses = 0;  ///< Allocations that made it grow.
  std::vector<SizeClassStatistics> size_classes;
};

/// Owns the devices' protection domains, the keys and the memory pool. Copies refer to the same domain, which lives
/// as long as anything made from it. Thread-safe.
class YONDER_API Domain {
 public:
  explicit Domain(const DomainOptions& options = {});

  /// The one that contexts use unless given another. A forked child gets its own.
  static Domain process_default();

  /// Pool memory, with unspecified contents. The alignment is a power of two up to 2 MiB. Throws `limit_reached` or
  /// `out_of_memory`.
  [[nodiscard]] Buffer allocate(std::size_t size, std::size_t alignment = 64) const;

  /// The caller's memory, which must stay mapped until the last buffer or grant of it is gone.
  [[nodiscard]] Buffer adopt(std::span<std::byte> memory, const AdoptOptions& options = {}) const;
  [[nodiscard]] Buffer adopt(std::span<const std::byte> memory, const AdoptOptions& options = {}) const;
  /// Maps and adopts a range of a memfd, or of a file on tmpfs or hugetlbfs, which shm peers then reach as they do
  /// pool memory. They get the whole file for that. The caller may close the descriptor. Throws `invalid_argument`
  /// for another kind of file, a range past its end, or a file that can shrink without `allow_unsealed`.
  [[nodiscard]] Buffer adopt_file(int descriptor, std::uint64_t offset, std::size_t size,
                                  const AdoptOptions& options = {}) const;

  /// Opens a buffer to any peer of this domain that is given the grant's `remote()`, now or after a reconnect.
  Operation<Grant> share(const Buffer& buffer, Access access) const;

  /// The buffer that `range` names. Throws `local_access` unless its key is live and covers it.
  [[nodiscard]] Buffer resolve(const LocalRange& range) const;

  /// Gives back the memory that the pool keeps for reuse, but for the classes' minimums. Returns its bytes.
  std::uint64_t trim() const noexcept;
  [[nodiscard]] PoolStatistics pool_statistics() const;

  bool operator==(const Domain&) const = default;

 private:
  friend detail::Internals;
  explicit Domain(std::shared_ptr<detail::DomainState> state) noexcept : state_(std::move(state)) {}
  std::shared_ptr<detail::DomainState> state_;
};

}  // namespace yonder
