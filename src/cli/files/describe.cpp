// ls and stat.
#include <dirent.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "cli/files/job.hpp"
#include "cli/json.hpp"
#include "cli/output.hpp"

namespace yonder::cli::files {
namespace {

struct Description {
  std::string path;
  ninep::Attributes attributes;
  std::optional<std::string> target;
};

struct Kind {
  char letter;
  std::string_view name;
};

Kind kind_of(std::uint32_t mode) {
  switch (mode & S_IFMT) {
    case S_IFREG: return {'-', "file"};
    case S_IFDIR: return {'d', "directory"};
    case S_IFLNK: return {'l', "symlink"};
    case S_IFIFO: return {'p', "fifo"};
    case S_IFSOCK: return {'s', "socket"};
    case S_IFCHR: return {'c', "character device"};
    case S_IFBLK: return {'b', "block device"};
    default: return {'?', "unknown"};
  }
}

std::string mode_text(std::uint32_t mode) {
  std::string text = kind_of(mode).letter + std::string("rwxrwxrwx");
  for (std::size_t i = 0; i < 9; ++i) {
    if ((mode & (S_IRUSR >> i)) == 0) text[1 + i] = '-';
  }
  for (std::size_t i = 0; i < 3; ++i) {
    char& letter = text[3 + 3 * i];
    if ((mode & (S_ISUID >> i)) != 0) letter = (letter == 'x' ? "sst" : "SST")[i];
  }
  return text;
}

std::string time_text(const ninep::Time& time) {
  const std::time_t seconds = time.seconds;
  std::tm parts{};
  if (localtime_r(&seconds, &parts) == nullptr) return std::to_string(seconds);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &parts)};
}

/// As ls does: a pipe gets a name's own bytes.
std::string shown(std::string_view name) {
  static const bool terminal = isatty(STDOUT_FILENO) != 0;
  return terminal ? terminal_text(name) : std::string(name);
}

Task<Description> describe(Job& job, std::string path) {
  Description file;
  file.attributes = co_await job.client.stat(path, ninep::Links::keep);
  if (S_ISLNK(file.attributes.mode)) file.target = co_await job.client.read_link(path);
  file.path = std::move(path);
  co_return file;
}

void print_as_json(const Description& file) {
  const ninep::Attributes& has = file.attributes;
  const auto seconds = [](const ninep::Time& time) {
    return static_cast<double>(time.seconds) + static_cast<double>(time.nanoseconds) / 1e9;
  };
  JsonFields fields{{"path", std::string_view(file.path)},
                    {"type", kind_of(has.mode).name},
                    {"permissions", std::uint64_t{has.mode & ALLPERMS}},
                    {"size", has.size},
                    {"inode", has.inode},
                    {"links", has.links},
                    {"uid", std::uint64_t{has.user}},
                    {"gid", std::uint64_t{has.group}},
                    {"accessed", seconds(has.accessed)},
                    {"modified", seconds(has.modified)},
                    {"changed", seconds(has.changed)}};
  if (file.target) fields.emplace_back("target", std::string_view(*file.target));
  // JSON cannot hold bytes that are not UTF-8.
  std::string hex;
  if (std::any_of(file.path.begin(), file.path.end(), [](char byte) { return (byte & 0x80) != 0; })) {
    for (const char byte : file.path) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    fields.emplace_back("path_hex", std::string_view(hex));
  }
  print_json(fields);
}

void print_description(const Job& job, const Description& file, std::string_view name) {
  if (job.options.json) return print_as_json(file);
  const ninep::Attributes& has = file.attributes;
  print_buffered(fmt::format("{} {:3} {:5} {:5} {:12} {} {}{}\n", mode_text(has.mode), has.links, has.user,
                             has.group, has.size, time_text(has.modified), shown(name),
                             file.target ? " -> " + shown(*file.target) : ""));
}

Task<> describe_into(Job& job, std::string path, std::optional<Description>& place) {
  place = co_await describe(job, std::move(path));
}

/// A name is shown with its directory if it could be that of another.
Task<> list_directory(Job& job, std::string directory) {
  const std::vector<ninep::Entry> entries = co_await job.entries(directory);
  const auto path_of = [&](std::size_t index) { return joined(directory, entries[index].name); };
  const bool whole_paths = job.options.recursive || job.options.paths.size() > 1;
  const auto name_of = [&](std::size_t index) { return whole_paths ? path_of(index) : entries[index].name; };

  if (job.options.long_form || job.options.json) {
    std::vector<std::optional<Description>> files(entries.size());
    const Job::ForIndex fetch = [&](std::size_t index) { return describe_into(job, path_of(index), files[index]); };
    co_await job.for_each(entries.size(), fetch);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (files[i]) print_description(job, *files[i], name_of(i));
    }
  } else {
    for (std::size_t i = 0; i < entries.size(); ++i) print_buffered(fmt::format("{}\n", shown(name_of(i))));
  }
  for (std::size_t i = 0; job.options.recursive && i < entries.size(); ++i) {
    if (entries[i].type == DT_DIR) co_await job.attempt(list_directory(job, path_of(i)));
  }
}

}  // namespace

Task<> list_path(Job& job, std::string path) {
  const Description file = co_await describe(job, path);
  const bool detailed = job.options.long_form || job.options.json;
  bool is_directory = S_ISDIR(file.attributes.mode);
  if (file.target && (!detailed || path.ends_with('/'))) {
    const auto target = co_await job.find(path, ninep::Links::follow);
    is_directory = target && S_ISDIR(target->mode);
  }
  if (is_directory) {
    co_await list_directory(job, path);
  } else if (detailed) {
    print_description(job, file, path);
  } else {
    print_buffered(fmt::format("{}\n", shown(path)));
  }
}

Task<> stat_path(Job& job, std::string path) {
  const Description file = co_await describe(job, path);
  print_description(job, file, path);
}

}  // namespace yonder::cli::files
