#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "yonder/ninep/transport.hpp"

namespace yonder::ninep {

namespace client {
class Session;
}

struct Time {
  std::int64_t seconds = 0;
  std::uint64_t nanoseconds = 0;
};

/// As in stat(2).
struct Attributes {
  std::uint64_t inode = 0;
  std::uint32_t mode = 0;  ///< The type and the permissions.
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  std::uint64_t links = 0;
  std::uint64_t size = 0;
  Time accessed;
  Time modified;
  Time changed;
  std::uint64_t blocks = 0;  ///< Of 512 bytes.
};

struct Entry {
  std::string name;  ///< Never empty, `.` or `..`, and with no slash or NUL, whatever the server sent.
  std::uint64_t inode = 0;
  std::uint8_t type = 0;  ///< As d_type in readdir(3), which may be DT_UNKNOWN.
};

/// Whether a path that ends in a symbolic link names the link or its target.
enum class Links : std::uint8_t { follow, keep };

struct ClientOptions {
  /// A `message_size` of 0 picks 256 KiB. The server may lower it.
  TransportOptions transport{.receive_depth = 12};
  /// A longer listing, or one of over 1 GiB, fails with `limit_reached`.
  std::uint32_t max_entries = 1 << 24;
};

/// An open file. It outlives its tasks, and is closed in the background if it is destroyed open.
class YONDER_API File {
 public:
  /// Is given the bytes in order. They are valid during the call.
  using Sink = std::function<void(std::span<const std::byte> bytes)>;
  /// Fills the start of `room` and returns how much, or 0 at the end.
  using Source = std::function<std::size_t(std::span<std::byte> room)>;

  File(File&&) noexcept;
  File& operator=(File&&) noexcept;
  ~File();

  /// Both keep up to `receive_depth` requests in flight, and give the number of bytes. What the callback throws
  /// ends the transfer.
  Task<std::uint64_t> read(Sink sink, std::uint64_t offset = 0, std::uint64_t length = UINT64_MAX);
  Task<std::uint64_t> write(Source source, std::uint64_t offset = 0);
  /// As ftruncate(2).
  Task<> resize(std::uint64_t size);
  /// Ends when the server's fsync has.
  Task<> sync();
  Task<> close();

 private:
  friend class Client;
  struct Core;
  explicit File(std::unique_ptr<Core> core) noexcept;
  std::unique_ptr<Core> core_;
};

/// A 9P2000.L client. It belongs to the thread of its context and outlives its tasks, of which any number may run.
///
/// Paths start at the export's root and have at most 4,095 bytes. Relative symbolic links in them are followed. A
/// file error is an `Error` whose code is `system`, whose scope is `operation` and whose `native` is the errno.
class YONDER_API Client {
 public:
  /// `export_name` chooses among the exports of a server that has several.
  static Task<Client> connect(Context& context, std::string address, ClientOptions options = {},
                              std::string export_name = {});

  Task<Attributes> stat(std::string path, Links links = Links::follow);
  /// In the server's order.
  Task<std::vector<Entry>> list(std::string path);
  Task<std::string> read_link(std::string path);
  /// For reading.
  Task<File> open(std::string path);
  /// For writing, with its bytes left as they are.
  Task<File> open_to_write(std::string path);
  /// A new file, for writing. It fails if the name is taken.
  Task<File> create(std::string path, std::uint32_t permissions = 0644);

  Task<> make_directory(std::string path, std::uint32_t permissions = 0755);
  Task<> make_link(std::string path, std::string target);
  Task<> set_permissions(std::string path, std::uint32_t permissions);
  /// Gives `to` the owner, group, extended attributes and permissions of `from`, but no set-id bit or capability.
  Task<> copy_attributes(std::string from, std::string to);
  /// As rename(2).
  Task<> rename(std::string from, std::string to);
  /// A file, a symbolic link or an empty directory.
  Task<> remove(std::string path);

  /// As agreed with the server.
  [[nodiscard]] std::uint32_t message_size() const;
  /// Lets requests in flight finish, and ends the connection.
  Task<> close();

 private:
  explicit Client(std::shared_ptr<client::Session> session) noexcept : session_(std::move(session)) {}
  std::shared_ptr<client::Session> session_;
};

}  // namespace yonder::ninep
