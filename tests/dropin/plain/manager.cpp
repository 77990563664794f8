// The connection manager, with event channels and without.
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <chrono>
#include <cstring>
#include <future>
#include <list>
#include <thread>
#include <utility>

#include "rig.hpp"

namespace plain {
namespace {

sockaddr_in address_at(const Port& port, std::uint16_t number) {
  sockaddr_in address{AF_INET, number};
  std::memcpy(&address.sin_addr, &port.gid.raw[12], 4);
  return address;
}

rdma_conn_param saying(const std::string& text) {
  return {text.data(), static_cast<std::uint8_t>(text.size()), 1, 1, 0, 7, 7};
}

ibv_qp_init_attr small_pair(ibv_qp_type type) {
  return {.cap = {4, 4, 1, 1, 16}, .qp_type = type, .sq_sig_all = 1};
}

/// An identifier with a channel of its own.
struct Party {
  explicit Party(rdma_port_space space) { MUST(rdma_create_id(channel, &id, this, space)); }
  Party(const Party&) = delete;
  ~Party() {
    for (rdma_cm_id* each : {child, id}) {
      if (each != nullptr) rdma_destroy_ep(each);
    }
    rdma_destroy_event_channel(channel);
  }

  /// InfiniBand pads private data with zeros, so it is read as a string.
  std::string hear() {
    rdma_cm_event* event = nullptr;
    if (!is_readable(channel->fd, patience_ms)) die("waiting for the connection manager");
    MUST(rdma_get_cm_event(channel, &event));
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) child = event->id;
    if (event->id->context != this) die("the event's context");
    std::string text = std::string(rdma_event_str(event->event)) + " " + std::to_string(event->status);
    const auto* data = static_cast<const char*>(event->param.conn.private_data);
    const std::size_t size = data == nullptr ? 0 : strnlen(data, event->param.conn.private_data_len);
    if (size > 0) text += " '" + (size > 20 ? std::to_string(size) + " bytes" : std::string(data, size)) + "'";
    datagrams = event->param.ud;
    MUST(rdma_ack_cm_event(event));
    return text;
  }

  std::uint16_t listen(const Port& port) {
    sockaddr_in address = address_at(port, 0);
    MUST(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
    MUST(rdma_listen(id, 4));
    return rdma_get_src_port(id);
  }

  template <class Address>
  void call(Address address, const std::string& text) {
    MUST(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), patience_ms));
    const std::string resolved = hear();
    MUST(rdma_resolve_route(id, 5000));
    say("resolving", resolved, hear());
    ibv_qp_init_attr wanted = small_pair(id->qp_type);
    MUST(rdma_create_qp(id, nullptr, &wanted));
    rdma_conn_param parameters = saying(text);
    MUST(rdma_connect(id, &parameters));
  }

  void accept(const std::string& text) {
    ibv_qp_init_attr wanted = small_pair(child->qp_type);
    MUST(rdma_create_qp(child, nullptr, &wanted));
    rdma_conn_param parameters = saying(text);
    MUST(rdma_accept(child, &parameters));
  }

