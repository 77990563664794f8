#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/descriptor.hpp"
#include "cli/files/job.hpp"
#include "cli/interrupt.hpp"

namespace yonder::cli::files {
namespace {

/// Nothing if a pipe stays empty for a while.
std::optional<std::size_t> read_some(int file, std::span<std::byte> room, std::string_view name) {
  constexpr int patience_ms = 200;
  if (room.empty()) return 0;
  pollfd input{file, POLLIN, 0};
  const bool ready = poll(&input, 1, patience_ms) > 0;
  throw_if_interrupted();
  if (!ready) return {};
  return static_cast<std::size_t>(checked_on(name, read(file, room.data(), room.size())));
}

/// Has `make` build the file under another name and put it in place. If that fails, the draft is removed.
Task<> with_draft(Job& job, const std::string& destination, std::function<Task<>(std::string draft)> make) {
  const std::string draft = destination.substr(0, destination.rfind('/') + 1) + temporary_name();
  std::exception_ptr failure;
  try {
    co_await make(draft);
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

/// The regular file that is about to be replaced, if there is one. A device or a FIFO is never replaced.
Task<std::optional<ninep::Attributes>> replaced_file(Job& job, const std::string& destination) {
  const auto present = co_await job.find(destination, ninep::Links::keep);
  if (!present || S_ISLNK(present->mode)) co_return std::nullopt;
  if (!S_ISREG(present->mode)) fail_on_file(destination, S_ISDIR(present->mode) ? EISDIR : EEXIST);
  co_return present;
}

/// The file that `path` leads to, if it is a symbolic link.
Task<std::string> behind_links(Job& job, std::string path) {
  constexpr int most_links = 40;
  const std::string typed = path;
  for (int followed = 0; followed <= most_links; ++followed) {
    const auto present = co_await job.find(path, ninep::Links::keep);
    if (!present && followed > 0) fail_on_file(typed + " is a dangling symbolic link", ENOENT);
    if (!present || !S_ISLNK(present->mode)) co_return path;
    const std::string target = co_await job.client.read_link(path);
    if (followed == 0) co_await job.find(path, ninep::Links::follow);  // It refuses links that leave the export.
    if (target.starts_with('/')) fail_on_file(typed + ": a link to an absolute path is not followed", EXDEV);
    path = path.substr(0, path.rfind('/') + 1) + target;
  }
  fail_on_file(typed, ELOOP);
}

struct Upload {
  int input;
  std::string source;  ///< For messages.
  std::uint32_t mode;
  std::string destination;
};

/// Copies from the input's position to `offset` and on, up to `end` or the input's end. Gives where it stopped.
Task<std::uint64_t> send_range(Job& job, const Upload& upload, ninep::File& file, const std::string& draft,
                               std::uint64_t offset, std::uint64_t end) {
  std::uint64_t left = end - offset;
  bool ended = false;
  const ninep::File::Source fill = [&](std::span<std::byte> room) {
    const auto size =
        read_some(upload.input, room.first(std::min<std::uint64_t>(room.size(), left)), upload.source);
    ended = size == 0U;
    left -= size.value_or(0);
    job.add_progress(size.value_or(0));
    return size.value_or(0);
  };
  for (;;) {
    offset += co_await file.write(fill, offset);
    if (ended) co_return offset;
    co_await job.client.stat(draft);  // While the input pauses, this shows whether the server lives.
  }
}

/// Whether the input is a file with holes, to be read from its start.
bool has_holes(int input) {
  struct stat status{};
  if (fstat(input, &status) != 0 || !S_ISREG(status.st_mode) || lseek(input, 0, SEEK_CUR) != 0) return false;
  const off_t hole = lseek(input, 0, SEEK_HOLE);
  lseek(input, 0, SEEK_SET);
  return hole >= 0 && hole < status.st_size;
}

Task<> send_around_holes(Job& job, const Upload& upload, ninep::File& file, const std::string& draft) {
  const auto seek = [&](std::uint64_t from, int whence) {
    off_t found = lseek(upload.input, static_cast<off_t>(from), whence);
    if (found < 0 && errno == ENXIO) found = lseek(upload.input, 0, SEEK_END);
    return static_cast<std::uint64_t>(checked_on(upload.source, found));
  };
  for (std::uint64_t reached = 0;;) {
    const std::uint64_t data = seek(reached, SEEK_DATA);
    const std::uint64_t hole = seek(data, SEEK_HOLE);
    job.add_progress(std::max(data, reached) - reached);
    seek(data, SEEK_SET);
    reached = co_await send_range(job, upload, file, draft, data, std::max(data, hole));
    if (reached == data) co_return co_await file.resize(reached);
  }
}

Task<> copy_on_server(ninep::File& from, ninep::File& to, std::uint64_t offset, std::uint64_t end) {
  std::vector<std::byte> bytes;
  std::span<const std::byte> rest;
  const ninep::File::Sink keep = [&](auto piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); };
  const ninep::File::Source give = [&](std::span<std::byte> room) {
    const std::size_t size = std::min(room.size(), rest.size());
    std::copy_n(rest.begin(), size, room.begin());
    rest = rest.subspan(size);
    return size;
  };
  for (; offset < end; offset += in_place_piece) {
    bytes.clear();
    co_await from.read(keep, offset, std::min<std::uint64_t>(in_place_piece, end - offset));
    rest = bytes;
    co_await to.write(give, offset);
  }
}

/// What makes the file longer is written first, so that a full disk leaves it as it was.
Task<> overwrite_remote(Job& job, const std::string& draft, const std::string& destination,
                        std::uint64_t old_size) {
  co_await job.client.set_permissions(draft, S_IRUSR);
  const ninep::Attributes whole = co_await job.client.stat(draft);
  ninep::File from = co_await job.client.open(draft);
  ninep::File to = co_await job.client.open_to_write(destination);
  std::exception_ptr failure;
  try {
    co_await copy_on_server(from, to, old_size, whole.size);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  if (failure) {
    co_await to.resize(old_size);
    std::rethrow_exception(failure);
  }
  co_await copy_on_server(from, to, 0, std::min(old_size, whole.size));
  co_await to.resize(whole.size);
  co_await to.sync();
  co_await to.close();
  co_await from.close();
  co_await job.client.remove(draft);
}

/// Whether the draft could be made like the file in all but its bytes.
Task<bool> imitate_remote(Job& job, const std::string& destination, const std::string& draft) {
  try {
    co_await job.client.copy_attributes(destination, draft);
    co_return true;
  } catch (const Error& error) {
    if (!is_file_error(error) || !is_refusal(error.native())) throw;
  }
  co_return false;
}

Task<> upload_through(Job& job, const Upload& upload, std::string draft) {
  const std::optional<ninep::Attributes> old = co_await replaced_file(job, upload.destination);
  const std::uint32_t permissions = old ? S_IRUSR | S_IWUSR : job.permissions(upload.mode);
  ninep::File file = co_await job.client.create(draft, permissions);
  if (has_holes(upload.input)) {
    co_await send_around_holes(job, upload, file, draft);
  } else {
    co_await send_range(job, upload, file, draft, 0, UINT64_MAX);
  }
  // A crash must not lose both the old file and the new.
  if (old) co_await file.sync();
  co_await file.close();
  bool can_rename = !old;
  if (old && old->links <= 1) can_rename = co_await imitate_remote(job, upload.destination, draft);
  if (can_rename) co_return co_await job.client.rename(draft, upload.destination);
  co_await overwrite_remote(job, draft, upload.destination, old->size);
}

Task<> put_stream(Job& job, int input, std::string source, std::uint32_t mode, std::string destination) {
  destination = co_await behind_links(job, destination);
  const Upload upload{input, source, mode, destination};
  const std::function make = [&](std::string draft) { return upload_through(job, upload, std::move(draft)); };
  co_await with_draft(job, destination, make);
}

Task<> link_through(Job& job, const std::string& text, const std::string& destination, std::string draft) {
  co_await job.client.make_link(draft, text);
  co_await job.client.rename(draft, destination);
}

Task<> put_file(Job& job, const std::string& source, std::uint32_t mode, const std::string& destination) {
  const Descriptor input(checked_on(source, open(source.c_str(), O_RDONLY | O_NOCTTY | O_CLOEXEC)), "open");
  co_await put_stream(job, input.get(), source, mode, destination);
}

Task<> put_link(Job& job, const std::string& source, const std::string& destination) {
  std::error_code error;
  const std::string text = std::filesystem::read_symlink(source, error);
  if (error) fail_on_file(source, error.value());
  co_await replaced_file(job, destination);
  const std::function make = [&](std::string draft) {
    return link_through(job, text, destination, std::move(draft));
  };
  co_await with_draft(job, destination, make);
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
