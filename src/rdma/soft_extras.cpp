#include "rdma/soft_extras.hpp"

#include "rdma/engine_state.hpp"
#include "rdma/internals.hpp"
#include "soft/queues/queue_pair.hpp"
#include "soft/soft.hpp"

namespace yonder::rdma {

int event_descriptor_of(Engine& engine) { return soft::event_descriptor_of(Internals::live(engine)->part(true)); }

SocketAddress local_address_of(const Link& request) { return soft::local_address_of(*Internals::live(request)); }

std::uint64_t count_unpolled(CompletionQueue& queue) noexcept {
  return static_cast<soft::CompletionQueue&>(*Internals::state(queue)).count_unpolled();
}

bool has_unpolled_success(QueuePair& pair) noexcept {
  auto& queues = static_cast<soft::QueuePair&>(*Internals::state(pair));
  const soft::BiasedLock::Guard guard(queues.reactor().lock());
  return queues.has_unpolled_success();
}

void insist_on_disconnects(QueuePair& pair) noexcept {
  auto& queues = static_cast<soft::QueuePair&>(*Internals::state(pair));
  const soft::BiasedLock::Guard guard(queues.reactor().lock());
  queues.insists_on_disconnects = true;
}

void change_access(MemoryRegion& region, const ProtectionDomain& domain, Access access) noexcept {
  static_cast<soft::ProtectionDomain&>(*Internals::state(domain)).change_access(*Internals::state(region), access);
}

void invalidate_with(SendRequest& send, std::uint32_t key) noexcept {
  send.immediate = key;
  send.operand = soft::invalidating_operand;
}

TaggedWindow::TaggedWindow(const ProtectionDomain& domain)
    : domain_(std::static_pointer_cast<soft::ProtectionDomain>(Internals::live(domain))),
      key_(domain_->reserve_tagged_keys()) {}

TaggedWindow::~TaggedWindow() { domain_->release_tagged_keys(key_); }

bool TaggedWindow::bound() const noexcept {
  soft::KeyView view;
  return domain_->keys().load(key_, view);
}

void TaggedWindow::bind(std::uint8_t tag, std::span<std::byte> memory, std::uint64_t address, Access access,
                        QueuePair* pair) noexcept {
  soft::KeyFields fields{address, memory.size(), address_of(memory.data()), static_cast<std::uint64_t>(access)};
  if (pair != nullptr) {
    fields.rights |= static_cast<soft::QueuePair&>(*Internals::state(*pair)).serial() << 8 |
                     static_cast<std::uint64_t>(soft::peer_may_invalidate);
  }
  key_ = (key_ & ~0xffU) | tag;
  domain_->set_tagged_key(key_, &fields);
}

void TaggedWindow::invalidate() noexcept { domain_->set_tagged_key(key_, nullptr); }

}  // namespace yonder::rdma
