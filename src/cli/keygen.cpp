#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>

#include "base/descriptor.hpp"
#include "base/preshared_keys.hpp"
#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"

namespace yonder::cli {
namespace {

void write_new_key(const Descriptor& file, const char* action) {
  std::array<std::uint8_t, sizeof(PresharedKeys::Key)> key{};
  checked(getentropy(key.data(), key.size()), "cannot draw random bytes");
  const std::string line = fmt::format("{:02x}\n", fmt::join(key, ""));
  checked(fchmod(file.get(), S_IRUSR | S_IWUSR), action);  // Whatever the umask is.
  for (std::string_view rest = line; !rest.empty();)
    rest.remove_prefix(static_cast<std::size_t>(checked(write(file.get(), rest.data(), rest.size()), action)));
  checked(fsync(file.get()), action);
}

void make_key_file(const std::string& path) {
  const std::string action = fmt::format("cannot write '{}'", path);
  const int opened = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (opened < 0 && errno == EEXIST)
    throw std::runtime_error(fmt::format("'{}' exists, and is not overwritten; choose another name", path));
  const Descriptor file(opened, action);
  try {
    write_new_key(file, action.c_str());
  } catch (...) {
    unlink(path.c_str());
    throw;
  }
}

}  // namespace

void declare_keygen(Command& program) {
  const auto path = std::make_shared<std::string>();
  Command command =
      program.add("keygen", "Make a key file, which keeps strangers out and encrypts iwarp",
                  "  yonder keygen cluster.key                      copy it to every host, and there:\n"
                  "  export YONDER_KEY_FILE=cluster.key             or give --key-file",
                  Command::Key::unused);
  command.value("file", "FILE", *path, as_typed, "It must not exist yet");
  command.runs([=] {
    if (path->empty()) throw UsageError("keygen needs the name of the file to make");
    make_key_file(*path);
    print_note(fmt::format("made {}; copy it to every host, and set {} to its path", *path, key_file_variable));
    return exit_done;
  });
}

}  // namespace yonder::cli
