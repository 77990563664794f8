// The calls that rdma-core has gained up to version 65, built with that version's headers.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(condition) ((condition) ? (void)0 : (printf("failed: %s; %m\n", #condition), exit(1)))

// Under another name, dlopen gives rdma-core's own library. Its calls stand for those of a later version, which
// would get there with the soft device's objects.
static void* own_library(const char* path) {
  char name[32];
  snprintf(name, sizeof(name), "/proc/self/fd/%d", open(path, O_RDONLY));
  return dlopen(name, RTLD_NOW);
}
#define CALL(library, call) ((__typeof__(&call))dlsym(library, #call))

static struct rdma_cm_event* expect(struct rdma_cm_id* id, enum rdma_cm_event_type type) {
  struct rdma_cm_event* event = NULL;
  MUST(rdma_get_cm_event(id->channel, &event) == 0 && event->event == type && event->id == id);
  return event;
}

int main(int count, char** paths) {
  struct ibv_context* context = ibv_open_device(ibv_get_device_list(NULL)[0]);
  struct ibv_pd* domain = ibv_alloc_pd(context);
  uint64_t speed = 0;
  MUST(ibv_query_port_speed(context, 1, &speed) == 0 && speed == 25);

  struct ibv_buf* buffer = NULL;
  char* bytes = ibv_alloc_buf(domain, 8192, &buffer);
  MUST(bytes != NULL && ibv_reg_buf_mr(domain, buffer, bytes + 1, 8192, 0) == NULL);
  struct ibv_mr* region = ibv_reg_buf_mr(domain, buffer, bytes + 64, 100, IBV_ACCESS_LOCAL_WRITE);
  MUST(region != NULL && region->addr == bytes + 64 && region->length == 100 && ibv_dereg_mr(region) == 0);
  struct ibv_mr_init_attr wanted = {.length = 10, .comp_mask = IBV_REG_MR_MASK_ADDR, .addr = bytes};
  region = ibv_reg_mr_ex(domain, &wanted);
  MUST(region != NULL && region->addr == bytes && region->length == 10 && ibv_dereg_mr(region) == 0);
  ibv_free_buf(buffer);
  struct ibv_dmah_init_attr handle = {0};
  MUST(ibv_alloc_dmah(context, &handle) == NULL && errno == EOPNOTSUPP);
  struct ibv_comp_cntr_caps counters;
  MUST(ibv_query_comp_cntr_caps(context, &counters) == EOPNOTSUPP);

  struct rdma_cm_id* id = NULL;
  MUST(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) == 0);
  MUST(rdma_resolve_addrinfo(id, "127.0.0.1", "7471", NULL) == 0);
  rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ADDRINFO_RESOLVED));
  struct rdma_addrinfo* entry = NULL;
  MUST(rdma_query_addrinfo(id, &entry) == 0 &&
       ((struct sockaddr_in*)entry->ai_dst_addr)->sin_port == htobe16(7471));
  rdma_freeaddrinfo(entry);
  MUST(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 42) == 0 && expect(id, RDMA_CM_EVENT_USER)->param.arg == 42);

  MUST(count == 3);
  void* verbs = own_library(paths[1]);
  void* manager = own_library(paths[2]);
  MUST(verbs != NULL && manager != NULL);
  MUST(CALL(verbs, ibv_query_port_speed)(context, 1, &speed) == EOPNOTSUPP);
  MUST(CALL(verbs, ibv_alloc_dmah)(context, &handle) == NULL);
  MUST(CALL(verbs, ibv_reg_mr_ex)(domain, &wanted) == NULL);
  MUST(CALL(verbs, _ibv_query_comp_cntr_caps)(context, &counters, sizeof(counters)) == EOPNOTSUPP);
  MUST(CALL(manager, rdma_write_cm_event)(id, RDMA_CM_EVENT_USER, 0, 42) == -1);
  puts("all held");
}
