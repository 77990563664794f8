// What does not work in the providers of rdma-core that distributions still ship.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace yonder::verbs {

enum class Provider : std::uint8_t { other, mlx5, bnxt_re, irdma, hns };

/// A feature with a fault is left unused.
struct ProviderFaults {
  bool windows = false;
  bool atomics = false;
  bool shared_receives = false;
  bool immediate_data = false;
  bool resizing = false;  ///< Of completion queues.
  std::optional<std::uint32_t> most_inlined{};

  bool operator==(const ProviderFaults&) const = default;
};

/// An unknown release counts as the newest. Fixes that a stable branch has taken are not considered.
ProviderFaults faults_of(Provider provider, std::optional<unsigned> release) noexcept;

/// 44 for ".../libibverbs.so.1.14.44.0". rdma-core has no call that tells.
std::optional<unsigned> release_in(std::string_view library) noexcept;
/// That of the libibverbs in this process.
std::optional<unsigned> loaded_release();

}  // namespace yonder::verbs
