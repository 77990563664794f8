#include "soft/memory/protection_domain.hpp"

#include <algorithm>
#include <bit>

#include "base/errors.hpp"
#include "soft/progress/standby.hpp"
#include "soft/setup/port.hpp"

namespace yonder::soft {
namespace {

bool lets_peers_change(std::uint64_t rights) noexcept {
  return (static_cast<Access>(rights) & (Access::write | Access::atomic)) != Access::none;
}

void note_key(Access access) {
  if ((access & (Access::read | Access::write | Access::atomic)) != Access::none &&
      !allows(access, device::internal_key))
    StandbyThread::expect_accesses();
}

Descriptor key_file_or_cause(std::optional<Error>& cause) {
  try {
    return create_key_file();
  } catch (const Error& error) {
    if (!forbids_shared_memory(error)) throw;
    cause = error;
    return {};
  }
}

}  // namespace

Descriptor create_key_file() { return create_shared_file("yonder-keys", sizeof(KeyTable)); }

template <class Test>
bool ProtectionDomain::any_peer(Test test) const noexcept {
  return std::ranges::any_of(peers_, test) || std::ranges::any_of(leaving_, test);
}

class ProtectionDomain::Window final : public device::Window, public Hook<> {
 public:
  explicit Window(std::shared_ptr<ProtectionDomain> owner) noexcept : domain(std::move(owner)) {}
  ~Window() override {
    revoke();
    const std::lock_guard lock(domain->mutex_);
    unlink();
  }

  void revoke() noexcept override {
    std::shared_ptr<BiasedLock> biased_lock;
    {
      const std::lock_guard lock(domain->mutex_);
      withdraw();
      biased_lock = user.biased_lock;
    }
    if (biased_lock) biased_lock->wait_for_holders();
  }

  [[nodiscard]] bool idle() const noexcept override {
    const std::lock_guard lock(domain->mutex_);
    return !held();
  }

  /// These two are called under the lock.
  void withdraw() noexcept {
    if (!std::exchange(bound, false)) return;
    domain->issuer_.withdraw(key);
    if (const auto peer = user.peer.lock(); peer && peer->light) heavy_barrier(Reach::host);
  }

  [[nodiscard]] bool held() const noexcept {
    const auto peer = user.peer.lock();
    return peer && peer->holds(key);
  }

  const std::shared_ptr<ProtectionDomain> domain;
  KeyUser user;
  bool bound = false;
};

class ProtectionDomain::Region final : public device::Region {
 public:
  Region(std::shared_ptr<ProtectionDomain> owner, std::shared_ptr<Arena::Segment> segment,
         std::span<std::byte> memory, Access access, std::uint64_t start)
      : domain(std::move(owner)), segment_(std::move(segment)) {
    note_key(access);
    bytes = memory;
    address = start;
    fields = {start, memory.size(), address_of(memory.data()), static_cast<std::uint64_t>(access)};
    if (segment_) {
      fields.segment_key = segment_->key;
      fields.arena_offset = fields.host - address_of(segment_->bytes().data());
    }
    if (segment_ && !segment_->adopted.file) {
      fields.segment_page = static_cast<std::uint32_t>(segment_->offset() / Arena::unit);
      fields.segment_length = segment_->bytes().size();
      fields.arena_offset += segment_->offset();
    }
    const std::lock_guard lock(domain->mutex_);
    local_key = remote_key = domain->issuer_.issue(fields);
    if (segment_ && segment_->key == 0) fields.segment_key = segment_->key = remote_key;
  }

  ~Region() override {
    revoke();
    const std::lock_guard lock(domain->mutex_);
    while (!windows.empty()) windows.pop_front();
  }

  void revoke() noexcept override {
    std::unique_lock lock(domain->mutex_);
    if (std::exchange(live, false)) {
      domain->issuer_.withdraw(remote_key);
      if (fields.segment_key == remote_key)
        domain->table_.as<KeyTable>().segments_freed.fetch_add(1, std::memory_order_release);
      windows.for_each([](Window& window) { window.withdraw(); });
      if (peer_writable() && domain->any_peer([](const auto& peer) { return peer->light; }))
        heavy_barrier(Reach::host);
    }
    domain->wait_for_users(lock);
  }

