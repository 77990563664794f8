#include "cli/admission.hpp"

#include <fmt/core.h>

#include "cli/interrupt.hpp"
#include "cli/output.hpp"

namespace yonder::cli {

bool is_managed_greeting(std::span<const std::byte> private_data) noexcept {
  return private_data.size() >= 24 && private_data[0] == std::byte{0x79} && private_data[1] == std::byte{0xd0};
}

Connection accept_one(Context& context, const Address& address, const ConnectionOptions& options,
                      const Objection& objection) {
  Listener listener = context.listen(address.to_string(), {.connection = options, .manual_accept = true});
  announce_listening(listener.address());
  for (;;) {
    ConnectRequest request = finish(context, listener.next_request());
    const std::string_view reason = objection(request.private_data());
    if (reason.empty()) return finish(context, context.accept(std::move(request)));
    print_note(fmt::format("turned {} away: {}", request.peer_name(), reason));
    request.reject(reason);
  }
}

}  // namespace yonder::cli
