#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <filesystem>

#include "cli/file_descriptor.hpp"
#include "cli/files/job.hpp"
#include "cli/interrupt.hpp"

namespace yonder::cli::files {
namespace {

/// Nothing if a pipe stays empty for a while.
std::optional<std::size_t> read_some(int file, std::span<std::byte> room, std::string_view name) {
  constexpr int patience_ms = 200;
  pollfd input{file, POLLIN, 0};
  const bool ready = poll(&input, 1, patience_ms) > 0;
  throw_if_interrupted();
  if (!ready) return {};
  return static_cast<std::size_t>(checked_on(name, read(file, room.data(), room.size())));
}

/// Has `make` build the file under another name, and then moves it into place, or removes it.
Task<> replace_with(Job& job, const std::string& destination, std::function<Task<>(std::string draft)> make) {
  const std::string draft = destination.substr(0, destination.rfind('/') + 1) + temporary_name();
  std::exception_ptr failure;
  try {
    co_await make(draft);
    co_await job.client.rename(draft, destination);
    co_return;
  } catch (const Error& error) {
    // The user has never heard of the draft.
    failure = is_file_error(error) && std::string_view(error.what()).starts_with(draft)
                  ? std::make_exception_ptr(file_failure(destination, error.native()))
                  : std::current_exception();
  }
  try {
    co_await job.client.remove(draft);
  } catch (const Error&) {
    // It was never made, or the server is gone. The first failure says more.
  }
  std::rethrow_exception(failure);
}

/// The permissions of the file that is about to be replaced, if there is one.
Task<std::optional<std::uint32_t>> permissions_to_keep(Job& job, const std::string& destination) {
  const auto present = co_await job.find(destination, ninep::Links::keep);
  if (!present || S_ISLNK(present->mode)) co_return std::nullopt;
  if (!S_ISREG(present->mode)) fail_on_file(destination, S_ISDIR(present->mode) ? EISDIR : EEXIST);
  co_return present->mode & ACCESSPERMS;
}

Task<> upload(Job& job, int input, const std::string& source, std::string draft, std::uint32_t permissions,
              bool durable) {
  ninep::File file = co_await job.client.create(draft, permissions);
  bool ended = false;
  const ninep::File::Source fill = [&](std::span<std::byte> room) {
    const std::optional<std::size_t> size = read_some(input, room, source);
    ended = size == 0U;
    job.add_progress(size.value_or(0));
    return size.value_or(0);
  };
  for (std::uint64_t offset = 0;;) {
    offset += co_await file.write(fill, offset);
    if (ended) break;
    co_await job.client.stat(draft);  // While the input pauses, this shows whether the server lives.
  }
  if (durable) co_await file.sync();
  co_await file.close();
}

Task<> put_stream(Job& job, int input, std::string source, std::uint32_t mode, std::string destination) {
  const std::optional<std::uint32_t> kept = co_await permissions_to_keep(job, destination);
  // A crash must not lose both the old file and the new.
  const std::function make = [&](std::string draft) {
    return upload(job, input, source, std::move(draft), kept.value_or(job.permissions(mode)), kept.has_value());
  };
  co_await replace_with(job, destination, make);
}

Task<> put_file(Job& job, const std::string& source, std::uint32_t mode, const std::string& destination) {
  const FileDescriptor input(checked_on(source, open(source.c_str(), O_RDONLY | O_NOCTTY | O_CLOEXEC)), "open");
  co_await put_stream(job, input.get(), source, mode, destination);
}

Task<> put_link(Job& job, const std::string& source, const std::string& destination) {
  std::error_code error;
  const std::string text = std::filesystem::read_symlink(source, error);
  if (error) fail_on_file(source, error.value());
  co_await permissions_to_keep(job, destination);
  const std::function make = [&](std::string draft) { return job.client.make_link(std::move(draft), text); };
  co_await replace_with(job, destination, make);
}

std::vector<ninep::Entry> local_entries(const std::string& directory) {
  std::vector<ninep::Entry> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator each(directory, error); !error && each != end(each);
       each.increment(error)) {
    std::error_code ignored;  // The entry's own copy will meet it.
    const bool inner = !each->is_symlink(ignored) && each->is_directory(ignored);
    entries.push_back({each->path().filename(), 0, static_cast<std::uint8_t>(inner ? DT_DIR : DT_UNKNOWN)});
  }
  if (error) fail_on_file(directory, error.value());
  return entries;
}

Task<> put_entry(Job& job, std::string source, std::string destination);

Task<> put_directory(Job& job, const std::string& source, const struct stat& status,
                     const std::string& destination) {
  const std::vector<ninep::Entry> entries = local_entries(source);
  const std::uint32_t permissions = job.permissions(status.st_mode);
  const bool made = co_await job.ensure_directory(destination, permissions | S_IRWXU);
  const Job::ForIndex put_one = [&](std::size_t index) {
    return put_entry(job, joined(source, entries[index].name), joined(destination, entries[index].name));
  };
  co_await job.for_each_entry(entries, put_one);
  if (made && (permissions & S_IRWXU) != S_IRWXU) co_await job.client.set_permissions(destination, permissions);
}

Task<> put_entry(Job& job, std::string source, std::string destination) {
  struct stat status{};
  checked_on(source, lstat(source.c_str(), &status));
  if (S_ISREG(status.st_mode)) {
    co_await put_file(job, source, status.st_mode, destination);
  } else if (S_ISLNK(status.st_mode)) {
    co_await put_link(job, source, destination);
  } else if (S_ISDIR(status.st_mode)) {
    co_await put_directory(job, source, status, destination);
  } else {
    fail_on_file(source + " is a device, a FIFO or a socket", EOPNOTSUPP);
  }
}

}  // namespace

Task<> put_path(Job& job, std::string source, std::string destination) {
  if (source == "-") {
    job.start_progress(destination, std::nullopt);
    if (destination.ends_with('/')) fail_on_file(destination, EISDIR);
    co_return co_await put_stream(job, STDIN_FILENO, "standard input", DEFFILEMODE, destination);
  }
  struct stat status{};
  checked_on(source, stat(source.c_str(), &status));
  const bool tree = S_ISDIR(status.st_mode);
  if (tree && !job.options.recursive) fail_on_file(source + " needs -r", EISDIR);
  if (tree) destination.erase(std::max<std::size_t>(destination.find_last_not_of('/') + 1, 1));
  destination = co_await job.landing_place(source, destination);
  job.start_progress(source, S_ISREG(status.st_mode) ? std::optional<std::uint64_t>(status.st_size) : std::nullopt);
  if (tree) co_return co_await put_directory(job, source, status, destination);
  co_await put_file(job, source, status.st_mode, destination);
}

}  // namespace yonder::cli::files
