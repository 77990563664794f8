#include "verbs/window.hpp"

#include <algorithm>

#include "verbs/failure.hpp"

namespace yonder::verbs {
namespace {

/// mlx5 refuses to bind more.
constexpr std::size_t largest_window = std::size_t{1} << 31;

std::uint64_t address_in(const Region& region, std::span<std::byte> slice) noexcept {
  return region.address + static_cast<std::uint64_t>(slice.data() - region.bytes.data());
}

}  // namespace

bool Window::fits(const Region& region, std::span<std::byte> slice) noexcept {
  return (region.access_ & IBV_ACCESS_MW_BIND) != 0 && !slice.empty() && slice.size() <= largest_window;
}

void Window::check(const Region& region, std::span<std::byte> slice, Access access) const {
  if (owner_ != nullptr) throw Error(Errc::invalid_state, "the window is bound; invalidate or revoke it first");
  if (!slice.empty() && !region.native_) throw Error(Errc::invalid_state, "cannot bind to a revoked region");
  if (!allows(Access::read, access) && !region.writable()) {
    throw Error(Errc::invalid_argument, "a window that allows writes or atomics needs a region with local_write");
  }
}

std::uint32_t Window::open(Region& region, std::span<std::byte> slice, Access access, BoundWindows& owner) {
  close();
  if (slice.empty()) {
    join(region, owner, 0);
    return 0;
  }
  // Held, so that the device has to come up with another key. On mlx5, `unpin` sees to that.
  std::array<Registration, 3> passed_over;
  const auto pin = [&] { return domain_->pin(slice, address_in(region, slice), domain_->native_access(access)); };
  Registration fresh = pin();
  for (Registration& held : passed_over) {
    if (domain_->nic().traits.mlx5 || !domain_->recent.has(fresh->rkey)) break;
    held = std::exchange(fresh, pin());
  }
  registration_ = std::move(fresh);
  join(region, owner, registration_->rkey);
  return registration_->lkey;
}

std::uint32_t Window::next_key() {
  // A bind changes only the low 8 bits of the key, so a window that is bound often takes turns among a few.
  for (std::size_t tried = 0;; ++tried) {
    if (tried == natives_.size()) {
      Native fresh(ibv_alloc_mw(domain_->native(), IBV_MW_TYPE_2));
      if (!fresh) throw call_error("ibv_alloc_mw", domain_->nic().name());
      natives_.insert(natives_.begin(), std::move(fresh));
    }
    const std::uint32_t last = natives_.front()->rkey;
    for (std::uint32_t candidate = ibv_inc_rkey(last); candidate != last; candidate = ibv_inc_rkey(candidate)) {
      if (!domain_->recent.has(candidate)) return candidate;
    }
    std::ranges::rotate(natives_, natives_.begin() + 1);
  }
}

void Window::prepare_bind(ibv_send_wr& request, Region& region, std::span<std::byte> slice, Access access) {
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw.rkey = next_key();
  request.bind_mw.mw = natives_.front().get();
  request.bind_mw.bind_info = {
      .mr = region.native_.get(),
      .addr = address_in(region, slice),
      .length = slice.size(),
      .mw_access_flags = domain_->native_access(access) & ~static_cast<unsigned>(IBV_ACCESS_LOCAL_WRITE)};
}

void Window::bound(const ibv_send_wr& request, Region& region, BoundWindows& owner) noexcept {
  // Providers name the window by this field in the next bind, and leave it to us to keep it current.
  natives_.front()->rkey = request.bind_mw.rkey;
  join(region, owner, request.bind_mw.rkey);
}

void Window::join(Region& region, BoundWindows& owner, std::uint32_t fresh_key) noexcept {
  key = fresh_key;
  domain_->recent.add(key);
  region.windows_.push_back(*this);
  owner.push_back(*this);
  owner_ = &owner;
}

void Window::close() noexcept {
  natives_.clear();
  domain_->unpin(std::move(registration_));
  owner_ = nullptr;
  Hook<OfRegion>::unlink();
  Hook<OfQueuePair>::unlink();
}

void Window::revoke() noexcept {
  const std::lock_guard lock(domain_->mutex);
  close();
}

}  // namespace yonder::verbs
