#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace yonder::test {

/// The result of a system call that the test relies on. Throws if it is negative.
template <class Number>
Number must(Number result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// Owns a descriptor of the test's own.
class File {
 public:
  File() noexcept = default;
  File(int result, const char* call) : number_(must(result, call)) {}
  File(File&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~File() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const noexcept { return number_; }

 private:
  int number_ = -1;
};

}  // namespace yonder::test
