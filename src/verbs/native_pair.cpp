#include "verbs/native_pair.hpp"

#include <dlfcn.h>

#include "verbs/failure.hpp"

// rdma-core builds that provider only where DMA is coherent.
#if __has_include(<infiniband/mlx5dv.h>)
#include <infiniband/mlx5dv.h>
#endif

namespace yonder::verbs {
namespace {

/// mlx5 delivers a small message inside its completion, and ibv_poll_cq then copies it to the receive's address
/// with no look at the key (copy_to_scat in rdma-core's providers/mlx5/qp.c). That would write to revoked memory,
/// or take a region's chosen address for a pointer. Only the provider's own call can turn it off.
ibv_qp* create_queue_pair(ProtectionDomain& domain, ibv_qp_init_attr& attributes) noexcept {
#if __has_include(<infiniband/mlx5dv.h>)
  // libibverbs has loaded the provider, and other hosts need not have it.
  const Handle<void, dlclose> provider(domain.nic().traits.mlx5 ? dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD)
                                                                : nullptr);
  if (provider) {
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, &attributes, offsetof(ibv_qp_init_attr_ex, comp_mask));
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = domain.native();
    mlx5dv_qp_init_attr own{};
    own.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    own.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
    const auto create = reinterpret_cast<decltype(&mlx5dv_create_qp)>(dlsym(provider.get(), "mlx5dv_create_qp"));
    return create(domain.nic().context(), &extended, &own);
  }
#endif
  return ibv_create_qp(domain.native(), &attributes);
}

}  // namespace

void NativePair::create(rdma::QueuePairType type, rdma::QueueLimits& limits) {
  if (shared && type == rdma::QueuePairType::unreliable) {
    throw Error(Errc::unsupported, "on verbs, only reliable and datagram queue pairs can share a receive queue");
  }
  const Device& nic = domain->nic();
  ibv_qp_init_attr attributes{};
  attributes.qp_context = static_cast<EventContext*>(this);
  attributes.send_cq = sends->queue.get();
  attributes.recv_cq = receives->queue.get();
  attributes.qp_type = std::array{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}[static_cast<std::size_t>(type)];
  if (shared) attributes.srq = shared->queue.get();
  const auto succeeds_with = [&](const ibv_qp_cap& wanted) {
    attributes.cap = wanted;
    errno = EINVAL;  // bnxt_re sets none for a type or size that it lacks.
    queue_pair.reset(create_queue_pair(*domain, attributes));
    return queue_pair != nullptr;
  };

  // Verbs has no query for the inline limit, and some devices round a wish up unchecked.
  for (limits.inline_size = std::min(limits.inline_size, nic.traits.faults.most_inlined.value_or(longest_inline));;
       limits.inline_size /= 2) {
    if (succeeds_with({.max_send_wr = limits.send_depth * nic.traits.expansion,
                       .max_recv_wr = limits.receive_depth,
                       .max_send_sge = std::max(limits.send_list_length, 1U),
                       .max_recv_sge = limits.receive_list_length,
                       .max_inline_data = limits.inline_size})) {
      // hns lowers it, and succeeds (set_ext_sge_param in rdma-core's providers/hns/hns_roce_u_verbs.c).
      limits.inline_size = std::min(limits.inline_size, attributes.cap.max_inline_data);
      return;
    }
    if (limits.inline_size == 0) break;
  }
  const int error = errno;
  if (error == EINVAL && succeeds_with({1, 1, 1, 1, 0})) {
    queue_pair.reset();
    throw make_error(Errc::invalid_argument,
                     "{} has no room for a send_depth of {} with lists of {} pieces; lower one of the two",
                     nic.name(), limits.send_depth, limits.send_list_length);
  }
  if (type == rdma::QueuePairType::unreliable && (error == EINVAL || error == EOPNOTSUPP)) {
    throw make_error(Errc::unsupported, "{} has no unreliable connected queue pairs", nic.name());
  }
  throw call_error("ibv_create_qp", nic.name(), error);
}

}  // namespace yonder::verbs
