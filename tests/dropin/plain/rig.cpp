#include "rig.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>
#include <thread>

namespace plain {

void die(const char* call) {
  std::cerr << "failed: " << call << "; errno is " << errno_name(errno) << std::endl;
  _exit(1);
}

std::string errno_name(int number) {
  const char* name = number == 0 ? "0" : strerrorname_np(number);
  return name == nullptr ? std::to_string(number) : name;
}

Port::Port() {
  ibv_device** devices = MUST(ibv_get_device_list(nullptr));
  context = MUST(ibv_open_device(MUST(devices[0])));
  ibv_free_device_list(devices);
  domain = MUST(ibv_alloc_pd(context));
  for (;; ++gid_index) {
    MUST(ibv_query_gid(context, 1, gid_index, &gid));
    if (gid.global.subnet_prefix == 0 && gid.raw[10] == 0xff) return;
  }
}

Port::~Port() {
  MUST(ibv_dealloc_pd(domain));
  MUST(ibv_close_device(context));
}

ibv_ah_attr Port::route() const {
  return {.grh = {.dgid = gid, .sgid_index = gid_index, .hop_limit = 1}, .is_global = 1, .port_num = 1};
}

End::End(Port& own_port, const Shape& own_shape) : port(own_port), shape(own_shape) {
  region = MUST(ibv_reg_mr(port.domain, memory.data(), memory.size(), every_right));
  sends = MUST(ibv_create_cq(port.context, static_cast<int>(shape.depth), nullptr, nullptr, 0));
  ibv_cq_init_attr_ex queue{shape.depth, this, shape.channel, 0, IBV_WC_STANDARD_FLAGS};
  if (shape.extended) extended_receives = MUST(ibv_create_cq_ex(port.context, &queue));
  receives = shape.extended
                 ? ibv_cq_ex_to_cq(extended_receives)
                 : MUST(ibv_create_cq(port.context, static_cast<int>(shape.depth), this, shape.channel, 0));
  ibv_qp_init_attr_ex wanted{this, sends, receives, shape.shared, {shape.depth, shape.depth, 4, 4, 64}, shape.type};
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | (shape.extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
  wanted.pd = port.domain;
  wanted.send_ops_flags = shape.type == IBV_QPT_UD ? IBV_QP_EX_WITH_SEND : IBV_QP_EX_WITH_LOCAL_INV - 1;
  pair = MUST(ibv_create_qp_ex(port.context, &wanted));
}

End::~End() {
  if (pair != nullptr) MUST(ibv_destroy_qp(pair));
  MUST(ibv_destroy_cq(sends));
  MUST(ibv_destroy_cq(receives));
  MUST(ibv_dereg_mr(region));
}

void End::to_init() {
  ibv_qp_attr to{.qp_state = IBV_QPS_INIT, .qkey = queue_key, .qp_access_flags = shape.access, .port_num = 1};
  const int admission = shape.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  MUST(ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | admission));
}

void End::start(std::uint32_t peer) {
  to_init();
  const bool reliable = shape.type == IBV_QPT_RC;
  ibv_qp_attr to{IBV_QPS_RTR, {}, IBV_MTU_1024};
  to.rq_psn = to.sq_psn = 0x123456;
  to.dest_qp_num = peer;
  to.ah_attr = port.route();
  to.max_rd_atomic = to.max_dest_rd_atomic = 4;
  to.min_rnr_timer = 12;
  to.timeout = 16;
  to.retry_cnt = 6;  // rxe takes 7 for no limit.
  to.rnr_retry = shape.rnr_retry;
  const int path = shape.type == IBV_QPT_UD ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  MUST(ibv_modify_qp(pair, &to,
                     IBV_QP_STATE | path | (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)));
  to.qp_state = IBV_QPS_RTS;
  const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  MUST(ibv_modify_qp(pair, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | (reliable ? retries : 0)));
}

void End::move_to(ibv_qp_state state) {
  ibv_qp_attr to{state};
  MUST(ibv_modify_qp(pair, &to, IBV_QP_STATE));
}

std::string End::state() const {
  ibv_qp_attr now{};
  ibv_qp_init_attr ignored{};
  MUST(ibv_query_qp(pair, &now, IBV_QP_STATE, &ignored));
  return std::array{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}.at(now.qp_state);
}

ibv_sge End::put(std::size_t offset, const std::string& bytes) {
  bytes.copy(&memory[offset], bytes.size());
  return piece(offset, static_cast<std::uint32_t>(bytes.size()));
}

void End::receive(std::uint64_t id, std::vector<ibv_sge> pieces) {
  ibv_recv_wr work{id, nullptr, pieces.data(), static_cast<int>(pieces.size())};
  ibv_recv_wr* bad = nullptr;
  MUST(shape.shared == nullptr ? ibv_post_recv(pair, &work, &bad) : ibv_post_srq_recv(shape.shared, &work, &bad));
}

int End::post(ibv_send_wr work, std::vector<ibv_sge> pieces, const End* peer, std::size_t offset) {
  work.sg_list = pieces.data();
  work.num_sge = static_cast<int>(pieces.size());
  work.send_flags |= IBV_SEND_SIGNALED;
  if (peer != nullptr && work.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
    work.wr.atomic.remote_addr = peer->at(offset);
    work.wr.atomic.rkey = peer->region->rkey;
  } else if (peer != nullptr) {
    work.wr.rdma = {peer->at(offset), peer->region->rkey};
  }
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(pair, &work, &bad);
}

Couple::Couple(Port& port, const Shape& near_shape, const Shape& far_shape)
    : near(port, near_shape), far(port, far_shape) {
  near.start(far.pair->qp_num);
  far.start(near.pair->qp_num);
}

ibv_wc await_completion(ibv_cq* queue) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(patience_ms);
  ibv_wc completion{};
  while (ibv_poll_cq(queue, 1, &completion) != 1) {
    if (std::chrono::steady_clock::now() > deadline) die("waiting for a completion");
    std::this_thread::yield();
  }
  return completion;
}

std::string describe(const ibv_wc& completion) {
  std::string text = "[" + std::to_string(completion.wr_id) + " ";
  if (completion.status != IBV_WC_SUCCESS) return text + ibv_wc_status_str(completion.status) + "]";
  if ((completion.opcode & IBV_WC_RECV) == 0) {
    if (completion.opcode == IBV_WC_ATOMIC_WRITE) return text + "atomic write]";
    return text + std::array{"send", "write", "read", "swap", "add", "bind", "invalidate"}.at(completion.opcode) +
           "]";
  }
  text += (completion.opcode == IBV_WC_RECV ? "receive " : "notice ") + std::to_string(completion.byte_len);
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) text += " with " + std::to_string(ntohl(completion.imm_data));
  return text + "]";
}

bool is_readable(int descriptor, int milliseconds) {
  pollfd watched{descriptor, POLLIN, 0};
  return poll(&watched, 1, milliseconds) == 1;
}

void stop_blocking(int descriptor) { MUST(fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK)); }

}  // namespace plain
