// Protection domains and memory regions.
#include <sys/mman.h>

#include "dropin/objects.hpp"
#include "rdma/soft_extras.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace yonder::dropin {
namespace {

constexpr unsigned known_access = changed_by_peers | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                                  IBV_ACCESS_OPTIONAL_RANGE;

/// A NIC's driver refuses memory that it cannot pin. Here such memory would crash the program later.
void check_mapped(void* start, std::size_t length, bool writable) {
  if (length == 0) return;
  const std::size_t offset = address_of(start) % static_cast<std::size_t>(getpagesize());
  require(within(address_of(start), length, ~std::uint64_t{0}), "the memory wraps around");
  std::byte* page = pointer_to(address_of(start) - offset);
  // Before Linux 5.14, only whether it is mapped can be told.
  const bool can_populate = madvise(page, 0, MADV_POPULATE_READ) == 0;
  const int result = can_populate
                         ? madvise(page, offset + length, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)
                         : msync(page, offset + length, MS_ASYNC);
  if (result != 0) fail(EFAULT, "the memory is not mapped, or not with the rights asked for");
}

void check_access(void* start, std::size_t length, unsigned flags) {
  if ((flags & IBV_ACCESS_ON_DEMAND) != 0) fail_as_unsupported("IBV_ACCESS_ON_DEMAND");
  const bool writable = (flags & IBV_ACCESS_LOCAL_WRITE) != 0;
  require((flags & ~known_access) == 0, "unknown access flags");
  require(writable || (flags & changed_by_peers) == 0, "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE");
  check_mapped(start, length, writable);
}

rdma::MemoryRegion register_memory(Domain& domain, void* start, std::size_t length, std::uint64_t address,
                                   unsigned flags) {
  check_access(start, length, flags);
  return {domain.domain, Bytes(static_cast<std::byte*>(start), length), access_from(flags),
          (flags & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : address};
}

}  // namespace

void Region::describe(Domain& parent, unsigned access) noexcept {
  static_cast<ibv_mr&>(*this) = {parent.context,        &parent, region.bytes().data(),
                                 region.bytes().size(), 0,       region.local_key(),
                                 region.remote_key()};
  flags = access;
}

Access access_from(unsigned flags) noexcept {
  const auto right = [&](unsigned flag, Access access) { return (flags & flag) != 0 ? access : Access::none; };
  return right(IBV_ACCESS_LOCAL_WRITE, Access::local_write) | right(IBV_ACCESS_REMOTE_WRITE, Access::write) |
         right(IBV_ACCESS_REMOTE_READ, Access::read) | right(IBV_ACCESS_REMOTE_ATOMIC, Access::atomic);
}

Domain& create_domain(Context& context) { return Runtime::get().add(std::make_unique<Domain>(context), &context); }

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return or_null([&] { return &create_domain(ours(context)); });
}

int ibv_dealloc_pd(ibv_pd* domain) { return destroy(ours(domain)); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t length, std::uint64_t address, unsigned flags) {
  return or_null([&] {
    Domain& parent = ours(domain);
    auto region = std::make_unique<Region>(parent, register_memory(parent, start, length, address, flags), flags);
    return &Runtime::get().add(std::move(region), parent.owner, {&parent});
  });
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* domain, void* start, std::size_t length, std::uint64_t address, int flags) {
  return ibv_reg_mr_iova2(domain, start, length, address, static_cast<unsigned>(flags));
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* start, std::size_t length, int flags) {
  return ibv_reg_mr_iova2(domain, start, length, address_of(start), static_cast<unsigned>(flags));
}

int ibv_rereg_mr(ibv_mr* theirs, int changes, ibv_pd* domain, void* start, std::size_t length, int flags) {
  const int error = or_errno([&] {
    auto& region = static_cast<Region&>(*theirs);
    require((changes & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0, "unknown flags");
    Domain& parent = ours((changes & IBV_REREG_MR_CHANGE_PD) != 0 ? domain : region.pd);
    require(parent.owner == region.owner, "the protection domain belongs to another context");
    const unsigned access =
        (changes & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? static_cast<unsigned>(flags) : region.flags;
    require_no_windows(region);
    if ((changes & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
      region.region = register_memory(parent, start, length, address_of(start), access);
    } else if (&parent != region.pd || ((access ^ region.flags) & IBV_ACCESS_ZERO_BASED) != 0) {
      region.region = register_memory(parent, region.addr, region.length, region.region.address(), access);
    } else {
      check_access(region.addr, region.length, access);
      rdma::change_access(region.region, parent.domain, access_from(access));
    }
    --std::exchange(region.parents.front(), &parent)->users;
    ++parent.users;
    region.describe(parent, access);
  });
  // That code tells the caller that the region is as it was.
  return error == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;
}

int ibv_dereg_mr(ibv_mr* theirs) {
  return or_errno([&] {
    auto& region = static_cast<Region&>(*theirs);
    require_no_windows(region);
    Runtime::get().destroy(region);
  });
}

}  // extern "C"
}  // namespace yonder::dropin
