// Address handles and multicast groups.
#include "dropin/objects.hpp"

namespace yonder::dropin {
namespace {

AddressHandle& create_address(Domain& parent, const ibv_ah_attr& route) {
  require(route.port_num == the_port, "the device has port 1 only");
  auto address = std::make_unique<AddressHandle>(parent, rdma::Endpoint{.gid = destination_of(route)});
  return Runtime::get().add(std::move(address), parent.owner, {&parent});
}

ibv_ah_attr route_back(std::uint8_t port, const ibv_wc& received, const ibv_grh* header) {
  require(port == the_port && (received.wc_flags & IBV_WC_GRH) != 0 && header != nullptr,
          "the way back needs port 1, and a datagram's completion and header");
  rdma::Completion completion{};
  completion.opcode = rdma::Opcode::receive;
  completion.length = sizeof(*header);
  completion.has_header = true;
  return route_to(rdma::Datagram(completion, std::as_bytes(std::span(header, 1))).sender.gid);
}

}  // namespace

rdma::Gid destination_of(const ibv_ah_attr& route) {
  return route.is_global != 0 ? gid_from(route.grh.dgid) : rdma::Gid();
}

ibv_ah_attr route_to(const rdma::Gid& gid) noexcept {
  ibv_ah_attr route{};
  route.grh.dgid = to_verbs(gid);
  route.grh.hop_limit = rdma::Path().hop_limit;
  route.is_global = 1;
  route.port_num = the_port;
  return route;
}

void attach(Pair& pair, const rdma::Gid& group) {
  pair.pair.attach({.gid = group});
  pair.groups.insert(group.bytes);
}

void detach(Pair& pair, const rdma::Gid& group) {
  require(pair.groups.erase(group.bytes) > 0, "the queue pair is not attached to that group");
  pair.pair.detach({.gid = group});
}

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* route) {
  return or_null([&] { return &create_address(ours(domain), *route); });
}

int ibv_init_ah_from_wc(ibv_context* /*context*/, std::uint8_t port, ibv_wc* received, ibv_grh* header,
                        ibv_ah_attr* out) {
  return or_minus_one([&] { *out = route_back(port, *received, header); });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* domain, ibv_wc* received, ibv_grh* header, std::uint8_t port) {
  return or_null([&] { return &create_address(ours(domain), route_back(port, *received, header)); });
}

int ibv_destroy_ah(ibv_ah* address) { return destroy(ours(address)); }

int ibv_attach_mcast(ibv_qp* pair, const ibv_gid* group, std::uint16_t /*lid*/) {
  return or_errno([&] { attach(ours(pair), gid_from(*group)); });
}

int ibv_detach_mcast(ibv_qp* pair, const ibv_gid* group, std::uint16_t /*lid*/) {
  return or_errno([&] { detach(ours(pair), gid_from(*group)); });
}

}  // extern "C"
}  // namespace yonder::dropin
