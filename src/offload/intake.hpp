#pragma once

#include <optional>
#include <utility>

#include "offload/detached.hpp"
#include "yonder/connection.hpp"

namespace yonder::offload {

/// One receive at a time. Messages that are there already are handled in one turn of the loop, so that what they
/// cause shares a system call.
class Intake {
 public:
  Intake() noexcept = default;
  Intake(const Intake&) = delete;
  Intake& operator=(const Intake&) = delete;
  ~Intake() { cancel(); }

  /// Gives the message if it is there. Otherwise the loop passes it to `later`, which may destroy this.
  template <class Later>
  std::optional<Result<Message>> receive(Connection& connection, Later later) {
    const Detached receiving = await(connection.receive(), std::move(later));
    if (!at_once_) waiting_ = receiving.frame;
    return std::exchange(at_once_, {});
  }
  [[nodiscard]] bool waits() const noexcept { return static_cast<bool>(waiting_); }
  void cancel() noexcept {
    if (waiting_) std::exchange(waiting_, {}).destroy();
  }

 private:
  template <class Later>
  Detached await(Operation<Message> receiving, Later later) {
    Result<Message> message = co_await receiving.as_result();
    if (std::exchange(waiting_, {})) {
      later(std::move(message));
    } else {
      at_once_.emplace(std::move(message));
    }
  }

  std::coroutine_handle<> waiting_;
  std::optional<Result<Message>> at_once_;
};

}  // namespace yonder::offload