  rdma_event_channel* channel = MUST(rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
  rdma_cm_id* child = nullptr;
  rdma_ud_param datagrams{};
};

void establish(const Port& port, Party& client, Party& server) {
  client.call(address_at(port, server.listen(port)), "");
  server.hear();
  server.accept("");
  for (Party* party : {&client, &server}) party->hear();
}

void connect_and_disconnect(const Port& port) {
  Party server(RDMA_PS_TCP);
  Party client(RDMA_PS_TCP);
  sockaddr_in address = address_at(port, server.listen(port));
  say("a port in use", outcome(rdma_bind_addr(client.id, reinterpret_cast<sockaddr*>(&address))));
  say("a connect without a route", outcome(rdma_connect(client.id, nullptr)));
  client.call(address, std::string(56, 'q'));
  say("server", server.hear());
  say("the same port at both ends", rdma_get_src_port(server.child) == rdma_get_dst_port(client.id));
  server.accept(std::string(196, 'a'));
  say("client", client.hear());
  say("server", server.hear());
  MUST(rdma_disconnect(client.id));
  say("server", server.hear());
  MUST(rdma_disconnect(server.child));
  say("client", client.hear());
  stop_blocking(client.channel->fd);
  rdma_cm_event* event = nullptr;
  say("without blocking", outcome(rdma_get_cm_event(client.channel, &event)));
}

void be_turned_down(const Port& port) {
  sockaddr_in address{};
  {
    Party server(RDMA_PS_TCP);
    Party client(RDMA_PS_TCP);
    address = address_at(port, server.listen(port));
    client.call(address, "may I");
    say("server", server.hear());
    MUST(rdma_reject(server.child, "no", 2));
    say("client", client.hear());
  }
  Party client(RDMA_PS_TCP);
  client.call(address, "anyone");
  say("with no listener", client.hear());
}

void find_a_datagram_pair(const Port& port) {
  Party server(RDMA_PS_UDP);
  Party client(RDMA_PS_UDP);
  client.call(address_at(port, server.listen(port)), "where");
  say("server", server.hear());
  server.accept("here");
  say("client", client.hear());
  say("its number and key", client.datagrams.qp_num == server.child->qp->qp_num,
      client.datagrams.qkey == RDMA_UDP_QKEY);
}

rdma_cm_id* make_endpoint(const Port& port, std::uint16_t number, int flags) {
  std::array<char, INET_ADDRSTRLEN> host{};
  inet_ntop(AF_INET, &port.gid.raw[12], host.data(), host.size());
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* found = nullptr;
  MUST(rdma_getaddrinfo(host.data(), std::to_string(number).c_str(), &hints, &found));
  ibv_qp_init_attr wanted = small_pair(IBV_QPT_RC);
  rdma_cm_id* id = nullptr;
  MUST(rdma_create_ep(&id, found, nullptr, &wanted));
  rdma_freeaddrinfo(found);
  return id;
}

void talk_without_events(const Port& port) {
  rdma_cm_id* listener = make_endpoint(port, 0, RAI_PASSIVE);
  MUST(rdma_listen(listener, 1));
  std::thread client([&] {
    rdma_cm_id* id = make_endpoint(port, ntohs(rdma_get_src_port(listener)), 0);
    MUST(rdma_connect(id, nullptr));
    std::string text = "synchronous";
    MUST(rdma_post_send(id, nullptr, text.data(), text.size(), nullptr, IBV_SEND_INLINE));
    ibv_wc sent{};
    MUST(rdma_get_send_comp(id, &sent) - 1);
    MUST(rdma_disconnect(id));
    rdma_destroy_ep(id);
  });
  rdma_cm_id* id = nullptr;
  MUST(rdma_get_request(listener, &id));
  std::array<char, 16> text{};
  ibv_mr* region = MUST(rdma_reg_msgs(id, text.data(), text.size()));
  MUST(rdma_post_recv(id, nullptr, text.data(), text.size(), region));
  MUST(rdma_accept(id, nullptr));
  ibv_wc received{};
  MUST(rdma_get_recv_comp(id, &received) - 1);
  say("an endpoint", describe(received), text.data());
  MUST(rdma_disconnect(id));
  client.join();
  MUST(rdma_dereg_mr(region));
  rdma_destroy_ep(id);
  rdma_destroy_ep(listener);
}

void destroy_one_queue_once(const Port& port) {
  Party party(RDMA_PS_TCP);
  rdma_cm_id* id = party.id;
  sockaddr_in address = address_at(port, 0);
  MUST(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)));
  ibv_comp_channel* channel = MUST(ibv_create_comp_channel(id->verbs));
  ibv_qp_init_attr wanted = small_pair(IBV_QPT_RC);
  id->send_cq = id->recv_cq = wanted.send_cq = wanted.recv_cq =
      MUST(ibv_create_cq(id->verbs, 8, nullptr, channel, 0));
  MUST(rdma_create_qp(id, nullptr, &wanted));
  rdma_destroy_qp(id);
  say("one queue in both places", errno_name(ibv_destroy_comp_channel(channel)));
}

void listen_on_each_family(const Port& port) {
  Party six(RDMA_PS_TCP);
  Party four(RDMA_PS_TCP);
  int only = 1;
  MUST(rdma_set_option(six.id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only, sizeof(only)));
  sockaddr_in6 ipv6{AF_INET6, htons(7000)};
  sockaddr_in ipv4{AF_INET, ipv6.sin6_port};
  MUST(rdma_bind_addr(six.id, reinterpret_cast<sockaddr*>(&ipv6)));
  say("IPv4 beside IPv6 alone", outcome(rdma_bind_addr(four.id, reinterpret_cast<sockaddr*>(&ipv4))));
  for (Party* server : {&six, &four}) MUST(rdma_listen(server->id, 1));
  Party first(RDMA_PS_TCP);
  first.call(address_at(port, ipv4.sin_port), "four");
  say("its listener", four.hear());
  Party second(RDMA_PS_TCP);
  ipv6.sin6_addr = in6addr_loopback;
  second.call(ipv6, "six");
  say("its listener", six.hear());
}

