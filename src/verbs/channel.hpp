#pragma once

#include "base/list.hpp"
#include "verbs/device.hpp"

namespace yonder::verbs {

class CompletionQueue;
class Engine;

/// A completion channel of libibverbs.
class NativeChannel {
 public:
  explicit NativeChannel(std::shared_ptr<Device> device);

  [[nodiscard]] ibv_comp_channel* get() const noexcept { return native_.get(); }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  /// Tells the queue of the next waiting event, and returns whether there was one.
  bool dispatch() noexcept;

 private:
  std::shared_ptr<Device> device_;
  Handle<ibv_comp_channel, ibv_destroy_comp_channel> native_;
  Borrowed descriptor_;
};

/// The user's channel. It adds to the device's notifications those of completions that the device never made.
class Channel final : public device::Channel {
 public:
  Channel(std::shared_ptr<Engine> owner, const std::shared_ptr<Device>& nic);

  [[nodiscard]] int descriptor() const noexcept override { return both_.get(); }
  std::optional<std::uint64_t> take() noexcept override;
  [[nodiscard]] void* native_handle() const noexcept override { return native_->get(); }

  [[nodiscard]] const std::shared_ptr<NativeChannel>& native() const noexcept { return native_; }
  void notify(CompletionQueue& queue) noexcept;

 private:
  std::shared_ptr<Engine> engine_;
  std::shared_ptr<NativeChannel> native_;
  List<CompletionQueue, Channel> fired_;
  Signal signal_;
  bool raised_ = false;
  Epoll both_;
};

}  // namespace yonder::verbs
