#include "support/resources.hpp"

#include <dirent.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <memory>

#include "support/system.hpp"

namespace yonder::test {

std::set<std::string> entries_of(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) must(-1, folder.c_str());
  std::set<std::string> names;
  while (const dirent* entry = readdir(listing.get())) {
    names.emplace(entry->d_name);
  }
  names.erase(".");
  names.erase("..");
  return names;
}

// The listing has a descriptor of its own.
std::size_t open_descriptors() { return entries_of("/proc/self/fd").size() - 1; }

std::size_t running_threads() { return entries_of("/proc/self/task").size(); }

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::vector<std::span<std::byte>> shared_mappings() {
  std::vector<std::span<std::byte>> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") == std::string::npos || line.find("/memfd:") == std::string::npos) continue;
    std::size_t dash = 0;
    const std::uintptr_t start = std::stoull(line, &dash, 16);
    found.emplace_back(reinterpret_cast<std::byte*>(start),
                       std::stoull(line.substr(dash + 1), nullptr, 16) - start);
  }
  return found;
}

std::chrono::microseconds processor_time() {
  timespec used{};
  must(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used), "clock_gettime");
  return std::chrono::seconds(used.tv_sec) + std::chrono::microseconds(used.tv_nsec / 1000);
}

bool is_stopped(pid_t process) {
  const std::string tasks = "/proc/" + std::to_string(process) + "/task/";
  return std::ranges::all_of(entries_of(tasks), [&tasks](const std::string& thread) {
    std::string line;
    std::getline(std::ifstream(tasks + thread + "/stat"), line);
    return line.find(") T ") != std::string::npos;
  });
}

void set_limit(int resource, std::size_t value) {
  rlimit limits{};
  must(getrlimit(resource, &limits), "getrlimit");
  limits.rlim_cur = std::min<rlim_t>(value, limits.rlim_max);
  must(setrlimit(resource, &limits), "setrlimit");
}

}  // namespace yonder::test
