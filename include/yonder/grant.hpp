#pragma once

#include <memory>

#include "yonder/buffer.hpp"
#include "yonder/operation.hpp"
#include "yonder/remote.hpp"

namespace yonder {

namespace detail {
class GrantState;
}

/// Keeps a buffer open to peers under a key of its own. It may move to, and end on, any thread.
///
/// Destruction ends the key. If a shm peer is still inside a copy, the pool keeps that memory aside until it is
/// out.
class YONDER_API Grant {
 public:
  Grant() noexcept = default;
  Grant(Grant&&) noexcept = default;
  Grant& operator=(Grant&&) noexcept = default;
  ~Grant() = default;

  /// What a peer needs to reach the memory. It stays readable after a revoke.
  [[nodiscard]] const Remote& remote() const noexcept { return remote_; }

  /// On success the key reads and writes nothing, and the grant has let go of its buffer. If a stopped shm peer is
  /// inside a copy, it fails with `timed_out` at the deadline (by default 10 s), and may be tried again.
  Operation<> revoke();

 private:
  friend detail::Internals;
  std::shared_ptr<detail::GrantState> state_;
  Remote remote_;
};

}  // namespace yonder
