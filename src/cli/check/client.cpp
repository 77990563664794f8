// Runs the checks against a server, or against one of its own for each transport, and reports on each.
#include <fmt/core.h>

#include <list>

#include "cli/check/checks.hpp"
#include "cli/interrupt.hpp"
#include "cli/json.hpp"
#include "cli/key_file.hpp"
#include "cli/output.hpp"
#include "cli/process.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"
#include "yonder/rdma.hpp"

namespace yonder::cli::check {
namespace {

struct Subject {
  Address address;  ///< With its transport.
  rdma::DeviceAttributes device;
};

struct Tally {
  std::size_t passed = 0;
  std::size_t failed = 0;
  std::size_t skipped = 0;
};

/// Verbs takes no loopback address, so there it is the host's first that a device has.
Listener listen_here(Context& context, Transport transport, const Options& options) {
  if (transport != Transport::verbs) return listen_for_checks(context, {transport, "127.0.0.1", 0}, options);
  std::string reason = "the host has no address";
  for (const rdma::PortAttributes& port : rdma::Device::soft().ports()) {
    for (const rdma::GidEntry& entry : port.gids) {
      try {
        return listen_for_checks(context, {transport, entry.address.host(), 0}, options);
      } catch (const Error& error) {
        if (error.code() != Errc::no_device) throw;
        reason = error.what();
      }
    }
  }
  throw Error(Errc::no_device, reason);
}

rdma::DeviceAttributes device_towards(Transport transport, const SocketAddress& peer, const Options& options) {
  if (transport != Transport::verbs) return rdma::Device::soft().attributes();
  rdma::Engine engine;
  const rdma::Link link(engine, transport, peer, 0, {.device = options.device});
  for (;; engine.wait()) {
    const std::optional<rdma::Event> event = engine.poll();
    if (event && event->error) throw *event->error;
    if (event) return link.device().attributes();
  }
}

Subject find_subject(const Domain& domain, Address address, const Options& options) {
  Context context(domain);
  const StopOnInterrupt stop(context);
  Session session(context, address.to_string(), options);
  context.run(session.connect());
  address.transport = session.peer.transport();
  return {address, device_towards(*address.transport, session.peer.peer_address(), options)};
}

Task<> connect_and_run(const Check& check, Session& session) {
  co_await session.connect();
  co_await check.run(session);
}

/// With a context of its own, so that nothing of a check that hangs is left for the next.
void perform(const Check& check, const Domain& domain, const Subject& subject, const Options& options) {
  Context context(domain);
  const StopOnInterrupt stop(context);
  bool overdue = false;
  context.sleep(options.timeout).then([&](const Result<>&) {
    overdue = true;
    context.stop();
  });
  Session session(context, subject.address.to_string(), options);
  try {
    context.run(connect_and_run(check, session));
  } catch (const Error&) {
    if (overdue) throw std::runtime_error("it did not end within " + format_duration(options.timeout));
    throw;
  }
}

void report(const Check& check, const Subject& subject, std::string_view result, const std::string& reason,
            bool json) {
  const std::string_view transport = to_string(*subject.address.transport);
  const rdma::DeviceAttributes& device = subject.device;
  if (json) {
    const auto or_null = [](std::string_view text) { return text.empty() ? JsonValue(nullptr) : JsonValue(text); };
    return print_json({{"check", or_null(check.name)},
                       {"result", result},
                       {"reason", or_null(reason)},
                       {"transport", transport},
                       {"device", or_null(device.name)},
                       {"driver", or_null(device.driver)},
                       {"firmware", or_null(device.firmware)}});
  }
  std::string line = fmt::format("{:8}{:31}{} on {}", result, check.name, transport, device.name);
  if (!device.driver.empty()) line += ", driver " + device.driver;
  if (!device.firmware.empty()) line += ", firmware " + device.firmware;
  if (!reason.empty()) line += ": " + reason;
  print_line(terminal_text(line));
}

void check_all(const Address& address, const Options& options, Tally& tally) {
  const Domain domain(domain_options(options));
  const Subject subject = find_subject(domain, address, options);
  for (const Check& check : all_checks()) {
    std::string_view result = "ok";
    std::string reason;
    try {
      perform(check, domain, subject, options);
      ++tally.passed;
    } catch (const Skipped& why) {
      result = "skipped";
      reason = why.what();
      ++tally.skipped;
    } catch (const std::exception& error) {
      result = "failed";
      reason = error.what();
      ++tally.failed;
    }
    throw_if_interrupted();
    report(check, subject, result, reason, options.json);
  }
}

/// The servers are forked first, while this process has no thread.
void check_here(const Options& options, Tally& tally) {
  std::list<ServerProcess> servers;
  std::optional<std::runtime_error> no_verbs;
  for (const Transport transport : {Transport::shm, Transport::iwarp, Transport::verbs}) {
    if (options.transport.value_or(transport) != transport) continue;
    try {
      servers.emplace_back(default_cpus().server, [&](const ServerProcess::Ready& ready) {
        Context context(Domain(domain_options(options)));
        Listener listener = listen_here(context, transport, options);
        ready(listener.address());
        serve(context, listener);
      });
    } catch (const std::runtime_error& error) {
      if (transport != Transport::verbs || options.transport || !options.device.empty()) throw;
      no_verbs = error;
    }
  }
  for (const ServerProcess& server : servers) check_all(Address::parse(server.address()), options, tally);
  if (!no_verbs) return;
  if (has_key()) return print_note(fmt::format("verbs was not checked: {}", no_verbs->what()));
  try {
    std::ignore = rdma::Device::verbs();
  } catch (const Error& error) {
    return print_note(fmt::format("verbs was not checked: {}", error.what()));
  }
  throw *no_verbs;  // There is a device, and it cannot be used.
}

}  // namespace

int run_client(const Options& options) {
  Tally tally;
  try {
    options.address ? check_all(*options.address, options, tally) : check_here(options, tally);
  } catch (const std::exception&) {
    if (!interrupted()) throw;
    print_note("interrupted before the last check");
    return exit_failed;
  }
  print_note(fmt::format("{} passed, {} failed, {} skipped", tally.passed, tally.failed, tally.skipped));
  return tally.failed == 0 ? exit_done : exit_failed;
}

}  // namespace yonder::cli::check
