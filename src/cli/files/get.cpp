// Everything is written through a directory's descriptor, by a single name, with no symbolic link followed. So
// nothing that the server lists can lead outside the destination.
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>

#include "cli/file_descriptor.hpp"
#include "cli/files/job.hpp"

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

FileDescriptor open_at(const Target& target, const char* name, int flags) {
  return {checked_on(target.path, openat(target.directory, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600)), "open"};
}

/// The permissions of the file that is about to be replaced, if there is one. A device or a FIFO is never replaced.
std::optional<mode_t> replaced_permissions(const Target& target) {
  struct stat status{};
  if (fstatat(target.directory, target.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
  if (S_ISLNK(status.st_mode)) return {};
  if (S_ISDIR(status.st_mode)) fail_on_file(target.path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail_on_file(target.path + " is not a regular file; use cat", EEXIST);
  return status.st_mode & ACCESSPERMS;
}

Task<> get_file(Job& job, const std::string& source, std::uint32_t mode, const Target& target) {
  const std::optional<mode_t> replaced = replaced_permissions(target);
  ninep::File file = co_await job.client.open(source);
  Draft draft(target);
  const FileDescriptor copy = open_at(target, draft.name(), O_WRONLY | O_CREAT | O_EXCL);
  const ninep::File::Sink store = [&](std::span<const std::byte> bytes) {
    write_whole(copy.get(), bytes, target.path);
    job.add_progress(bytes.size());
  };
  co_await file.read(store);
  checked_on(target.path, fchmod(copy.get(), replaced.value_or(job.permissions(mode))));
  // A crash must not lose both the old file and the new.
  if (replaced) checked_on(target.path, fsync(copy.get()));
  draft.commit();
}

Task<> get_link(Job& job, const std::string& source, const Target& target) {
  replaced_permissions(target);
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
  const FileDescriptor directory = open_at(target, target.name.c_str(), O_RDONLY | O_DIRECTORY);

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
    co_await get_file(job, source, attributes.mode, target);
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

  // Only the links in what the user typed are followed.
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
  const int opened = open(place.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  const FileDescriptor directory(checked_on(destination, opened), "open");
  job.start_progress(source, tree ? std::nullopt : std::optional(attributes.size));
  const Target target{directory.get(), place.filename(), destination};
  co_await get_any(job, source, target, ninep::Links::follow);
}

}  // namespace yonder::cli::files
