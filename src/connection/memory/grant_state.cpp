#include "connection/memory/grant_state.hpp"

#include <thread>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/errors.hpp"
#include "base/log.hpp"
#include "base/writable.hpp"
#include "rdma/registration.hpp"

namespace yonder::detail {
namespace {

constexpr Access plain_rights = Access::read | Access::write;

bool has_atomics(const DeviceUse& use) noexcept { return use.protection.capabilities().atomics; }

}  // namespace

void check_block_fully(const Block& block, const DomainState& domain) {
  if (block.domain.get() != &domain) throw Error(Errc::invalid_argument, "the buffer belongs to another domain");
  if (!block.extent->writable())
    throw Error(Errc::invalid_argument, "the buffer was adopted as read-only, and this would write to it");
  if (!is_mapped_writable(block.extent->bytes())) {
    throw Error(Errc::invalid_argument,
                "this would write to adopted memory, some of which is read-only or not mapped; map it with "
                "PROT_WRITE, or adopt only the part that is");
  }
  block.known_writable.store(true, std::memory_order_relaxed);
}

GrantState::GrantState(std::shared_ptr<DomainState> domain, Buffer buffer, Access access)
    : domain_(std::move(domain)), buffer_(std::move(buffer)), access_(access & (plain_rights | Access::atomic)) {
  check_buffer(buffer_, *domain_, (access_ & (Access::write | Access::atomic)) != Access::none);
}

GrantState::~GrantState() {
  if (domain_->origin.inherited()) {
    leave_alone(keys_.release());
  } else if (!try_revoke()) {
    Block& block = *Internals::block(buffer_);
    block.adopted() ? wait_for_writer() : domain_->pool.keep_aside(block, std::move(keys_));
    let_go();
  }
}

/// A shm peer is inside an adopted file, which is the caller's and so cannot be kept aside.
void GrantState::wait_for_writer() noexcept {
  for (const auto deadline = Clock::now() + std::chrono::seconds(1); Clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    if (keys_->idle()) return;
  }
  log::write(log::Area::memory, log::Level::error,
             "a stopped peer is inside adopted memory whose grant has ended, and may yet finish one write there; "
             "keep such a grant until its revoke succeeds");
}

void GrantState::claim_atomics(std::uint32_t kind) {
  domain_->claim_atomics(*Internals::block(buffer_), kind);
  claims_atomics_ = true;
}

rdma::MemoryWindow& GrantState::window_for(const DeviceUse& use, const std::shared_ptr<SpareWindows>& spares) {
  if (!has_atomics(use)) access_ = access_ & plain_rights;
  if (allows(access_, Access::atomic)) claim_atomics(DomainState::atomic_kind(use));
  spares_ = spares;
  if (!spares || spares->windows.empty()) return keys_->window.emplace(use.protection);
  keys_->window = std::move(spares->windows.back());
  spares->windows.pop_back();
  return *keys_->window;
}

std::shared_ptr<SpareWindows> GrantState::claim_spares(const ContextState* running) noexcept {
  std::shared_ptr<SpareWindows> spares = std::exchange(spares_, {}).lock();
  return spares && spares->context == running && spares->connection != nullptr ? spares : nullptr;
}

/// The kind that the domain's connections have used so far; before there is any, a NIC comes first.
std::uint32_t GrantState::choose_atomic_kind(const std::vector<const DeviceUse*>& devices) const {
  std::optional<std::uint32_t> used;
  std::uint32_t first_nic = 0;
  for (const DeviceUse* use : devices) {
    if (!has_atomics(*use)) continue;
    const std::uint32_t kind = DomainState::atomic_kind(*use);
    if (first_nic == 0) first_nic = kind;
    if (!domain_->has_connected_through(*use)) continue;
    if (used && used != kind) {
      throw Error(
          Errc::unsupported,
          "cannot share for atomics: this domain's peers come through devices that are not atomic against each "
          "other; connect them through one, or give each kind its own domain");
    }
    used = kind;
  }
  return used.value_or(first_nic);
}

Remote GrantState::share() {
  Remote remote(address_of(buffer_.data()), buffer_.size(), 0);
  if (buffer_.empty()) return remote;
  const std::vector<const DeviceUse*> devices = domain_->all_devices();
  std::optional<std::uint32_t> kind;
  if (allows(access_, Access::atomic)) claim_atomics(kind.emplace(choose_atomic_kind(devices)));
  keys_->regions.reserve(devices.size());
  for (const DeviceUse* use : devices) {
    const bool atomics = has_atomics(*use) && kind == DomainState::atomic_kind(*use);
    std::uint32_t key = 0;
    try {
      key = keys_->regions
                .emplace_back(rdma::register_unchecked(use->protection, buffer_.bytes(),
                                                       atomics ? access_ : access_ & plain_rights))
                .remote_key();
    } catch (const Error& error) {
      // A NIC that is present but not used must not make a program fail that needs no locked memory.
      if (use->number == 0 || domain_->has_connected_through(*use)) throw;
      log::write(log::Area::memory, log::Level::warn, "a share leaves out a NIC: {}", error.what());
    }
    Internals::set_key(remote, use->number, key);
  }
  return remote;
}

bool GrantState::try_revoke() noexcept {
  if (!keys_) return true;
  if (!std::exchange(revoked_, true)) keys_->revoke();
  if (!keys_->idle()) return false;
  keys_.reset();
  let_go();
  return true;
}

void GrantState::let_go() noexcept {
  if (std::exchange(claims_atomics_, false)) domain_->release_atomics(*Internals::block(buffer_));
  buffer_ = {};
}

}  // namespace yonder::detail
