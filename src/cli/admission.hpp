// For commands that look at a client before they accept it.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "yonder/context.hpp"

namespace yonder::cli {

/// Whether the private data that a plain listener got is the greeting of a client in managed mode, which
/// docs/protocols.md describes. Accepting such a client would only have it hang up.
bool is_managed_greeting(std::span<const std::byte> private_data) noexcept;

/// Why a client with this private data is turned away, or nothing.
using Objection = std::function<std::string_view(std::span<const std::byte> private_data)>;

/// Listens, says so, and stops listening at the first client that meets no objection. Ctrl-C ends it.
Connection accept_one(Context& context, const Address& address, const ConnectionOptions& options,
                      const Objection& objection);

}  // namespace yonder::cli