  [[nodiscard]] bool idle() const noexcept override {
    const std::lock_guard lock(domain->mutex_);
    std::erase_if(domain->leaving_, [](const auto& peer) { return peer->gone(); });
    bool held = peer_writable() && domain->any_peer([&](const auto& peer) { return peer->holds(remote_key); });
    windows.for_each([&](const Window& window) { held = held || window.held(); });
    return !held;
  }

  const std::shared_ptr<ProtectionDomain> domain;
  KeyFields fields;
  mutable List<Window> windows;  ///< Those whose latest bind was to this region.
  bool live = true;

 private:
  [[nodiscard]] bool peer_writable() const noexcept { return segment_ && lets_peers_change(fields.rights); }

  std::shared_ptr<Arena::Segment> segment_;
};

ProtectionDomain::ProtectionDomain()
    : table_file_(key_file_or_cause(why_no_files_)),
      table_(table_file_ ? Mapping(table_file_, 0, sizeof(KeyTable)) : Mapping(sizeof(KeyTable))),
      arena_(table_file_ ? create_shared_file("yonder-memory", 0) : Descriptor(),
             [this] { return has_late_writer(); }),
      issuer_(table_.as<KeyTable>(), KeyIssuer::random_secret()),
      biased_locks_(std::make_shared<std::vector<std::weak_ptr<BiasedLock>>>()) {
  if (table_file_) seal_against_writers(table_file_);
}

void ProtectionDomain::require_files() const {
  if (why_no_files_) throw Error(*why_no_files_);
}

/// Every key of a freed segment has been withdrawn, and keys do not repeat. So a peer that announces a live key, or
/// none, is outside all freed segments.
bool ProtectionDomain::has_late_writer() noexcept {
  const std::lock_guard lock(mutex_);
  return any_peer([&](const auto& peer) {
    const std::uint32_t key = peer->announced_key();
    return key != 0 && !keys().is_live(key) && peer->alive();
  });
}

std::shared_ptr<device::Region> ProtectionDomain::register_memory(std::span<std::byte> memory, Access access,
                                                                  std::uint64_t address) {
  return std::make_shared<Region>(shared_from_this(), arena_.find(memory), memory, access, address);
}

std::shared_ptr<device::Region> ProtectionDomain::allocate(std::size_t size, Access access) {
  const auto segment = arena_.allocate(size);
  const auto memory = segment->bytes().first(size);
  return std::make_shared<Region>(shared_from_this(), segment, memory, access, address_of(memory.data()));
}

std::shared_ptr<device::Region> ProtectionDomain::map_file(const device::AdoptedFile& file) {
  const auto segment = arena_.adopt(open_adopted_file(file));
  const auto memory = segment->bytes().subspan(file.offset - segment->adopted.offset, file.size);
  return std::make_shared<Region>(shared_from_this(), segment, memory,
                                  file.writable ? Access::local_write : Access::none, address_of(memory.data()));
}

std::shared_ptr<Arena::Segment> ProtectionDomain::find_adopted_file(std::uint32_t segment_key) noexcept {
  KeyView view;
  if (!keys().load(segment_key, view)) return nullptr;
  auto segment = arena_.find({pointer_to(view.host), view.length});
  const std::lock_guard lock(mutex_);
  return segment && segment->adopted.file && segment->key == segment_key ? std::move(segment) : nullptr;
}

std::shared_ptr<device::Window> ProtectionDomain::create_window() {
  return std::make_shared<Window>(shared_from_this());
}

std::shared_ptr<device::AddressHandle> ProtectionDomain::create_address_handle(const rdma::Endpoint& peer,
                                                                               const rdma::Path& path,
                                                                               const Tuning& /*tuning*/) {
  check_port(path);
  return std::make_shared<AddressHandle>(peer.gid);
}

void ProtectionDomain::bind(device::Window& any_window, device::Region& any_region, std::span<std::byte> slice,
                            Access access, const KeyUser& user) {
  auto& window = static_cast<Window&>(any_window);
  auto& region = static_cast<Region&>(any_region);
  note_key(access);
  KeyFields fields = region.fields;
  const std::uint64_t offset = slice.empty() ? 0 : address_of(slice.data()) - fields.host;
  fields.address += offset;
  fields.host += offset;
  fields.arena_offset += offset;
  fields.length = slice.size();
  fields.rights = user.queue_pair << 8 | static_cast<std::uint64_t>(access);
  if (lets_peers_change(fields.rights) && !allows(static_cast<Access>(region.fields.rights), Access::local_write)) {
    throw Error(Errc::local_access, "cannot open read-only memory for writing or atomics");
  }

  const std::lock_guard lock(mutex_);
  if (window.bound) throw Error(Errc::invalid_state, "the window is bound; invalidate or revoke it first");
  if (!region.live) throw Error(Errc::local_access, "the memory has been revoked or released");
  window.key = issuer_.issue(fields);
  window.bound = true;
  window.user = user;
  if (fields.segment_key == 0 || !lets_peers_change(fields.rights)) window.user.peer.reset();
  region.windows.push_back(window);
}

void ProtectionDomain::invalidate(device::Window& any_window, std::uint64_t queue_pair) {
  auto& window = static_cast<Window&>(any_window);
  const std::lock_guard lock(mutex_);
  if (!window.bound) return;
  if (window.user.queue_pair != queue_pair) {
    throw Error(Errc::invalid_argument, "the window is bound to another queue pair");
  }
  window.withdraw();
  window.user.biased_lock.reset();
}

void ProtectionDomain::wait_for_users(std::unique_lock<std::mutex>& lock) noexcept {
  const auto biased_locks = biased_locks_;
  lock.unlock();
  for (const auto& user : *biased_locks) {
    if (const auto biased_lock = user.lock()) biased_lock->wait_for_holders();
  }
}

void ProtectionDomain::change_access(device::Region& any_region, Access access) noexcept {
  auto& region = static_cast<Region&>(any_region);
  std::unique_lock lock(mutex_);
  region.fields.rights = static_cast<std::uint64_t>(access);
  if (region.live) issuer_.change(region.remote_key, region.fields);
  wait_for_users(lock);
}

void ProtectionDomain::set_tagged_key(std::uint32_t key, const KeyFields* fields) noexcept {
  std::unique_lock lock(mutex_);
  issuer_.set_tagged(key, fields);
  wait_for_users(lock);
}

std::uint32_t ProtectionDomain::reserve_tagged_keys() {
  const std::lock_guard lock(mutex_);
  return issuer_.reserve_tagged();
}

void ProtectionDomain::release_tagged_keys(std::uint32_t key) noexcept {
  std::unique_lock lock(mutex_);
  issuer_.release_tagged(key);
  wait_for_users(lock);
}

void ProtectionDomain::invalidate_for_peer(std::uint32_t key) noexcept {
  const std::lock_guard lock(mutex_);
  KeyView view;
  if (keys().load(key, view) && allows(static_cast<Access>(view.rights), peer_may_invalidate))
    issuer_.set_tagged(key, nullptr);
}

void ProtectionDomain::add_user(const std::shared_ptr<BiasedLock>& biased_lock) {
  const std::lock_guard lock(mutex_);
  if (std::any_of(biased_locks_->begin(), biased_locks_->end(),
                  [&](const auto& known) { return known.lock() == biased_lock; }))
    return;
  auto biased_locks = *biased_locks_;
  std::erase_if(biased_locks, [](const auto& known) { return known.expired(); });
  biased_locks.push_back(biased_lock);
  biased_locks_ = std::make_shared<decltype(biased_locks)>(std::move(biased_locks));
}

void ProtectionDomain::add_peer(std::shared_ptr<PeerWriter> peer) {
  const std::lock_guard lock(mutex_);
  // So that dropping never allocates.
  leaving_.reserve(std::bit_ceil(leaving_.size() + peers_.size() + 1));
  peers_.push_back(std::move(peer));
}

void ProtectionDomain::drop_peer(const PeerWriter& peer) noexcept {
  std::unique_lock lock(mutex_);
  const auto found =
      std::find_if(peers_.begin(), peers_.end(), [&](const auto& known) { return known.get() == &peer; });
  if (found == peers_.end()) return;
  leaving_.push_back(std::move(*found));
  peers_.erase(found);
  std::erase_if(leaving_, [](const auto& leaving) { return leaving->gone(); });
  lock.unlock();
  // A peer that touches freed memory ends its connection for it, so this comes after the touch.
  arena_.punch_free_ranges();
}

}  // namespace yonder::soft
