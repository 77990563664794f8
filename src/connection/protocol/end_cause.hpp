#pragma once

#include <optional>
#include <string_view>

#include "yonder/error.hpp"
#include "yonder/rdma/work.hpp"

namespace yonder::detail {

/// Three accounts of why a connection ends, best first: our own, the device's, and a failed request's.
struct EndCause {
  void note_failed_request(const rdma::Completion& completion, std::string_view device_name) noexcept;
  /// Whether the device has seen no more than a disconnect.
  [[nodiscard]] bool hung_up() const noexcept { return !device || device->code() == Errc::closed; }
  /// `orderly`: nothing that either side owes the other can have been lost. It then gives `closed`, unless a
  /// request was refused.
  [[nodiscard]] Error decide(bool orderly, std::string_view peer_name) const noexcept;

  std::optional<Error> own;
  std::optional<Error> device;
  std::optional<Error> request;
};

}  // namespace yonder::detail
