// Finds rdma-core's calls as NCCL and TensorPipe do, and writes from one queue pair to another.
// Each argument is another library to load.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

static void* found(void* address) {
  if (address == NULL) puts(dlerror()), exit(1);
  return address;
}

#define VERBS(call) ((__typeof__(&call))found(dlvsym(verbs, #call, "IBVERBS_1.1")))
#define MANAGER(call) ((__typeof__(&call))found(dlsym(manager, #call)))

int main(int count, char** arguments) {
  for (int i = 1; i < count; ++i) found(dlopen(arguments[i], RTLD_NOW));
  void* verbs = found(dlopen("libibverbs.so.1", RTLD_NOW));
  void* manager = found(dlopen("librdmacm.so.1", RTLD_NOW));
  struct ibv_context** contexts = MANAGER(rdma_get_devices)(NULL);
  struct ibv_device** devices = VERBS(ibv_get_device_list)(NULL);
  MUST(contexts != NULL && devices != NULL && contexts[0]->device == devices[0]);

  struct ibv_context* context = VERBS(ibv_open_device)(devices[0]);
  struct ibv_pd* domain = VERBS(ibv_alloc_pd)(context);
  struct ibv_cq* queue = VERBS(ibv_create_cq)(context, 2, NULL, NULL, 0);
  static char memory[2][8] = {"written"};
  const int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  struct ibv_mr* region = VERBS(ibv_reg_mr)(domain, memory, sizeof(memory), rights);
  struct ibv_qp_init_attr shape = {NULL, queue, queue, NULL, {1, 1, 1, 1, 0}, IBV_QPT_RC, 1};
  struct ibv_qp* pairs[] = {VERBS(ibv_create_qp)(domain, &shape), VERBS(ibv_create_qp)(domain, &shape)};
  MUST(region != NULL && pairs[0] != NULL && pairs[1] != NULL);

  struct ibv_qp_attr to = {.path_mtu = IBV_MTU_1024,
                           .qp_access_flags = rights,
                           .ah_attr = {.is_global = 1, .port_num = 1},
                           .port_num = 1};
  MUST(VERBS(ibv_query_gid)(context, 1, 0, &to.ah_attr.grh.dgid) == 0);
  const int masks[] = {
      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
          IBV_QP_MIN_RNR_TIMER,
      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
  for (to.qp_state = IBV_QPS_INIT; to.qp_state <= IBV_QPS_RTS; ++to.qp_state) {
    for (int i = 0; i < 2; ++i) {
      to.dest_qp_num = pairs[1 - i]->qp_num;
      MUST(VERBS(ibv_modify_qp)(pairs[i], &to, IBV_QP_STATE | masks[to.qp_state - IBV_QPS_INIT]) == 0);
    }
  }

  struct ibv_sge piece = {(uintptr_t)memory[0], sizeof(memory[0]), region->lkey};
  struct ibv_send_wr* bad = NULL;
  struct ibv_send_wr work = {.sg_list = &piece,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_WRITE,
                             .wr.rdma = {(uintptr_t)memory[1], region->rkey}};
  MUST(ibv_post_send(pairs[0], &work, &bad) == 0);
  struct ibv_wc done;
  while (ibv_poll_cq(queue, 1, &done) == 0) continue;
  printf("%s: %s, %s\n", VERBS(ibv_get_device_name)(devices[0]), VERBS(ibv_wc_status_str)(done.status), memory[1]);
  MUST(VERBS(ibv_destroy_qp)(pairs[0]) == 0 && dlclose(manager) == 0 && dlclose(verbs) == 0);
}
