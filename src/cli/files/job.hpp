// What the actions of `yonder fs` share.
#pragma once

#include <cerrno>
#include <functional>

#include "cli/files/command.hpp"
#include "cli/progress.hpp"

namespace yonder::cli::files {

/// One run of `yonder fs`. As with cp and rm, a file that fails is reported, and the others are still done.
class Job {
 public:
  using ForIndex = std::function<Task<>(std::size_t index)>;

  Job(ninep::Client& connected, const FsOptions& given);

  /// Reports a file's error. Any other, such as a lost connection, it throws.
  Task<> attempt(Task<> work);
  /// Attempts the work for each index below `count`, several at a time.
  Task<> for_each(std::size_t count, ForIndex work);
  /// The same for a directory's entries, but its subdirectories one at a time, which bounds the open files.
  Task<> for_each_entry(const std::vector<ninep::Entry>& entries, ForIndex work);
  [[nodiscard]] bool failed() const noexcept { return failed_; }

  void start_progress(std::string_view label, std::optional<std::uint64_t> total);
  void add_progress(std::size_t bytes);

  /// Nothing if there is no such file.
  Task<std::optional<ninep::Attributes>> find(std::string path, ninep::Links links);
  /// Sorted by name, and each with its type.
  Task<std::vector<ninep::Entry>> entries(std::string directory);
  /// Whether it had to be made. A link to a directory will not do.
  Task<bool> ensure_directory(std::string path, std::uint32_t permissions);
  /// Where cp or mv would put `source`: inside `destination` if that is a directory.
  Task<std::string> landing_place(std::string source, std::string destination);
  /// For a new file: without set-id bits, and less the umask.
  [[nodiscard]] std::uint32_t permissions(std::uint32_t mode) const noexcept { return mode & 0777 & ~umask_; }

  ninep::Client& client;
  const FsOptions& options;

 private:
  Task<> take_turns(std::size_t& next, std::size_t count, const ForIndex& work);

  std::uint32_t umask_;
  bool failed_ = false;
  std::string label_;
  std::optional<Progress> progress_;
  std::uint64_t bytes_ = 0;
};

std::string joined(std::string_view directory, std::string_view name);
/// The last name of a path, or nothing if that is `.`, `..` or the root.
std::string base_name(std::string_view path);
/// For a copy until it is whole.
std::string temporary_name();

/// A file is replaced by renaming a whole copy over it. Where that would lose its other names, its owner or an
/// attribute, the whole copy is written into it instead, in pieces of this size.
inline constexpr std::size_t in_place_piece = 4 << 20;
/// Whether an errno says that this user or file system cannot do something, and not that it went wrong.
inline bool is_refusal(int number) noexcept {
  return number == EPERM || number == EACCES || number == EOPNOTSUPP || number == EINVAL;
}

/// "`what`: the cause", which `Job::attempt` takes for a file's error.
Error file_failure(std::string_view what, int number);
bool is_file_error(const Error& error);
[[noreturn]] inline void fail_on_file(std::string_view what, int number) { throw file_failure(what, number); }
/// The same with errno, if `result` is negative.
template <class T>
T checked_on(std::string_view what, T result) {
  if (result < 0) fail_on_file(what, errno);
  return result;
}
void write_whole(int file, std::span<const std::byte> bytes, std::string_view name);

Task<> list_path(Job& job, std::string path);
Task<> stat_path(Job& job, std::string path);
Task<> get_path(Job& job, std::string source, std::string destination);
Task<> put_path(Job& job, std::string source, std::string destination);

}  // namespace yonder::cli::files
