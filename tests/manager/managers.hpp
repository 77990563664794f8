#pragma once

#include <mutex>

#include "support/checks.hpp"
#include "support/memory.hpp"
#include "support/play.hpp"
#include "support/steps.hpp"
#include "support/variants.hpp"
#include "yonder/context.hpp"
#include "yonder/manager.hpp"

namespace yonder::test {

using Status = ConnectionInfo::Status;

class OnTransport : public testing::TestWithParam<Variant> {
 protected:
  static std::string any_port() { return address_on(GetParam().transport); }
};

inline Error expect_call_fails(Call call, Errc code, Place place = Place::current()) {
  return expect_error(call.result().status, code, place);
}

/// Two managers of one process, with a connection between them.
struct ManagerPair {
  explicit ManagerPair(const std::string& where, const ManagerConfig& for_client = {},
                       const ManagerConfig& for_server = {})
      : server(for_server),
        client(for_client),
        address(server.listen(where)),
        to_server(client.connect(address).wait().connection),
        to_client(server.accept().wait().connection) {}

  /// Opens fresh, zeroed memory of the server to the client.
  Remote open(std::size_t size, Access access = Access::read | Access::write) {
    memory = server.allocate(size);
    fill_with(memory.bytes(), 0);
    grant = server.grant(to_client, memory, access).wait().grant;
    return grant.remote();
  }

  ConnectionManager server;
  ConnectionManager client;
  std::string address;
  ConnectionId to_server;
  ConnectionId to_client;
  Buffer memory;
  Grant grant;
};

/// What callbacks were given, on whatever thread.
template <class T>
class Gathered {
 public:
  auto sink() {
    return [this](T item) {
      const std::lock_guard lock(mutex_);
      items_.push_back(std::move(item));
    };
  }
  std::size_t size() {
    const std::lock_guard lock(mutex_);
    return items_.size();
  }
  /// Waits for `count`, and takes all.
  std::vector<T> take(std::size_t count) {
    sleep_until([&] { return size() >= count; });
    const std::lock_guard lock(mutex_);
    return std::exchange(items_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<T> items_;
};

/// A coroutine type that is not the library's. It starts at once, and frees itself.
struct Detached {
  struct promise_type {
    static Detached get_return_object() noexcept { return {}; }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    static void unhandled_exception() noexcept { std::terminate(); }
  };
};

}  // namespace yonder::test