void end_after_the_last_message(const Port& port, bool polls) {
  Party server(RDMA_PS_TCP);
  Party client(RDMA_PS_TCP);
  establish(port, client, server);
  std::array<char, 8> room{};
  ibv_mr* region = MUST(rdma_reg_msgs(server.child, room.data(), room.size()));
  MUST(rdma_post_recv(server.child, nullptr, room.data(), room.size(), region));
  std::string text = "last";
  MUST(rdma_post_send(client.id, nullptr, text.data(), text.size(), nullptr, IBV_SEND_INLINE));
  next(client.id->send_cq);
  const auto start = std::chrono::steady_clock::now();
  MUST(rdma_disconnect(client.id));
  if (polls) say("the last message is polled", next(server.child->recv_cq));
  say("server", server.hear());
  if (!polls)
    say("it has waited for the poll", std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(500));
  MUST(rdma_dereg_mr(region));
}

/// Each server has a Send that it never receives. The larger one does not fit the wire.
void end_behind_a_send(const Port& port) {
  std::vector<char> bytes(32 << 20);
  std::list<Party> servers;
  std::list<Party> clients;
  for (const std::size_t size : {std::size_t{8}, bytes.size()}) {
    Party& server = servers.emplace_back(RDMA_PS_TCP);
    Party& client = clients.emplace_back(RDMA_PS_TCP);
    establish(port, client, server);
    ibv_mr* region = MUST(rdma_reg_msgs(client.id, bytes.data(), size));
    MUST(rdma_post_send(client.id, nullptr, bytes.data(), size, region, 0));
    MUST(rdma_disconnect(client.id));
    MUST(rdma_dereg_mr(region));
  }
  for (Party& server : servers) say("behind a send", server.hear());
}

/// The client's queue pair is still in RESET when it connects.
void connect_by_number(Port& port, ibv_qp_type type) {
  ibv_cq* queue = MUST(ibv_create_cq(port.context, 16, nullptr, nullptr, 0));
  ibv_qp_init_attr wanted = small_pair(type);
  wanted.send_cq = wanted.recv_cq = queue;
  const std::array pairs{MUST(ibv_create_qp(port.domain, &wanted)), MUST(ibv_create_qp(port.domain, &wanted))};
  {
    Party server(RDMA_PS_TCP);
    Party client(RDMA_PS_TCP);
    sockaddr_in address = address_at(port, server.listen(port));
    MUST(rdma_resolve_addr(client.id, nullptr, reinterpret_cast<sockaddr*>(&address), patience_ms));
    client.hear();
    MUST(rdma_resolve_route(client.id, patience_ms));
    client.hear();
    const std::string text = "by number";
    rdma_conn_param parameters = saying(text);
    parameters.qp_num = pairs[0]->qp_num;
    MUST(rdma_connect(client.id, &parameters));
    say("server", server.hear());
    parameters.qp_num = pairs[1]->qp_num;
    MUST(rdma_accept(server.child, &parameters));
    say("client", client.hear());
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      ibv_qp_attr attributes{.qp_state = state};
      int mask = 0;
      MUST(rdma_init_qp_attr(client.id, &attributes, &mask));
      if (type == IBV_QPT_RC) MUST(ibv_modify_qp(pairs[0], &attributes, mask));
    }
    MUST(rdma_establish(client.id));
    say("server", server.hear());
    MUST(rdma_disconnect(client.id));
    say("both", client.hear(), server.hear());
  }
  for (ibv_qp* pair : pairs) MUST(ibv_destroy_qp(pair));
  MUST(ibv_destroy_cq(queue));
}

void destroy_beside_a_reader(const Port& port) {
  Party server(RDMA_PS_TCP);
  Party client(RDMA_PS_TCP);
  client.call(address_at(port, server.listen(port)), "");
  server.hear();
  server.accept("");
  rdma_cm_id* const id = std::exchange(client.id, nullptr);
  std::promise<void> seen;
  const std::jthread reader([&] {
    client.hear();
    MUST(rdma_disconnect(id));
    if (is_readable(client.channel->fd, patience_ms)) seen.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));  // As if it had lost the core.
    say("a reader beside the destroy", client.hear());
  });
  seen.get_future().wait();
  rdma_destroy_ep(id);
}

}  // namespace

void soft_manager(Port& port) {
  destroy_one_queue_once(port);
  listen_on_each_family(port);
  for (const bool polls : {true, false}) end_after_the_last_message(port, polls);
  end_behind_a_send(port);
  destroy_beside_a_reader(port);
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) connect_by_number(port, type);
}

void manager(Port& port) {
  connect_and_disconnect(port);
  be_turned_down(port);
  find_a_datagram_pair(port);
  talk_without_events(port);
}

}  // namespace plain
