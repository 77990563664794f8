#pragma once

#include <unistd.h>

#include <utility>

#include "cli/status.hpp"

namespace yonder::cli {

class FileDescriptor {
 public:
  /// Takes the result of a system call, and throws errno's error if that failed.
  FileDescriptor(int result, const char* action) : number_(checked(result, action)) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&&) = delete;
  ~FileDescriptor() { close(); }

  [[nodiscard]] int get() const noexcept { return number_; }
  void close() noexcept {
    if (number_ >= 0) ::close(std::exchange(number_, -1));
  }

 private:
  int number_;
};

}  // namespace yonder::cli
