#include "connection/memory/domain_state.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"

namespace yonder::detail {

DomainState::DomainState(const DomainOptions& options)
    : exposed_to_other_users(options.expose_pool_to_other_users),
      grants_(options.grants),
      ordering_(options.pcie_ordering),
      soft(use_of(rdma::Device::soft())),
      pool(soft, options),
      servers_(serve_statistics(options)) {}

const DeviceUse& DomainState::use_of(const rdma::Device& device) {
  for (const DeviceUse& use : devices_) {
    if (use.device == device) return use;
  }
  if (devices_.size() == Internals::max_devices) {
    throw make_error(Errc::limit_reached, "a domain has at most {} NICs; use several domains", devices_.size() - 1);
  }
  return devices_.emplace_back(
      DeviceUse{devices_.size(), device, rdma::ProtectionDomain(device, grants_, ordering_)});
}

const DeviceUse& DomainState::connect_through(const rdma::Device& device) {
  const std::lock_guard lock(mutex_);
  const DeviceUse& use = use_of(device);
  connected_.fetch_or(1U << use.number, std::memory_order_relaxed);
  return use;
}

Remote DomainState::heartbeat_on(const DeviceUse& use) {
  const std::lock_guard lock(mutex_);
  if (!heartbeat_) heartbeat_.emplace(soft);
  return heartbeat_->open_on(use);
}

std::vector<const DeviceUse*> DomainState::all_devices() {
  const std::lock_guard lock(mutex_);
  try {
    if (!std::exchange(listed_, true)) {
      for (const rdma::Device& device : rdma::Device::verbs()) use_of(device);
    }
  } catch (const Error& error) {
    listed_ = error.code() == Errc::no_device;
    log::write(log::Area::memory, listed_ ? log::Level::debug : log::Level::warn, "a share leaves out verbs: {}",
               error.what());
  }
  std::vector<const DeviceUse*> all;
  all.reserve(devices_.size());
  for (const DeviceUse& use : devices_) all.push_back(&use);
  return all;
}

std::uint32_t DomainState::atomic_kind(const DeviceUse& use) noexcept {
  return use.protection.capabilities().host_atomics ? 0 : static_cast<std::uint32_t>(use.number);
}

void DomainState::claim_atomics(Block& block, std::uint32_t kind) {
  const std::lock_guard lock(mutex_);
  if (block.atomic_grants > 0 && block.atomic_kind != kind) {
    throw Error(Errc::unsupported,
                "this buffer is open for atomics through another device, and the two are not atomic against each "
                "other; connect all its peers through one");
  }
  block.atomic_kind = kind;
  ++block.atomic_grants;
}

void DomainState::release_atomics(Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  --block.atomic_grants;
}

void DomainState::add(Mailbox& context) noexcept {
  const std::lock_guard lock(mutex_);
  contexts_.push_back(context);
}

void DomainState::remove(Mailbox& context) noexcept {
  const std::lock_guard lock(mutex_);
  context.unlink();
}

bool DomainState::post_here(Function<>& function) {
  const std::lock_guard lock(mutex_);
  Mailbox* here = nullptr;
  contexts_.for_each([&](Mailbox& context) {
    if (context.thread.load(std::memory_order_relaxed) == std::this_thread::get_id()) here = &context;
  });
  if (here != nullptr) here->post(std::move(function));
  return here != nullptr;
}

}  // namespace yonder::detail
