#include "cli/run/program.hpp"

#include <fmt/core.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace yonder::cli::run {
namespace {

/// As many as Linux follows.
constexpr int most_interpreters = 4;

[[noreturn]] void refuse_program(const std::string& path, std::string_view why) {
  throw std::runtime_error(fmt::format("cannot run '{}': {}", path, why));
}

bool is_executable_file(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0;
}

std::string search_path(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* folders = std::getenv("PATH");
  std::istringstream list(std::string(folders == nullptr ? "/bin:/usr/bin" : folders) + ':');
  for (std::string folder; std::getline(list, folder, ':');) {
    const std::string path = (folder.empty() ? "." : folder) + '/' + name;
    if (is_executable_file(path)) return path;
  }
  refuse_program(name, "no such program is on the PATH");
}

template <class Record>
bool read_record(std::istream& file, std::uint64_t offset, Record& record) {
  file.seekg(static_cast<std::streamoff>(offset));
  return static_cast<bool>(file.read(reinterpret_cast<char*>(&record), sizeof(record)));
}

void check_binary(const std::string& path, std::istream& file) {
  ElfW(Ehdr) header{};
  ElfW(Ehdr) own{};
  std::ifstream self("/proc/self/exe", std::ios::binary);
  // What is not understood here is left for the kernel to judge.
  if (!read_record(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return;
  if (read_record(self, 0, own) &&
      (header.e_ident[EI_CLASS] != own.e_ident[EI_CLASS] || header.e_machine != own.e_machine)) {
    refuse_program(path, "it is for another kind of processor than yonder's library");
  }
  for (std::uint64_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    if (!read_record(file, header.e_phoff + i * header.e_phentsize, segment) || segment.p_type == PT_INTERP) return;
  }
  refuse_program(path,
                 "it is statically linked, so no library can be preloaded; link it with the shared libibverbs");
}

void check_program(const std::string& path, int interpreters) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) refuse_program(path, std::strerror(errno));
  if (!is_executable_file(path)) refuse_program(path, "it is not an executable file");
  std::ifstream file(path, std::ios::binary);
  if (file.get() == '#' && file.get() == '!') {
    std::string line(256, '\0');
    file.getline(line.data(), std::ssize(line));
    line.resize(std::strlen(line.c_str()));
    line.erase(0, line.find_first_not_of(" \t"));
    line.erase(std::min(line.size(), line.find_first_of(" \t")));
    if (!line.empty() && interpreters < most_interpreters) check_program(line, interpreters + 1);
    return;
  }
  // Without the group's right to execute, that bit means something else.
  if ((status.st_mode & S_ISUID) != 0 || (status.st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP)) {
    refuse_program(path, "it is set-user-ID or set-group-ID, so no library can be preloaded; run a plain copy");
  }
  if (geteuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    refuse_program(path, "it has file capabilities, so no library can be preloaded; run a plain copy");
  }
  check_binary(path, file);
}

}  // namespace

std::string find_program(const std::string& name) {
  std::string path = search_path(name);
  check_program(path, 0);
  return path;
}

}  // namespace yonder::cli::run
