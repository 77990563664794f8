#pragma once

#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "base/list.hpp"
#include "verbs/device.hpp"
#include "verbs/recent_keys.hpp"

namespace yonder::verbs {

class Region;
class Window;
struct OfRegion;
struct OfQueuePair;
using Registration = Handle<ibv_mr, ibv_dereg_mr>;
using BoundWindows = List<Window, OfQueuePair>;

class ProtectionDomain final : public device::ProtectionDomain,
                               public std::enable_shared_from_this<ProtectionDomain> {
 public:
  ProtectionDomain(const std::shared_ptr<Device>& owner, bool windows, PcieOrdering ordering);

  std::shared_ptr<device::Region> register_memory(std::span<std::byte> memory, Access access,
                                                  std::uint64_t address) override;
  std::shared_ptr<device::Region> allocate(std::size_t size, Access access) override;
  std::shared_ptr<device::Window> create_window() override;
  std::shared_ptr<device::AddressHandle> create_address_handle(const rdma::Endpoint& peer, const rdma::Path& path,
                                                               const Tuning& tuning) override;
  [[nodiscard]] void* native_handle() const noexcept override { return native(); }

  [[nodiscard]] Device& nic() const noexcept { return static_cast<Device&>(*device); }
  [[nodiscard]] ibv_pd* native() const noexcept { return native_.get(); }
  [[nodiscard]] unsigned native_access(Access access) const noexcept;
  [[nodiscard]] Registration pin(std::span<std::byte> memory, std::uint64_t address, unsigned access) const;
  /// Ends all access through a registration that peers may know of. The caller holds `mutex`.
  void unpin(Registration registration) noexcept;
  /// The live region that holds all of `piece`, or null. The caller holds `mutex`.
  [[nodiscard]] Region* find(const ibv_sge& piece) const noexcept;
  [[nodiscard]] bool registered(const ibv_sge& piece) noexcept;
  /// The piece to blame if its request fails without a cause.
  [[nodiscard]] ibv_sge suspect_among(std::span<const ibv_sge> pieces) noexcept {
    // The last one is looked up only after a failure, so the usual request costs nothing.
    for (const ibv_sge& piece : pieces) {
      if (&piece == &pieces.back() || !registered(piece)) return piece;
    }
    return {};
  }

  /// Guards what follows, and the state of every region and window. It is taken after an engine's lock.
  std::mutex mutex;
  std::unordered_map<std::uint32_t, Region*> regions;
  RecentKeys recent;

 private:
  Handle<ibv_pd, ibv_dealloc_pd> native_;
  unsigned optional_access_;
  /// Registrations that are kept only so that mlx5 does not reuse their keys, oldest first. They cover a
  /// byte of this page, which nothing shares: after ibv_fork_init, a forked child lacks it.
  Handle<void, std::free> parking_page_{valloc(static_cast<std::size_t>(getpagesize()))};
  std::deque<Registration> parked_;
  std::size_t most_parked_;
};

struct Unmap {
  std::size_t size;
  void operator()(std::byte* start) const noexcept;
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

class Region final : public device::Region {
 public:
  Region(std::shared_ptr<ProtectionDomain> domain, std::span<std::byte> memory, Access access, std::uint64_t start,
         Mapping owned);
  ~Region() override { revoke(); }

  void revoke() noexcept override;
  [[nodiscard]] bool idle() const noexcept override { return true; }
  [[nodiscard]] void* native_handle() const noexcept override { return native_.get(); }
  [[nodiscard]] bool writable() const noexcept { return (access_ & IBV_ACCESS_LOCAL_WRITE) != 0; }

 private:
  friend Window;

  std::shared_ptr<ProtectionDomain> domain_;
  unsigned access_;
  Mapping owned_;
  Registration native_;  ///< Null if the region is empty or revoked.
  List<Window, OfRegion> windows_;
};

}  // namespace yonder::verbs
