// What the tests of pre-shared keys share.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>
#include <string>

#include "support/parts.hpp"
#include "support/sockets.hpp"

namespace yonder::test {

inline const std::string first_key = "00112233445566778899aabbccddeeff0123456789abcdef0f1e2d3c4b5a6978";
inline const std::string second_key(64, '2');
inline const std::string third_key(64, '3');

/// A file in memory, which forked roles reach by the same path.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content = {}, mode_t mode = 0600) {
    must(write(file.get(), content.data(), content.size()), "write");
    must(fchmod(file.get(), mode), "fchmod");
  }

  [[nodiscard]] std::string content() const { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

  const File file{memfd_create("test", MFD_CLOEXEC), "memfd_create"};
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
};

/// What this process writes to standard error, which is where the library logs.
class CapturedLog {
 public:
  CapturedLog() { must(dup2(copy_.file.get(), STDERR_FILENO), "dup2"); }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;
  ~CapturedLog() { dup2(original_.get(), STDERR_FILENO); }

  [[nodiscard]] std::string text() const { return copy_.content(); }
  [[nodiscard]] bool has(std::string_view part) const { return text().find(part) != std::string::npos; }

 private:
  File original_{dup(STDERR_FILENO), "dup"};
  MemoryFile copy_;
};

/// Both ends have the first key.
class KeyedPair : public Pair {
 protected:
  KeyedPair() { settings.both({.key_file = key.path}); }

  const MemoryFile key{first_key};
};

}  // namespace yonder::test
