#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "connection/loop/context_state.hpp"
#include "connection/memory/grant_state.hpp"
#include "rdma/registration.hpp"

namespace yonder {
namespace {

using detail::DomainState;
using detail::GrantState;
using detail::Internals;

/// It is made on first use and ends with its last user.
struct DefaultDomain {
  std::mutex mutex;
  std::weak_ptr<DomainState> state;
};

class Share final : public detail::ValuedOperation<Grant> {
 public:
  Share(std::shared_ptr<DomainState> domain, Buffer buffer, Access access) noexcept
      : ValuedOperation(nullptr), domain_(std::move(domain)), buffer_(std::move(buffer)), access_(access) {}

 private:
  void begin() noexcept override {
    try {
      Grant grant;
      Internals::state(grant) = std::make_shared<GrantState>(domain_, std::move(buffer_), access_);
      Internals::remote(grant) = Internals::state(grant)->share();
      succeed(std::move(grant));
    } catch (...) {
      fail(current_error());
    }
  }
  [[nodiscard]] std::string describe() const override { return "share"; }
  [[nodiscard]] DomainState* domain() const noexcept override { return domain_.get(); }

  std::shared_ptr<DomainState> domain_;
  Buffer buffer_;
  Access access_;
};

Buffer adoption_of(std::unique_ptr<detail::Extent> extent, std::shared_ptr<DomainState> domain) {
  auto* block = new detail::Block;
  block->references = block->handles = 1;
  block->extent = extent.release();
  block->domain = std::move(domain);
  return Internals::buffer(block, block->extent->bytes().data(), block->extent->bytes().size());
}

}  // namespace

Domain::Domain(const DomainOptions& options) : state_(make_owned_here<DomainState>(options)) {}

Domain Domain::process_default() {
  auto& shared = per_process<DefaultDomain>();
  const std::lock_guard lock(shared.mutex);
  if (auto state = shared.state.lock()) return Domain(std::move(state));
  Domain fresh;
  shared.state = fresh.state_;
  return fresh;
}

Buffer Domain::allocate(std::size_t size, std::size_t alignment) const {
  return state_->pool.allocate(size, alignment, state_);
}

Buffer Domain::adopt(std::span<std::byte> memory, const AdoptOptions& options) const {
  if (memory.empty()) return {};
  if (memory.data() == nullptr)
    throw make_error(Errc::invalid_argument, "cannot adopt {} bytes at a null pointer", memory.size());
  return adoption_of(std::make_unique<detail::Extent>(memory, !options.read_only), state_);
}

Buffer Domain::adopt_file(int descriptor, std::uint64_t offset, std::size_t size,
                          const AdoptOptions& options) const {
  if (size == 0) return {};
  rdma::MemoryRegion region = rdma::map_file(
      state_->soft.protection, {descriptor, offset, size, !options.read_only, options.allow_unsealed});
  return adoption_of(std::make_unique<detail::Extent>(std::move(region), !options.read_only), state_);
}

Buffer Domain::adopt(std::span<const std::byte> memory, const AdoptOptions& options) const {
  AdoptOptions read_only = options;
  read_only.read_only = true;
  return adopt(std::span(const_cast<std::byte*>(memory.data()), memory.size()), read_only);
}

Operation<Grant> Domain::share(const Buffer& buffer, Access access) const {
  return detail::make_operation<Grant, Share>(state_, buffer, access);
}

Buffer Domain::resolve(const LocalRange& range) const {
  return range.length == 0 ? Buffer() : state_->pool.local_keys.resolve(range);
}

std::uint64_t Domain::trim() const noexcept { return state_->pool.trim(); }
PoolStatistics Domain::pool_statistics() const { return state_->pool.statistics(); }

}  // namespace yonder
