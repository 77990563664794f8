#include <memory>

#include "c/boundary.hpp"

namespace yonder::c {
namespace {

/// `grant` was made beforehand, so that nothing can fail after the call has succeeded.
yonder_completion convert(Completion ended, std::unique_ptr<yonder_grant> grant) noexcept {
  yonder_completion completion{static_cast<yonder_connection>(ended.connection), ended.bytes, ended.value, {}, {}};
  if (!ended.status) {
    report(ended.status.error(), &completion.error);
  } else if (grant) {
    grant->grant = std::move(ended.grant);
    completion.grant = grant.release();
  }
  return completion;
}

/// `make` is given the manager and the transfer's options, and returns the call.
template <class Make>
yonder_errc perform(const yonder_manager* manager, yonder_connection connection, const yonder_call_options* given,
                    yonder_completion* out, Make make, bool grants = false) noexcept {
  yonder_completion completion{connection, 0, 0, {}, {}};
  try {
    constexpr std::size_t first_size = offsetof(yonder_call_options, user_data) + sizeof(void*);
    const yonder_call_options options = options_of(given, first_size, "yonder_call_options");
    if (grants && options.callback == nullptr) required(out, "the completion, which is to hold the grant,");
    auto grant = grants ? std::make_unique<yonder_grant>() : nullptr;
    Call call = make(manager_of(manager), TransferOptions{options.fenced, options.unconfirmed});
    if (options.timeout_ms != 0) call = std::move(call).within(std::chrono::milliseconds(options.timeout_ms));
    if (options.callback == nullptr) {
      completion = convert(call.result(), std::move(grant));
    } else {
      // Before the start, since the callback may free what `out` is part of.
      if (out != nullptr) *out = completion;
      call.then([options, grant = std::move(grant)](Completion ended) mutable {
        const yonder_completion result = convert(std::move(ended), std::move(grant));
        options.callback(&result, options.user_data);
      });
      return YONDER_ERRC_OK;
    }
  } catch (...) {
    report(current_error(), &completion.error);
  }
  if (out != nullptr) *out = completion;
  return completion.error.code;
}

Remote part_of(const yonder_remote* remote, std::uint64_t offset, std::uint64_t size) {
  return unwrap(required(remote, "the remote")).slice(offset, size);
}

}  // namespace
}  // namespace yonder::c

using namespace yonder::c;
using yonder::ConnectionId;
using yonder::ConnectionManager;
using yonder::TransferOptions;

yonder_errc yonder_connect(yonder_manager* manager, const char* address, const yonder_call_options* options,
                           yonder_completion* completion) {
  return perform(manager, 0, options, completion, [&](const ConnectionManager& owner, TransferOptions) {
    return owner.connect(required(address, "the address"));
  });
}

yonder_errc yonder_accept(yonder_manager* manager, const yonder_call_options* options,
                          yonder_completion* completion) {
  return perform(manager, 0, options, completion,
                 [](const ConnectionManager& owner, TransferOptions) { return owner.accept(); });
}

yonder_errc yonder_close(yonder_manager* manager, yonder_connection connection, const yonder_call_options* options,
                         yonder_completion* completion) {
  return perform(manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions) {
    return owner.close(ConnectionId{connection});
  });
}

yonder_errc yonder_send(yonder_manager* manager, yonder_connection connection, yonder_slice message,
                        const yonder_call_options* options, yonder_completion* completion) {
  return perform(manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions) {
    return owner.send(ConnectionId{connection}, buffer_of(message));
  });
}

yonder_errc yonder_send_bytes(yonder_manager* manager, yonder_connection connection, const void* bytes, size_t size,
                              const yonder_call_options* options, yonder_completion* completion) {
  return perform(manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions) {
    return owner.send(ConnectionId{connection}, bytes_at(bytes, size));
  });
}

yonder_errc yonder_receive(yonder_manager* manager, yonder_connection connection, yonder_slice into,
                           const yonder_call_options* options, yonder_completion* completion) {
  return perform(manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions) {
    return owner.receive(ConnectionId{connection}, buffer_of(into));
  });
}

yonder_errc yonder_write(yonder_manager* manager, yonder_connection connection, yonder_slice from,
                         const yonder_remote* to, uint64_t offset, const yonder_call_options* options,
                         yonder_completion* completion) {
  return perform(
      manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions how) {
        return owner.write(ConnectionId{connection}, buffer_of(from), part_of(to, offset, from.size), how);
      });
}

yonder_errc yonder_read(yonder_manager* manager, yonder_connection connection, yonder_slice into,
                        const yonder_remote* from, uint64_t offset, const yonder_call_options* options,
                        yonder_completion* completion) {
  return perform(
      manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions how) {
        return owner.read(ConnectionId{connection}, buffer_of(into), part_of(from, offset, into.size), how);
      });
}

yonder_errc yonder_fetch_add(yonder_manager* manager, yonder_connection connection, const yonder_remote* word,
                             uint64_t offset, uint64_t addend, const yonder_call_options* options,
                             yonder_completion* completion) {
  return perform(manager, connection, options, completion,
                 [&](const ConnectionManager& owner, TransferOptions how) {
                   return owner.fetch_add(ConnectionId{connection}, part_of(word, offset, 8), addend, how);
                 });
}

yonder_errc yonder_compare_swap(yonder_manager* manager, yonder_connection connection, const yonder_remote* word,
                                uint64_t offset, uint64_t expected, uint64_t desired,
                                const yonder_call_options* options, yonder_completion* completion) {
  return perform(
      manager, connection, options, completion, [&](const ConnectionManager& owner, TransferOptions how) {
        return owner.compare_swap(ConnectionId{connection}, part_of(word, offset, 8), expected, desired, how);
      });
}

yonder_errc yonder_grant_access(yonder_manager* manager, yonder_connection connection, yonder_slice memory,
                                unsigned access, const yonder_call_options* options,
                                yonder_completion* completion) {
  const auto grant = [&](const ConnectionManager& owner, TransferOptions) {
    if (access > (YONDER_ACCESS_READ | YONDER_ACCESS_WRITE | YONDER_ACCESS_ATOMIC))
      throw yonder::make_error(yonder::Errc::invalid_argument, "{} is not a sum of YONDER_ACCESS_ flags", access);
    return owner.grant(ConnectionId{connection}, buffer_of(memory), static_cast<yonder::Access>(access));
  };
  return perform(manager, connection, options, completion, grant, true);
}
