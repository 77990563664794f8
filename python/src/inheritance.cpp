#include "inheritance.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cinttypes>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "base/bytes.hpp"

namespace yonder::python {
namespace {

using FileId = std::pair<dev_t, ino_t>;

struct SharedMapping {
  std::uint64_t start;
  std::uint64_t end;
  std::uint64_t offset;
  FileId file;
};

struct Inheritance {
  std::mutex mutex;  ///< Held across a fork.
  std::multiset<std::uint64_t> shown;
  std::vector<SharedMapping> mappings;
  /// Copies of the pool's descriptors, since the library takes its own from a child.
  std::map<FileId, int> files;

  void find_mappings() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      SharedMapping mapping{};
      char sharing = 0;
      unsigned major = 0;
      unsigned minor = 0;
      std::uint64_t inode = 0;
      // NOLINTNEXTLINE(cert-err34-c): the kernel wrote the numbers
      std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*3c%c %" SCNx64 " %x:%x %" SCNu64, &mapping.start,
                  &mapping.end, &sharing, &mapping.offset, &major, &minor, &inode);
      if (shown.lower_bound(mapping.start) == shown.lower_bound(mapping.end)) continue;
      if (sharing == 'p') {
        madvise(pointer_to(mapping.start), mapping.end - mapping.start, MADV_DOFORK);
      } else {
        mapping.file = {makedev(major, minor), inode};
        files.emplace(mapping.file, -1);
        mappings.push_back(mapping);
      }
    }
  }

  void find_files() {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
      const int descriptor = std::stoi(entry.path().filename());
      struct stat status{};
      if (fstat(descriptor, &status) != 0) continue;
      const auto file = files.find({status.st_dev, status.st_ino});
      if (file != files.end() && file->second < 0) file->second = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    }
  }

  void before_fork() noexcept {
    mutex.lock();
    if (shown.empty()) return;
    find_mappings();
    find_files();
  }

  void after_fork(bool in_child) noexcept {
    for (const SharedMapping& mapping : std::span(mappings).first(in_child ? mappings.size() : 0)) {
      static_cast<void>(mmap(pointer_to(mapping.start), mapping.end - mapping.start, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED_NOREPLACE, files[mapping.file],
                             static_cast<off_t>(mapping.offset)));
    }
    for (const auto& [id, descriptor] : files) close(descriptor);
    files.clear();
    mappings.clear();
    mutex.unlock();
  }
};

Inheritance& inheritance() {
  static Inheritance* const instance = [] {
    pthread_atfork([] { inheritance().before_fork(); }, [] { inheritance().after_fork(false); },
                   [] { inheritance().after_fork(true); });
    return new Inheritance;
  }();
  return *instance;
}

}  // namespace

void show_to_children(const std::byte* data) {
  const std::lock_guard lock(inheritance().mutex);
  inheritance().shown.insert(address_of(data));
}

void hide_from_children(const std::byte* data) noexcept {
  const std::lock_guard lock(inheritance().mutex);
  inheritance().shown.extract(address_of(data));
}

}  // namespace yonder::python
