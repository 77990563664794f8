#include <array>
#include <memory>

#include "cli/check/command.hpp"
#include "cli/commands.hpp"
#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"

namespace yonder::cli {
namespace {

constexpr std::array<std::string_view, 3> grant_method_names{"automatic", "window", "registration"};

int run_check(check::Options options) {
  if (options.listen && options.address) throw UsageError("check takes a server's address or --listen, not both");
  if (std::optional<Address>& address = options.listen ? options.listen : options.address; address) {
    if (options.transport && address->transport && options.transport != address->transport) {
      throw UsageError("--transport contradicts the address");
    }
    if (options.transport) address->transport = options.transport;
  }
  if (!options.listen) return check::run_client(options);
  Context context(Domain(check::domain_options(options)));
  const StopOnInterrupt stop(context);
  Listener listener = check::listen_for_checks(context, *options.listen, options);
  announce_listening(listener.address());
  check::serve(context, listener);
  return exit_done;
}

}  // namespace

void declare_check(Command& program) {
  using namespace std::chrono_literals;
  const auto options = std::make_shared<check::Options>();
  const auto address = address_with(check::default_port);
  Command command =
      program.add("check", "Verify every kind of operation on a device",
                  "  yonder check                                   both ends here, on each transport\n"
                  "  yonder check --listen verbs://:7175            on one host, and on another:\n"
                  "  yonder check verbs://HOST");
  command.value("address", "ADDRESS", options->address, address, "The server; the port defaults to 7175");
  command.value("--listen", "ADDRESS", options->listen, address, "Be the server");
  command.value("--transport", "NAME", options->transport, transport_named, "Only shm, verbs or iwarp");
  command.value("--device", "NAME", options->device, as_typed, "verbs: NAME[:PORT[:GID_INDEX]]");
  command.value("--grants", "METHOD", options->grants, one_of<GrantMethod>(grant_method_names),
                "verbs: automatic, window or registration, for this end");
  command.value("--timeout", "TIME", options->timeout, time_in(1ms, 24h), "For each check (default: 10s)");
  command.flag("--json", options->json, "Print an object for each check");
  declare_exposure(command);
  command.runs([=] { return run_check(*options); });
}

}  // namespace yonder::cli
