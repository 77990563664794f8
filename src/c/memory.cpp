#include <algorithm>
#include <memory>

#include "c/boundary.hpp"
#include "yonder/context.hpp"

using namespace yonder::c;

yonder_errc yonder_allocate(yonder_manager* manager, size_t size, yonder_buffer** buffer, yonder_error* error) {
  return guarded(error, [&] {
    *required(buffer, "the place for the buffer") = nullptr;
    *buffer = new yonder_buffer{manager_of(manager).allocate(size)};
  });
}

yonder_errc yonder_adopt(yonder_manager* manager, void* memory, size_t size, yonder_buffer** buffer,
                         yonder_error* error) {
  return guarded(error, [&] {
    *required(buffer, "the place for the buffer") = nullptr;
    *buffer =
        new yonder_buffer{manager_of(manager).domain().adopt(std::span(static_cast<std::byte*>(memory), size))};
  });
}

void* yonder_buffer_data(const yonder_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->buffer.data();
}
void yonder_buffer_release(yonder_buffer* buffer) { delete buffer; }

yonder_remote yonder_remote_make(uint64_t address, uint64_t size, uint32_t key) {
  return wrap({address, size, key});
}
uint64_t yonder_remote_address(const yonder_remote* remote) { return unwrap(remote).address(); }
uint64_t yonder_remote_size(const yonder_remote* remote) { return unwrap(remote).size(); }
uint32_t yonder_remote_key(const yonder_remote* remote) { return unwrap(remote).key(); }

size_t yonder_remote_encode(const yonder_remote* remote, void* bytes) {
  std::size_t size = 0;
  guarded(nullptr, [&] {
    const std::vector<std::byte> encoded = unwrap(remote).encode();
    std::ranges::copy(encoded, static_cast<std::byte*>(required(bytes, "the place for the bytes")));
    size = encoded.size();
  });
  return size;
}

yonder_errc yonder_remote_decode(const void* bytes, size_t size, yonder_remote* remote, yonder_error* error) {
  return guarded(error, [&] {
    *required(remote, "the place for the remote") = wrap(yonder::Remote::decode(bytes_at(bytes, size)));
  });
}

yonder_remote yonder_grant_remote(const yonder_grant* grant) {
  return wrap(grant == nullptr ? yonder::Remote() : grant->grant.remote());
}

yonder_errc yonder_revoke(yonder_grant* grant, yonder_error* error) {
  const std::unique_ptr<yonder_grant> owned(grant);
  return guarded(error, [&] {
    // A callback on an event loop may not wait. Destruction ends the key all the same.
    if (owned && yonder::Context::current() == nullptr) owned->grant.revoke().wait();
  });
}
