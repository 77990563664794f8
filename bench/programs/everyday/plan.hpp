// The programs in this folder use only yonder's public API, so bench/everyday can build them against any release.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace everyday {

enum class Test : std::uint8_t { call, send, read, write };
enum class Api : std::uint8_t { socket, context, manager };

/// The command line, which is the same for a server and its clients.
struct Plan {
  /// `serve|run TEST API ADDRESS [--OPTION [VALUE]]...`. Throws `std::invalid_argument`.
  static Plan parse(std::span<char* const> words);

  /// For reads and writes: the memory at each end, and where in it the pieces of one operation lie.
  [[nodiscard]] std::size_t memory_size() const { return list ? std::size_t{1} << 30 : size; }
  [[nodiscard]] std::vector<std::uint64_t> offsets(bool at_server) const;

  bool serves = false;
  Test test = Test::call;
  Api api = Api::socket;
  std::string address;
  std::size_t size = 16;  ///< Of a message, a transfer, or a page of a list.
  std::size_t clients = 1;
  std::chrono::microseconds duration{200'000};
  bool list = false;          ///< A read or write is 32 MiB of pages, scattered over 1 GiB at both ends.
  bool deadline = false;      ///< Each operation has one.
  bool beside_calls = false;  ///< A second connection makes a small call every 200 µs.
  pid_t server = 0;           ///< The process whose CPU time counts with the clients'.
};

inline constexpr std::chrono::seconds timeout{60};

/// The first byte of a stream's last message. The server answers that message with one byte.
inline constexpr std::byte last_message{0xff};

/// The program's own memory, from `malloc`.
class Memory {
 public:
  /// Filled with `pattern`.
  explicit Memory(std::size_t size, std::byte pattern = {});
  /// For a read or a write. Only the plan's pieces are filled, with a pattern that differs between the ends.
  Memory(const Plan& plan, bool at_server);

  [[nodiscard]] std::span<std::byte> bytes() const { return {data_.get(), size_}; }
  /// Throws unless a client has read the server's pattern into each piece.
  void check_read(const Plan& plan) const;
  /// Throws unless a client has received `request` back.
  void check_echo(const Memory& request) const;

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };
  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_;
};

/// Tells the script where the server listens.
void announce(const std::string& address);

}  // namespace everyday
