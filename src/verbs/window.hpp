#pragma once

#include "verbs/memory.hpp"

namespace yonder::verbs {

/// A type 2 memory window, or a registration that stands in for one. It stays in the lists of its region and queue
/// pair until it is closed or bound again, as an invalidate may still be on its way.
class Window final : public device::Window, public Hook<OfRegion>, public Hook<OfQueuePair> {
 public:
  explicit Window(std::shared_ptr<ProtectionDomain> domain) noexcept : domain_(std::move(domain)) {}
  ~Window() override { revoke(); }

  void revoke() noexcept override;
  [[nodiscard]] bool idle() const noexcept override { return true; }

  /// Whether a bind can use a real window.
  [[nodiscard]] static bool fits(const Region& region, std::span<std::byte> slice) noexcept;

  // For the rest, the caller holds the domain's mutex.

  /// Throws unless the window is free and the region allows `access`.
  void check(const Region& region, std::span<std::byte> slice, Access access) const;
  /// Opens the slice at once, under a registration of its own, and gives that one's local key.
  std::uint32_t open(Region& region, std::span<std::byte> slice, Access access, BoundWindows& owner);
  /// Fills in a request to bind. Call `bound` once that is posted.
  void prepare_bind(ibv_send_wr& request, Region& region, std::span<std::byte> slice, Access access);
  void bound(const ibv_send_wr& request, Region& region, BoundWindows& owner) noexcept;
  /// Whether a request on the queue pair with this list can invalidate the window.
  [[nodiscard]] bool bound_through(const BoundWindows& owner) const noexcept {
    return owner_ == &owner && !natives_.empty();
  }
  void invalidated() noexcept { owner_ = nullptr; }
  /// Ends all access before it returns.
  void close() noexcept;

 private:
  /// The function of libibverbs is static, so it cannot be part of a type that files share.
  static void deallocate(ibv_mw* window) noexcept { ibv_dealloc_mw(window); }
  using Native = Handle<ibv_mw, deallocate>;
  std::uint32_t next_key();
  void join(Region& region, BoundWindows& owner, std::uint32_t fresh_key) noexcept;

  std::shared_ptr<ProtectionDomain> domain_;
  std::vector<Native> natives_;  ///< The first is that of the latest bind.
  Registration registration_;
  const BoundWindows* owner_ = nullptr;  ///< Set while the key is live.
};

}  // namespace yonder::verbs
