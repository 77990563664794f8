// The calls of rdma-core 59 to 65. The headers that this is built with may or may not declare them, so each has a
// name and types of its own here, and gets its symbol from a label.
#include <sys/mman.h>

#include "dropin/cm/identifier.hpp"

namespace yonder::dropin::newer {

/// `ibv_buf`, which programs cannot look into.
struct Buffer final : Object {
  Buffer(Domain& parent, std::size_t size) : domain(parent), length(size) {
    start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) fail(errno, "cannot allocate the buffer");
  }
  ~Buffer() override { munmap(start, length); }

  Domain& domain;
  const std::size_t length;
  void* start = nullptr;
};

/// `ibv_mr_init_attr`. Only the fields that `mask` names are there.
struct RegionOptions {
  static constexpr std::uint64_t has_iova = 1;
  static constexpr std::uint64_t has_address = 2;
  static constexpr std::uint64_t has_buffer = 32;

  std::size_t length;
  int access;
  std::uint64_t mask;
  std::uint64_t iova;
  void* address;
  int descriptor;
  std::uint64_t descriptor_offset;
  void* dma_handle;
  Buffer* buffer;
};

// RDMA_CM_EVENT_ADDRINFO_RESOLVED, RDMA_CM_EVENT_ADDRINFO_ERROR and RDMA_CM_EVENT_USER.
constexpr int address_info_resolved = 16;
constexpr int address_info_failed = 17;
constexpr int user_event = 18;

/// An older header's enumeration cannot hold these types, and its event lacks `param.arg`.
void push_event(Identifier& id, int type, int status, std::uint64_t argument) {
  auto event = Identifier::make_event(id, {}, status);
  event->param = {};
  std::memcpy(&event->event, &type, sizeof(type));
  std::memcpy(&event->param, &argument, sizeof(argument));
  id.events->push(std::move(event));
}

int query_port_speed(ibv_context* context, std::uint32_t port, std::uint64_t* speed) asm("ibv_query_port_speed");
int query_port_speed(ibv_context* /*context*/, std::uint32_t port, std::uint64_t* speed) {
  return or_errno([&] {
    require(port == the_port, "the device has port 1 only");
    *speed = 25;  // In 100 Mb/s, what ibv_query_port says.
  });
}

void* allocate_buffer(ibv_pd* domain, std::size_t size, Buffer** out) asm("ibv_alloc_buf");
void* allocate_buffer(ibv_pd* domain, std::size_t size, Buffer** out) {
  return or_null([&] {
    Domain& parent = ours(domain);
    *out = &Runtime::get().add(std::make_unique<Buffer>(parent, size), nullptr);
    return (*out)->start;
  });
}

void free_buffer(Buffer* buffer) asm("ibv_free_buf");
void free_buffer(Buffer* buffer) { destroy(*buffer); }

int export_buffer(Buffer* buffer) asm("ibv_export_buf_dmabuf_fd");
int export_buffer(Buffer* /*buffer*/) {
  return or_minus_one([] { fail(ENODATA, "the buffer is no dma-buf"); });
}

ibv_mr* register_with_options(ibv_pd* domain, const RegionOptions* wanted) asm("ibv_reg_mr_ex");
ibv_mr* register_with_options(ibv_pd* domain, const RegionOptions* wanted) {
  const auto has = [&](std::uint64_t fields) { return (wanted->mask & fields) != 0; };
  const auto check = [&] {
    if (has(~(RegionOptions::has_iova | RegionOptions::has_address | RegionOptions::has_buffer))) {
      fail_as_unsupported("ibv_reg_mr_ex with a dma-buf or a DMA handle");
    }
    require(has(RegionOptions::has_address), "the region has no address");
    if (!has(RegionOptions::has_buffer)) return;
    const Buffer* buffer = wanted->buffer;
    require(buffer != nullptr && &buffer->domain == domain &&
                within(address_of(wanted->address) - address_of(buffer->start), wanted->length, buffer->length),
            "the memory is not in a buffer of that protection domain");
  };
  if (or_errno(check) != 0) return nullptr;
  return ibv_reg_mr_iova2(domain, wanted->address, wanted->length,
                          has(RegionOptions::has_iova) ? wanted->iova : address_of(wanted->address),
                          static_cast<unsigned>(wanted->access));
}

