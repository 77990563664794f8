#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace yonder {

inline constexpr const char* key_file_variable = "YONDER_KEY_FILE";

/// The path that an option `key_file` stands for: itself, or else the variable's value. Empty if there is no key.
std::string key_file_path(std::string_view option);

/// Throws `unsupported` if there is a key, which cannot protect `what`.
void refuse_with_key(std::string_view option, std::string_view what);

/// The keys of a key file. A client uses the first, and a listener accepts any. No error shows any part of a file.
class PresharedKeys {
 public:
  using Key = std::array<std::byte, 32>;
  /// A listener tries each of them on every stranger.
  static constexpr std::size_t most_keys = 16;

  /// Reads the file of `key_file_path`, or gives null if there is none. Throws `invalid_argument` for a file that
  /// is missing, malformed or writable by others.
  static std::shared_ptr<const PresharedKeys> load(std::string_view option);

  /// Throws `invalid_argument`, naming the line.
  explicit PresharedKeys(std::string_view text);
  PresharedKeys(const PresharedKeys&) = delete;
  PresharedKeys& operator=(const PresharedKeys&) = delete;
  ~PresharedKeys();

  [[nodiscard]] std::size_t size() const noexcept { return count_; }
  const Key& operator[](std::size_t index) const noexcept { return keys_[index]; }
  bool operator==(const PresharedKeys&) const = default;

 private:
  void add_line(std::string_view line, std::size_t number);

  std::array<Key, most_keys> keys_{};
  std::size_t count_ = 0;
};

using SharedKeys = std::shared_ptr<const PresharedKeys>;

}  // namespace yonder
