#include "cli/cat/command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/admission.hpp"
#include "cli/cat/managed_pipe.hpp"
#include "cli/cat/plain_pipe.hpp"
#include "cli/exposure.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"

namespace yonder::cli::cat {
namespace {

/// The private data of both ends: a name and a version. A later version steps down to its peer's.
constexpr std::string_view greeting = "ycat\x01";

bool is_cat(std::span<const std::byte> private_data) {
  const auto name = std::as_bytes(std::span(greeting)).first(greeting.size() - 1);
  return private_data.size() >= greeting.size() && std::ranges::equal(private_data.first(name.size()), name);
}

Connection meet_peer(Context& context, const Options& options, const ConnectionOptions& connecting) {
  if (options.address) return finish(context, context.connect(options.address->to_string(), connecting));
  return accept_one(context, *options.listen, connecting, [&](auto private_data) -> std::string_view {
    if (options.plain) return is_managed_greeting(private_data) ? "this is yonder cat --plain; add --plain" : "";
    return is_cat(private_data) ? "" : "this is yonder cat, which talks only to another yonder cat";
  });
}

void carry_streams(const Options& options) {
  Streams streams;
  Context context(command_domain());
  const StopOnInterrupt stop(context);
  const std::size_t block_size = options.block_size.value_or(PlainPipe::default_block_size);
  ConnectionOptions connecting =
      options.plain ? PlainPipe::connection_options(block_size) : ManagedPipe::connection_options();
  connecting.connect_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout);
  connecting.private_data = std::as_bytes(std::span(greeting));
  connecting.tuning.crc = options.crc;
  Connection peer = meet_peer(context, options, connecting);

  const bool peer_is_cat = is_cat(peer.private_data());
  if (options.plain) return PlainPipe(context, std::move(peer), streams, block_size, peer_is_cat).run();
  if (!peer_is_cat) throw std::runtime_error(peer.peer_name() + " is not a yonder cat; check the port");
  ManagedPipe(context, std::move(peer), streams).run();
}

}  // namespace

int run(const Options& options) {
  try {
    carry_streams(options);
    return exit_done;
  } catch (const std::exception& error) {
    if (!interrupted()) throw;
    // Unlike other commands, cat may not exit with 0 here: that says that every byte has arrived.
    const bool connected = dynamic_cast<const Error*>(&error) == nullptr;
    print_note(fmt::format("yonder: {}", connected ? error.what() : "interrupted before a peer was connected"));
    return exit_failed;
  }
}

}  // namespace yonder::cli::cat
