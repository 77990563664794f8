#include "cli/bench/queue_link.hpp"

#include <fmt/core.h>

#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/units.hpp"

namespace yonder::cli::bench {
namespace {

rdma::MemoryRegion make_region(const rdma::ProtectionDomain& domain, const Plan& plan, const OwnArea& own,
                               Access access) {
  if (plan.memory == Memory::adopted) return {domain, own.bytes(), access};
  return {domain, plan.area_size(), access};
}

}  // namespace

QueueLink::QueueLink(Session& session) : session_(session), own_source_(session.plan), own_target_(session.plan) {
  const Plan& plan = session.plan;
  rdma::Link link = open_link();
  const rdma::Device device = link.device();
  const rdma::ProtectionDomain domain(device);
  const Access rights = plan.test == Test::atomic_lat ? Access::atomic : Access::read | Access::write;
  source_ = make_region(domain, plan, own_source_, Access::local_write);
  target_ = make_region(domain, plan, own_target_, rights | Access::local_write);

  // A verified write is followed by a read.
  const rdma::QueueLimits limits{.send_depth = 2 * plan.depth + 8, .receive_depth = plan.depth + 8};
  completions_.emplace(engine_, device, limits.send_depth + limits.receive_depth);
  pair_.emplace(domain, std::move(link), *completions_, *completions_, 0, limits);
}

rdma::Link QueueLink::open_link() {
  const Transport transport = session_.peer.transport();
  const std::string path = session_.socket_path.empty() ? "" : session_.socket_path + ".q";
  if (session_.role == Role::server) {
    SocketAddress address = session_.peer.local_address();
    address.port = 0;
    listener_.emplace(engine_, transport, address, 0,
                      rdma::ListenOptions{.socket_path = path, .expose_pool_to_other_users = exposes_pool()});
    finish(session_.context, session_.tell(std::to_string(listener_->address().port)));
    return std::move(*await_event(rdma::EventType::connect_request).request);
  }
  SocketAddress address = session_.peer.peer_address();
  address.port = static_cast<std::uint16_t>(parse_count(session_.hear(), path.empty() ? 1 : 0, UINT16_MAX));
  rdma::RouteOptions options{.socket_path = path, .expose_pool_to_other_users = exposes_pool()};
  options.tuning.crc = session_.plan.crc;
  rdma::Link link(engine_, transport, address, 0, options);
  await_event(rdma::EventType::route_resolved);
  return link;
}

void QueueLink::establish() {
  if (session_.role == Role::server) {
    pair_->accept();
  } else {
    pair_->connect();
  }
  await_event(rdma::EventType::established);
  listener_.reset();
  // A peer on an iWARP NIC says "verbs".
  if (session_.exchange(to_string(pair_->transport())) == "iwarp") pair_->assume_soft_peer();
}

rdma::Event QueueLink::await_event(rdma::EventType type) {
  for (;;) {
    while (auto event = engine_.poll()) {
      if (event->error) throw_about_peer(*event->error);
      if (event->type == type) return std::move(*event);
    }
    session_.check();
    engine_.wait(std::chrono::milliseconds(5));
  }
}

void QueueLink::post(std::span<const rdma::SendRequest> requests) {
  if (const Errc error = pair_->post_send(requests).error; error != Errc::ok) fail("posting a request", error);
  ++sends_in_flight;
}

void QueueLink::post(std::span<const rdma::ReceiveRequest> requests) {
  if (const Errc error = pair_->post_receive(requests).error; error != Errc::ok) fail("posting a receive", error);
}

void QueueLink::reap() {
  std::array<rdma::Completion, 64> completions;
  for (const rdma::Completion& completion : std::span(completions).first(completions_->poll(completions))) {
    if (completion.status != Errc::ok) fail("a request", completion.status);
    if (completion.opcode == rdma::Opcode::receive) {
      ++received;
    } else {
      --sends_in_flight;
    }
  }
}

void QueueLink::fail(const char* what, Errc code) {
  session_.check();
  while (const auto event = engine_.poll()) {
    if (event->error) throw_about_peer(*event->error);
  }
  throw_about_peer({code, fmt::format("{} failed: {}", what, make_error_code(code).message())});
}

void QueueLink::throw_about_peer(const Error& error) const {
  throw error.prefixed(fmt::format("the queue pair to {}", session_.peer.peer_address().host()));
}

}  // namespace yonder::cli::bench