ibv_mr* register_buffer(ibv_pd* domain, Buffer* buffer, void* start, std::size_t length,
                        int access) asm("ibv_reg_buf_mr");
ibv_mr* register_buffer(ibv_pd* domain, Buffer* buffer, void* start, std::size_t length, int access) {
  const RegionOptions wanted{
      length, access, RegionOptions::has_address | RegionOptions::has_buffer, 0, start, -1, 0, nullptr, buffer};
  return register_with_options(domain, &wanted);
}

/// It asks the resolver before it returns, and then reports the result as an event.
int resolve_address_info(rdma_cm_id* id, const char* node, const char* service,
                         const rdma_addrinfo* hints) asm("rdma_resolve_addrinfo");
int resolve_address_info(rdma_cm_id* id, const char* node, const char* service, const rdma_addrinfo* hints) {
  constexpr int by_subnet_administrator = 0x10;  // RAI_SA
  const auto check = [&] {
    require(id != nullptr, "the identifier is missing");
    if (ours(id).address_info) fail(EBUSY, "the last result has not been fetched");
    if (hints != nullptr && (hints->ai_flags & by_subnet_administrator) != 0) fail_as_unsupported("RAI_SA");
  };
  if (or_errno(check) != 0) return -1;
  rdma_addrinfo* found = nullptr;
  const int status = rdma_getaddrinfo(node, service, hints, &found);
  const auto report = [&] {
    ours(id).address_info.reset(found);
    push_event(ours(id), status == 0 ? address_info_resolved : address_info_failed, status, 0);
  };
  return or_errno(report) != 0 ? -1 : await_outcome(ours(id));
}

int query_address_info(rdma_cm_id* id, rdma_addrinfo** out) asm("rdma_query_addrinfo");
int query_address_info(rdma_cm_id* id, rdma_addrinfo** out) {
  return or_minus_one([&] {
    require(id != nullptr && out != nullptr, "an argument is missing");
    if (!ours(id).address_info) fail(ENOENT, "nothing has been resolved");
    *out = ours(id).address_info.release();
  });
}

int write_event(rdma_cm_id* id, int type, int status, std::uint64_t argument) asm("rdma_write_cm_event");
int write_event(rdma_cm_id* id, int type, int status, std::uint64_t argument) {
  return or_minus_one([&] {
    require(type == user_event, "a program can write only RDMA_CM_EVENT_USER");
    push_event(ours(id), type, status, argument);
  });
}

// What is not supported. The arguments are ignored, so they are not declared.
#define YONDER_REFUSE(call, Result, result) \
  Result refuse_##call() asm(#call);        \
  Result refuse_##call() { return unsupported(#call), result; }

YONDER_REFUSE(ibv_alloc_dmah, void*, nullptr)
YONDER_REFUSE(ibv_dealloc_dmah, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_dm_export_dmabuf_fd, int, -1)
YONDER_REFUSE(ibv_create_comp_cntr, void*, nullptr)
YONDER_REFUSE(ibv_destroy_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_set_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_set_err_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_inc_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_inc_err_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_read_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_read_err_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(ibv_qp_attach_comp_cntr, int, EOPNOTSUPP)
YONDER_REFUSE(repoll_create, int, -1)
YONDER_REFUSE(repoll_ctl, int, -1)
YONDER_REFUSE(repoll_wait, int, -1)

int query_counter_limits(ibv_context* context, void* limits, std::size_t size) asm("_ibv_query_comp_cntr_caps");
int query_counter_limits(ibv_context* /*context*/, void* limits, std::size_t size) {
  std::memset(limits, 0, size);
  return unsupported("ibv_query_comp_cntr_caps");
}

}  // namespace yonder::dropin::newer
