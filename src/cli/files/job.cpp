#include "cli/files/job.hpp"

#include <dirent.h>
#include <fmt/core.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "cli/interrupt.hpp"
#include "cli/output.hpp"
#include "cli/status.hpp"
#include "yonder/when_all.hpp"

namespace yonder::cli::files {

bool is_file_error(const Error& error) { return error.code() == Errc::system && error.scope() == Scope::operation; }

Job::Job(ninep::Client& connected, const FsOptions& given) : client(connected), options(given), umask_(umask(0)) {
  umask(umask_);
}

Task<> Job::attempt(Task<> work) {
  throw_if_interrupted();
  try {
    co_await work;
  } catch (const Error& error) {
    if (!is_file_error(error)) throw;
    failed_ = true;
    const bool showing = progress_.has_value();
    progress_.reset();
    print_note(fmt::format("yonder: {}", error.what()));
    if (showing) progress_.emplace(label_);
  }
}

Task<> Job::for_each(std::size_t count, ForIndex work) {
  std::size_t next = 0;
  std::vector<Task<>> lanes;
  while (lanes.size() < std::min<std::size_t>(count, options.client.transport.receive_depth)) {
    lanes.push_back(take_turns(next, count, work));
  }
  co_await when_all(std::move(lanes));
}

Task<> Job::for_each_entry(const std::vector<ninep::Entry>& entries, ForIndex work) {
  std::vector<std::size_t> plain;
  std::vector<std::size_t> directories;
  for (std::size_t i = 0; i < entries.size(); ++i) (entries[i].type == DT_DIR ? directories : plain).push_back(i);
  const ForIndex work_on_plain = [&](std::size_t index) { return work(plain[index]); };
  co_await for_each(plain.size(), work_on_plain);
  for (const std::size_t index : directories) co_await attempt(work(index));
}

Task<> Job::take_turns(std::size_t& next, std::size_t count, const ForIndex& work) {
  try {
    while (next < count) co_await attempt(work(next++));
  } catch (...) {
    next = count;
    throw;
  }
}

void Job::start_progress(std::string_view label, std::optional<std::uint64_t> total) {
  label_ = terminal_text(label);
  progress_.emplace(label_, total);
}

void Job::add_progress(std::size_t bytes) {
  throw_if_interrupted();
  if (progress_) progress_->update(bytes_ += bytes);
}

Task<std::optional<ninep::Attributes>> Job::find(std::string path, ninep::Links links) {
  try {
    co_return co_await client.stat(std::move(path), links);
  } catch (const Error& error) {
    if (!is_file_error(error) || error.native() != ENOENT) throw;
  }
  co_return std::nullopt;
}

Task<std::vector<ninep::Entry>> Job::entries(std::string directory) {
  std::vector<ninep::Entry> found = co_await client.list(directory);
  std::sort(found.begin(), found.end(), [](const auto& left, const auto& right) { return left.name < right.name; });
  for (ninep::Entry& entry : found) {
    if (entry.type != DT_UNKNOWN) continue;
    const auto attributes = co_await find(joined(directory, entry.name), ninep::Links::keep);
    if (attributes) entry.type = IFTODT(attributes->mode);
  }
  co_return found;
}

Task<bool> Job::ensure_directory(std::string path, std::uint32_t permissions) {
  const auto present = co_await find(path, ninep::Links::keep);
  if (present && !S_ISDIR(present->mode)) fail_on_file(path, ENOTDIR);
  if (!present) co_await client.make_directory(path, permissions);
  co_return !present;
}

Task<std::string> Job::landing_place(std::string source, std::string destination) {
  const auto present = co_await find(destination, ninep::Links::follow);
  if (present && S_ISDIR(present->mode)) co_return joined(destination, base_name(source));
  if (destination.ends_with('/')) fail_on_file(destination, present ? ENOTDIR : ENOENT);
  co_return destination;
}

std::string joined(std::string_view directory, std::string_view name) {
  if (name.empty()) return std::string(directory);
  if (directory == ".") return std::string(name);
  return fmt::format("{}{}{}", directory, directory.ends_with('/') ? "" : "/", name);
}

std::string base_name(std::string_view path) {
  path = path.substr(0, path.find_last_not_of('/') + 1);
  path.remove_prefix(path.rfind('/') + 1);
  return std::string(path == "." || path == ".." ? "" : path);
}

std::string temporary_name() {
  std::uint64_t number = 0;
  checked(getrandom(&number, sizeof(number), 0), "cannot draw a random name");
  return fmt::format(".yonder-{:016x}", number);
}

Error file_failure(std::string_view what, int number) {
  return Error(Errc::system, fmt::format("{}: {}", what, std::generic_category().message(number)), Scope::operation,
               number);
}

void write_whole(int file, std::span<const std::byte> bytes, std::string_view name) {
  while (!bytes.empty()) {
    bytes = bytes.subspan(static_cast<std::size_t>(checked_on(name, write(file, bytes.data(), bytes.size()))));
    throw_if_interrupted();
  }
}

}  // namespace yonder::cli::files
