#include "dropin/system/rdma_core.hpp"

#include <rdma/rdma_cma.h>

#include <span>

#include "dropin/runtime.hpp"
#include "dropin/system/next.hpp"

namespace yonder::dropin {
namespace {

void* system_symbol(const char* name) noexcept {
  const char* file = std::string_view(name).starts_with("rdma_") ? "librdmacm.so.1" : "libibverbs.so.1";
  void* library = YONDER_NEXT(dlopen)(file, RTLD_LAZY);
  return library == nullptr ? nullptr : dlsym(library, name);
}

template <CallName Name, class Result, class... Arguments>
Result ask_system(Arguments... arguments) noexcept {
  static const auto call = reinterpret_cast<Result (*)(Arguments...)>(system_symbol(Name.text));
  if (call != nullptr) return call(arguments...);
  unsupported(Name.text);
  if constexpr (std::is_pointer_v<Result>) return "unknown";
  return {};
}

}  // namespace

verbs_ex_private* refusing_provider(ibv_device& device) noexcept {
  // What a provider calls to allocate its context. It has had this form since rdma-core 18.
  using Allocate = void* (*)(ibv_device*, int descriptor, std::size_t size, void* offset, std::uint32_t driver);
  const auto allocate = reinterpret_cast<Allocate>(system_symbol("_verbs_init_and_alloc_context"));
  constexpr std::size_t words = 1024;
  auto* made =
      static_cast<void**>(allocate == nullptr ? nullptr : allocate(&device, -1, words * sizeof(void*), nullptr, 0));
  if (made == nullptr) return nullptr;
  leave_alone(made);
  // A verbs_context grows at its front, and ends in an ibv_context, which starts with the device.
  for (void*& word : std::span(made, words)) {
    if (word == &device) return verbs_get_ctx(reinterpret_cast<ibv_context*>(&word))->priv;
  }
  return nullptr;
}

// These take no object, so the system's own serve. They are here for programs that look them up with dlsym.
extern "C" {

using Text = const char*;
Text ibv_event_type_str(ibv_event_type type) { return ask_system<"ibv_event_type_str", Text>(type); }
Text ibv_node_type_str(ibv_node_type type) { return ask_system<"ibv_node_type_str", Text>(type); }
Text ibv_port_state_str(ibv_port_state state) { return ask_system<"ibv_port_state_str", Text>(state); }
Text ibv_wc_status_str(ibv_wc_status status) { return ask_system<"ibv_wc_status_str", Text>(status); }
Text rdma_event_str(rdma_cm_event_type type) { return ask_system<"rdma_event_str", Text>(type); }
int ibv_rate_to_mbps(ibv_rate rate) { return ask_system<"ibv_rate_to_mbps", int>(rate); }
int ibv_rate_to_mult(ibv_rate rate) { return ask_system<"ibv_rate_to_mult", int>(rate); }
ibv_rate mbps_to_ibv_rate(int rate) { return ask_system<"mbps_to_ibv_rate", ibv_rate>(rate); }
ibv_rate mult_to_ibv_rate(int rate) { return ask_system<"mult_to_ibv_rate", ibv_rate>(rate); }

}  // extern "C"
}  // namespace yonder::dropin
