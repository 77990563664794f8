// Everything is written through a directory's descriptor, by a single name, with no symbolic link followed. So
// nothing that the server lists can lead outside the destination.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "base/descriptor.hpp"
#include "cli/files/job.hpp"
#include "cli/files/local_file.hpp"

namespace yonder::cli::files {
namespace {

/// A local name.
struct Target {
  int directory;
  std::string name;
  std::string path;  ///< For messages.
};

/// A name beside the target, which is removed unless it has taken the target's place.
class Draft {
 public:
  explicit Draft(const Target& target) : target_(target) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (!committed_) unlinkat(target_.directory, name(), 0);
  }

  [[nodiscard]] const char* name() const noexcept { return name_.c_str(); }
  void commit() {
    checked_on(target_.path, renameat(target_.directory, name(), target_.directory, target_.name.c_str()));
    committed_ = true;
  }

 private:
  const Target& target_;
  std::string name_ = temporary_name();
  bool committed_ = false;
};

Descriptor open_at(const Target& target, const char* name, int flags) {
  return {checked_on(target.path, openat(target.directory, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600)), "open"};
}

struct Replaced {
  Descriptor file;  ///< Open with O_PATH.
  struct stat status{};
};

/// The regular file that is about to be replaced, if there is one. A device or a FIFO is never replaced.
std::optional<Replaced> find_replaced(const Target& target) {
  const int found = openat(target.directory, target.name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC);
  if (found < 0 && errno == ENOENT) return {};
  Replaced old{Descriptor(checked_on(target.path, found), "open")};
  checked_on(target.path, fstat(found, &old.status));
  if (S_ISLNK(old.status.st_mode)) return {};
  if (S_ISDIR(old.status.st_mode)) fail_on_file(target.path, EISDIR);
  if (!S_ISREG(old.status.st_mode)) fail_on_file(target.path + " is not a regular file; use cat", EEXIST);
  return old;
}

Task<> get_file(Job& job, const std::string& source, const ninep::Attributes& attributes, const Target& target) {
  find_replaced(target);
  ninep::File file = co_await job.client.open(source);
  Draft draft(target);
  const Descriptor copy = open_at(target, draft.name(), O_RDWR | O_CREAT | O_EXCL);
  // 9P cannot ask where the holes are, but a file with fewer blocks than bytes has some.
  const bool sparse = attributes.blocks < attributes.size / 512;
  std::uint64_t size = 0;
  const ninep::File::Sink store = [&](std::span<const std::byte> bytes) {
    (sparse ? write_sparsely : write_at)(copy.get(), bytes, size, target.path);
    size += bytes.size();
    job.add_progress(bytes.size());
  };
  co_await file.read(store);
  if (sparse) checked_on(target.path, ftruncate(copy.get(), static_cast<off_t>(size)));

  const std::optional<Replaced> old = find_replaced(target);
  if (!old) {
    checked_on(target.path, fchmod(copy.get(), job.permissions(attributes.mode)));
    // A network file system may report a failed write only on closing.
    checked_on(target.path, close(checked_on(target.path, dup(copy.get()))));
  } else if (old->status.st_nlink <= 1 && imitate_local(old->file.get(), old->status, copy.get(), target.path)) {
    // A crash must not lose both the old file and the new.
    checked_on(target.path, fsync(copy.get()));
  } else {
    co_return overwrite_local(old->file.get(), old->status, copy.get(), target.path);
  }
  draft.commit();
}

Task<> get_link(Job& job, const std::string& source, const Target& target) {
  find_replaced(target);
  const std::string text = co_await job.client.read_link(source);
  Draft draft(target);
  checked_on(target.path, symlinkat(text.c_str(), target.directory, draft.name()));
  draft.commit();
}

Task<> get_any(Job& job, std::string source, Target target, ninep::Links links);

Task<> get_directory(Job& job, const std::string& source, std::uint32_t mode, const Target& target) {
  const std::vector<ninep::Entry> entries = co_await job.entries(source);
  const mode_t permissions = job.permissions(mode);
  const bool made = mkdirat(target.directory, target.name.c_str(), permissions | S_IRWXU) == 0;
  if (!made && errno != EEXIST) fail_on_file(target.path, errno);
  const Descriptor directory = open_at(target, target.name.c_str(), O_RDONLY | O_DIRECTORY);

  const Job::ForIndex get_entry = [&](std::size_t index) {
    const std::string& name = entries[index].name;
    return get_any(job, joined(source, name), {directory.get(), name, joined(target.path, name)},
                   ninep::Links::keep);
  };
  co_await job.for_each_entry(entries, get_entry);
  if (made && (permissions & S_IRWXU) != S_IRWXU) checked_on(target.path, fchmod(directory.get(), permissions));
}

Task<> get_any(Job& job, std::string source, Target target, ninep::Links links) {
  const ninep::Attributes attributes = co_await job.client.stat(source, links);
  if (S_ISREG(attributes.mode)) {
    co_await get_file(job, source, attributes, target);
  } else if (S_ISLNK(attributes.mode)) {
    co_await get_link(job, source, target);
  } else if (S_ISDIR(attributes.mode)) {
    co_await get_directory(job, source, attributes.mode, target);
  } else {
    fail_on_file(source + " is a device, a FIFO or a socket", EOPNOTSUPP);
  }
}

}  // namespace

Task<> get_path(Job& job, std::string source, std::string destination) {
  namespace fs = std::filesystem;
  const ninep::Attributes attributes = co_await job.client.stat(source);
  const bool tree = S_ISDIR(attributes.mode);
  if (tree && !job.options.recursive) fail_on_file(source + " needs -r", EISDIR);

  // Only links whose names the user typed are followed.
  std::error_code error;
  fs::path place = fs::weakly_canonical(fs::absolute(destination), error);
  if (error) fail_on_file(destination, error.value());
  if (fs::is_directory(place, error)) {
    const std::string name = base_name(source);
    place /= name.empty() ? "." : name;
    destination = joined(destination, name);
  } else if (!place.has_filename()) {
    if (!tree) fail_on_file(destination, ENOTDIR);
    place = place.parent_path();
  }
  if (!tree && fs::is_symlink(place, error)) {
    place = fs::canonical(place, error);
    if (error == std::errc::no_such_file_or_directory)
      fail_on_file(destination + " is a dangling symbolic link", ENOENT);
    if (error) fail_on_file(destination, error.value());
  }
  const int opened = open(place.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  const Descriptor directory(checked_on(destination, opened), "open");
  job.start_progress(source, tree ? std::nullopt : std::optional(attributes.size));
  const Target target{directory.get(), place.filename(), destination};
  co_await get_any(job, source, target, ninep::Links::follow);
}

}  // namespace yonder::cli::files
