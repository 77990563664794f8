#include "verbs/window.hpp"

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
  std::vector<Registration> passed_over;  // Held, so that the device has to come up with another key.
  for (;;) {
    Registration fresh = domain_->pin(slice, address_in(region, slice), domain_->native_access(access));
    if (!domain_->recent.has(fresh->rkey)) {
      registration_ = std::move(fresh);
      join(region, owner, registration_->rkey);
      return registration_->lkey;
    }
    passed_over.push_back(std::move(fresh));
  }
}

std::uint32_t Window::next_key() {
  std::vector<Native> retired;  // As in `open`.
  for (;;) {
    // A bind changes only the low 8 bits of the key.
    for (std::uint32_t candidate = native_ ? native_->rkey : 0; keys_left_ > 0;) {
      --keys_left_;
      candidate = ibv_inc_rkey(candidate);
      if (!domain_->recent.has(candidate)) return candidate;
    }
    if (native_) retired.push_back(std::move(native_));
    native_.reset(ibv_alloc_mw(domain_->native(), IBV_MW_TYPE_2));
    if (!native_) throw call_error("ibv_alloc_mw", domain_->nic().name());
    keys_left_ = 255;
  }
}

void Window::prepare_bind(ibv_send_wr& request, Region& region, std::span<std::byte> slice, Access access) {
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw.rkey = next_key();
  request.bind_mw.mw = native_.get();
  request.bind_mw.bind_info = {
      .mr = region.native_.get(),
      .addr = address_in(region, slice),
      .length = slice.size(),
      .mw_access_flags = domain_->native_access(access) & ~static_cast<unsigned>(IBV_ACCESS_LOCAL_WRITE)};
}

void Window::bound(const ibv_send_wr& request, Region& region, BoundWindows& owner) noexcept {
  // Providers name the window by this field in the next bind, and leave it to us to keep it current.
  native_->rkey = request.bind_mw.rkey;
  join(region, owner, native_->rkey);
}

void Window::join(Region& region, BoundWindows& owner, std::uint32_t fresh_key) noexcept {
  key = fresh_key;
  domain_->recent.add(key);
  region.windows_.push_back(*this);
  owner.push_back(*this);
  owner_ = &owner;
}

void Window::close() noexcept {
  native_.reset();
  keys_left_ = 0;
  registration_.reset();
  owner_ = nullptr;
  Hook<OfRegion>::unlink();
  Hook<OfQueuePair>::unlink();
}

void Window::revoke() noexcept {
  const std::lock_guard lock(domain_->mutex);
  close();
}

}  // namespace yonder::verbs
