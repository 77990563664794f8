#include <fcntl.h>
#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/descriptor.hpp"
#include "base/preshared_keys.hpp"
#include "cli/exposure.hpp"
#include "cli/files/command.hpp"
#include "cli/interrupt.hpp"
#include "cli/key_file.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "cli/units.hpp"

namespace yonder::cli::files {
namespace {

void become_user(const std::string& name) {
  const passwd* found = getpwnam(name.c_str());
  if (found == nullptr) throw UsageError(fmt::format("--user: there is no user '{}'", name));
  const uid_t user = found->pw_uid;
  const gid_t group = found->pw_gid;
  if (user == 0) throw UsageError(fmt::format("--user: '{}' is root; --as-root asks for that", name));
  if (user == geteuid()) return;
  const std::string action = fmt::format("cannot become the user {}", name);
  checked(initgroups(name.c_str(), group), action.c_str());
  checked(setresgid(group, group, group), action.c_str());
  checked(setresuid(user, user, user), action.c_str());
}

/// The key file may be for root alone, so the user that we become gets a copy in memory.
Descriptor copy_of_key_file() {
  const char* action = "cannot copy the key file";
  const Descriptor file(open(key_file_path({}).c_str(), O_RDONLY | O_CLOEXEC), action);
  Descriptor copy(memfd_create("yonder-key", MFD_CLOEXEC), action);
  while (checked(sendfile(copy.get(), file.get(), nullptr, 64 << 10), action) > 0) {
  }
  checked(fchmod(copy.get(), S_IRUSR | S_IRGRP | S_IROTH), action);
  set_key_file(fmt::format("/proc/self/fd/{}", copy.get()));
  return copy;
}

void raise_to_hard_limit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  checked(getrlimit(resource, &limit), "cannot read a resource limit");
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);  // The soft limit will do if this fails.
}

/// Linux takes only an IPv4 number, and cannot use shm.
std::string mount_advice(const std::string& listening, const ninep::ServerOptions& options) {
  if (has_key()) return "Linux cannot mount with a key, so this export is for yonder fs alone";
  const Address address = Address::parse(listening);
  const std::vector<SocketAddress> hosts = address.path.empty() ? address.resolve() : std::vector<SocketAddress>();
  const auto host = std::find_if(hosts.begin(), hosts.end(),
                                 [](const SocketAddress& each) { return !each.ipv6 || each.is_wildcard(); });
  if (address.transport == Transport::shm || host == hosts.end()) {
    return "Linux mounts only an IPv4 address over verbs or iwarp, so this export is for yonder fs alone";
  }
  constexpr std::uint32_t depth_of_linux = 32;
  const std::uint32_t depth = options.transport.receive_depth;
  return fmt::format("mount it with: mount -t 9p -o trans=rdma,port={}{}{}{} {} /mnt", address.port,
                     depth < depth_of_linux ? fmt::format(",sq={0},rq={0}", depth) : "",
                     options.require_reserved_port ? ",privport" : "", options.read_only ? ",ro" : "",
                     host->is_wildcard() ? "THIS_HOSTS_IPV4_ADDRESS" : host->host());
}

}  // namespace

int run_serve(ServeOptions options) {
  Descriptor key_copy = options.user && has_key() ? copy_of_key_file() : Descriptor();
  if (options.user) become_user(*options.user);
  if (geteuid() == 0 && !options.server.allow_root) {
    throw UsageError(
        "9P does not authenticate users, so every client would be root here; give --user NAME, or --as-root");
  }
  raise_to_hard_limit(RLIMIT_NOFILE);
  raise_to_hard_limit(RLIMIT_MEMLOCK);
  umask(0);  // Clients apply their own.
  options.server.report = print_note;

  Context context(command_domain());
  const StopOnInterrupt stop(context);
  ninep::Server server(context, *options.directory, options.listen.to_string(), options.server);
  key_copy = {};
  announce_listening(server.address());
  print_note(mount_advice(server.address(), options.server));
  if (options.server.transport.message_size == 0 && server.message_size() < ninep::max_message_size) {
    print_note(
        fmt::format("messages have at most {}; raise ulimit -l for more", format_size(server.message_size())));
  }
  context.run();
  context.run(server.close());
  return exit_done;
}

}  // namespace yonder::cli::files
