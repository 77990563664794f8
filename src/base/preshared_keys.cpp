#include "base/preshared_keys.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder {
namespace {

constexpr std::size_t key_digits = 2 * sizeof(PresharedKeys::Key);
constexpr std::size_t largest_key_file = 16 << 10;

/// Text that is wiped when it is no longer needed.
struct SecretText {
  explicit SecretText(std::size_t size) : text(size, '\0') {}
  SecretText(const SecretText&) = delete;
  SecretText& operator=(const SecretText&) = delete;
  ~SecretText() { explicit_bzero(text.data(), text.size()); }

  std::string text;
};

/// Someone may give the key itself in place of its file's name.
std::string name_of_key_file(const std::string& path) {
  std::size_t run = 0;
  for (const char letter : path) {
    run = std::isxdigit(static_cast<unsigned char>(letter)) != 0 ? run + 1 : 0;
    if (run == key_digits && path.find('/') == std::string::npos)
      return "the key file (its name looks like a key, and is not shown)";
  }
  return fmt::format("the key file '{}'", printable(path));
}

SharedKeys read_key_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) throw Error(Errc::invalid_argument, "its name has a zero byte");
  // Opening a FIFO would otherwise wait for a writer.
  const int opened = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (opened < 0 && errno != EMFILE && errno != ENFILE && errno != ENOMEM) {
    const int number = errno;
    const char* fix = number == ENOENT ? "; copy it from another host, or make one with yonder keygen" : "";
    throw Error(Errc::invalid_argument, std::generic_category().message(number) + fix, Scope::operation, number);
  }
  const Descriptor file(opened, "cannot open it");
  struct stat status{};
  if (fstat(file.get(), &status) != 0) throw system_error("cannot examine it");
  if (!S_ISREG(status.st_mode)) throw Error(Errc::invalid_argument, "it is not a regular file");
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw make_error(Errc::invalid_argument, "it is writable by others (mode {:o}); run chmod 600 on it",
                     status.st_mode & ALLPERMS);
  }
  SecretText content(largest_key_file + 1);
  std::size_t size = 0;
  for (ssize_t more = 1; more > 0 && size < content.text.size(); size += static_cast<std::size_t>(more)) {
    more = read(file.get(), &content.text[size], content.text.size() - size);
    if (more < 0) throw system_error("cannot read it");
  }
  if (size > largest_key_file) throw Error(Errc::invalid_argument, "it is too large to be a key file");
  return std::make_shared<PresharedKeys>(std::string_view(content.text).substr(0, size));
}

}  // namespace

std::string key_file_path(std::string_view option) {
  if (!option.empty()) return std::string(option);
  // secure_getenv would have a privileged program run without a key, in silence.
  const char* variable = std::getenv(key_file_variable);
  if (variable == nullptr || *variable == '\0') return {};
  if (getauxval(AT_UID) != getauxval(AT_EUID) || getauxval(AT_GID) != getauxval(AT_EGID)) {
    throw make_error(Errc::invalid_argument, "a set-user-ID or set-group-ID program cannot take its key from {}",
                     key_file_variable);
  }
  return variable;
}

void refuse_with_key(std::string_view option, std::string_view what) {
  if (!key_file_path(option).empty())
    throw Error(Errc::unsupported, fmt::format("a key is set, and it cannot protect {}", what), Scope::operation,
                EKEYREJECTED);
}

SharedKeys PresharedKeys::load(std::string_view option) {
  const std::string path = key_file_path(option);
  if (path.empty()) return nullptr;
  try {
    return read_key_file(path);
  } catch (const Error& error) {
    throw error.prefixed("cannot use " + name_of_key_file(path));
  }
}

PresharedKeys::PresharedKeys(std::string_view text) {
  // PowerShell writes UTF-16, in which each of our characters has a zero byte beside it.
  const bool wide = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  SecretText narrow(wide ? text.size() : 0);
  if (wide) text = {narrow.text.begin(), std::remove_copy(text.begin() + 2, text.end(), narrow.text.begin(), '\0')};
  for (std::size_t number = 1; !text.empty(); ++number) add_line(take_until(text, '\n'), number);
  if (count_ == 0) throw Error(Errc::invalid_argument, "it has no key; make one with yonder keygen");
}

PresharedKeys::~PresharedKeys() { explicit_bzero(keys_.data(), sizeof(keys_)); }

void PresharedKeys::add_line(std::string_view line, std::size_t number) {
  // On any line, since files may have been joined.
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  std::size_t digits = 0;
  for (const char& letter : line) {
    if (letter == ' ' || (letter >= '\t' && letter <= '\r')) continue;
    std::uint8_t value = 0;
    if (std::from_chars(&letter, &letter + 1, value, 16).ec != std::errc{})
      throw make_error(Errc::invalid_argument, "line {} has a character that is not a hex digit", number);
    if (count_ == most_keys) throw make_error(Errc::invalid_argument, "it has more than {} keys", most_keys);
    if (digits < key_digits) keys_[count_][digits / 2] |= std::byte{value} << (digits % 2 == 0 ? 4 : 0);
    ++digits;
  }
  if (digits == 0) return;
  if (digits != key_digits)
    throw make_error(Errc::invalid_argument, "line {} has {} hex digits, and a key has {}", number, digits,
                     key_digits);
  ++count_;
}

}  // namespace yonder
