#include "verbs/provider_faults.hpp"

#include <dlfcn.h>
#include <link.h>

#include <charconv>
#include <filesystem>

#include "verbs/handles.hpp"

namespace yonder::verbs {

/// The functions are in rdma-core's providers/, and the commits are its fixes.
ProviderFaults faults_of(Provider provider, std::optional<unsigned> release) noexcept {
  const auto before = [&](unsigned fixed) { return release && *release < fixed; };
  ProviderFaults faults;
  if (provider == Provider::mlx5) {
    faults.windows = before(41);  // set_bind_wr writes past the end of the ring (efad77085).
  } else if (provider == Provider::bnxt_re) {
    faults.atomics = before(47);          // bnxt_re_build_fna_sqe misplaces the addend (61773a85f).
    faults.shared_receives = before(64);  // bnxt_re_poll_flush_wqes crashes (3d65bd672).
    faults.resizing = true;               // If the kernel refuses, bnxt_re_resize_cq unmaps the live ring.
    if (!before(47) && before(57)) faults.most_inlined = 0;  // bnxt_re_copy_data_to_pb garbles them (9558f227b).
  } else if (provider == Provider::irdma) {
    faults.immediate_data = before(44);  // A Send with it completes as a Write (c8b3aca85).
  } else if (provider == Provider::hns && before(46)) {
    faults.most_inlined = 32;  // The queue has no room for more beside a short list (2aff0d550).
  }
  return faults;
}

std::optional<unsigned> release_in(std::string_view library) noexcept {
  constexpr std::string_view stem = "libibverbs.so.1.";
  const std::size_t name = library.rfind(stem);
  const std::size_t dot = name == std::string_view::npos ? name : library.find('.', name + stem.size());
  unsigned release = 0;
  if (dot == std::string_view::npos || std::from_chars(&library[dot] + 1, library.end(), release).ec != std::errc())
    return {};
  return release;
}

std::optional<unsigned> loaded_release() {
  const Handle<void, dlclose> library(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
  link_map* map = nullptr;
  if (!library || dlinfo(library.get(), RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  std::error_code unknown;
  return release_in(std::filesystem::canonical(map->l_name, unknown).native());
}

}  // namespace yonder::verbs
