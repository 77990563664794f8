#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "yonder/offload/plugin.h"

namespace yonder::offload {

/// Append, scatter, gather and flush.
const yonder_plugin& builtin_operations() noexcept;

/// An open plugin.
class Plugin {
 public:
  /// Both throw an error that names the plugin and what is wrong with it.
  Plugin(const yonder_plugin* interface, const yonder_host& host);
  Plugin(const std::string& file, const yonder_host& host);
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin();

  [[nodiscard]] std::string address(const std::string& worker_address) const;

  yonder_plugin calls{};  ///< What the plugin's own structure is too short for is null.
  void* state = nullptr;
  std::optional<Clock::time_point> wake_time;  ///< For `progress`.

 private:
  struct Unload {
    void operator()(void* library) const noexcept;
  };

  void open(const yonder_plugin* interface, const yonder_host& host);

  std::unique_ptr<void, Unload> library_;
};

}  // namespace yonder::offload
