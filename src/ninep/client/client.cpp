#include "yonder/ninep/client.hpp"

#include <unistd.h>

#include <climits>

#include "base/errors.hpp"
#include "ninep/client/session.hpp"

namespace yonder::ninep {
namespace {

using client::Handle;
using client::Session;

constexpr std::uint32_t usual_message_size = 256 << 10;

/// Appends the entries of one Rreaddir, and gives the offset that follows them.
std::uint64_t take_entries(Bytes data, std::vector<Entry>& entries, std::uint64_t& seen) {
  std::uint64_t offset = 0;
  for (Decoder decoder(data); !decoder.done(); ++seen) {
    const auto entry = decoder.get<DirectoryEntry>();
    offset = entry.offset;
    if (entry.name == "." || entry.name == "..") continue;
    if (!is_plain_name(entry.name) || entry.name.size() >= PATH_MAX) {
      malformed(fmt::format("it lists the impossible name '{}'", printable(entry.name.substr(0, 64))));
    }
    entries.push_back({std::string(entry.name), entry.qid.path, entry.type});
  }
  return offset;
}

}  // namespace

Task<Client> Client::connect(Context& context, std::string address, ClientOptions options,
                             std::string export_name) {
  if (options.transport.message_size == 0) options.transport.message_size = usual_message_size;
  Task<Requester> connecting = Requester::connect(context, std::move(address), options.transport);
  options.transport.key_file = {};
  constexpr auto task = [](Context& loop, Task<Requester> requester, ClientOptions given,
                           std::string name) -> Task<Client> {
    Requester connected = co_await std::move(requester);
    auto session = std::make_shared<Session>(loop, std::move(connected), given);
    co_await session->attach(std::move(name));
    co_return Client(std::move(session));
  };
  return task(context, std::move(connecting), options, std::move(export_name));
}

std::uint32_t Client::message_size() const { return alive(session_)->message_size; }

Task<> Client::close() { return alive(session_)->requester.close(); }

Task<Attributes> Client::stat(std::string path, Links links) {
  const Handle file = co_await alive(session_)->walk(path, links);
  const auto answer = co_await session_->call(path, Tgetattr{file.fid(), basic_attributes});
  const Rgetattr& got = answer.reply;
  const auto time = [](Stamp stamp) { return Time{stamp.seconds, stamp.nanoseconds}; };
  co_return Attributes{got.qid.path, got.mode,           got.user,           got.group,         got.links,
                       got.size,     time(got.accessed), time(got.modified), time(got.changed), got.blocks};
}

Task<std::vector<Entry>> Client::list(std::string path) {
  const Handle directory = co_await alive(session_)->walk(path, Links::follow);
  co_await session_->call(path, Tlopen{directory.fid(), open_flag::directory});
  std::vector<Entry> entries;
  std::uint64_t seen = 0;
  std::uint64_t bytes = 0;
  Treaddir request{directory.fid(), 0, session_->message_size - io_overhead};
  for (;;) {
    const auto answer = co_await session_->call(path, request);
    if (answer.reply.value.empty()) co_return entries;
    if ((bytes += answer.reply.value.size()) > std::uint64_t{1} << 30) {
      throw make_error(Errc::limit_reached, "{}: its listing is larger than 1 GiB", path);
    }
    const std::uint64_t next = take_entries(answer.reply.value, entries, seen);
    if (std::exchange(request.offset, next) == next) malformed("a listing makes no progress");
    // `.` and `..` count as they come, so that a listing of nothing else ends too.
    if (const std::uint64_t most = session_->options.max_entries; entries.size() > most || seen > most + 2) {
      throw make_error(Errc::limit_reached, "{}: it has more than {} entries", path, most);
    }
  }
}

Task<std::string> Client::read_link(std::string path) {
  const Handle link = co_await alive(session_)->walk(path, Links::keep);
  const auto answer = co_await session_->call(path, Treadlink{link.fid()});
  if (answer.reply.value.find('\0') != Name::npos) malformed("a link's target holds a NUL");
  co_return std::string(answer.reply.value);
}

Task<File> Client::open(std::string path) {
  Handle file = co_await alive(session_)->walk(path, Links::follow);
  const auto opened = co_await session_->call(path, Tlopen{file.fid(), open_flag::read_only});
  if (opened.reply.qid.type == Qid::directory) throw client::file_error(path, EISDIR);
  co_return File(std::make_unique<File::Core>(std::move(file), std::move(path), opened.reply.io_unit));
}

Task<File> Client::open_to_write(std::string path) {
  Handle file = co_await alive(session_)->walk(path, Links::follow);
  const auto opened = co_await session_->call(path, Tlopen{file.fid(), open_flag::write_only});
  co_return File(std::make_unique<File::Core>(std::move(file), std::move(path), opened.reply.io_unit));
}

Task<File> Client::create(std::string path, std::uint32_t permissions) {
  constexpr std::uint32_t flags = open_flag::write_only | open_flag::create | open_flag::exclusive;
  Handle file = co_await alive(session_)->walk_to_parent(path);
  const Tlcreate request{file.fid(), Session::last_name(path), flags, permissions, getegid()};
  const auto opened = co_await session_->call(path, request);
  co_return File(std::make_unique<File::Core>(std::move(file), std::move(path), opened.reply.io_unit));
}

Task<> Client::make_directory(std::string path, std::uint32_t permissions) {
  const Handle parent = co_await alive(session_)->walk_to_parent(path);
  co_await session_->call(path, Tmkdir{parent.fid(), Session::last_name(path), permissions, getegid()});
}

Task<> Client::make_link(std::string path, std::string target) {
  if (target.size() >= PATH_MAX) throw client::file_error(path, ENAMETOOLONG);
  const Handle parent = co_await alive(session_)->walk_to_parent(path);
  co_await session_->call(path, Tsymlink{parent.fid(), Session::last_name(path), target, getegid()});
}

Task<> Client::set_permissions(std::string path, std::uint32_t permissions) {
  const Handle file = co_await alive(session_)->walk(path, Links::follow);
  co_await session_->call(path, Tsetattr{file.fid(), change::mode, permissions});
}

// Trename and Tremove, unlike Trenameat and Tunlinkat, are known to every server.
Task<> Client::rename(std::string from, std::string to) {
  Session::last_name(from);
  const Handle file = co_await alive(session_)->walk(from, Links::keep);
  const Handle parent = co_await session_->walk_to_parent(to);
  const std::string action = fmt::format("cannot move {} to {}", from, to);
  co_await session_->call(action, Trename{file.fid(), parent.fid(), Session::last_name(to)});
}

Task<> Client::remove(std::string path) {
  Session::last_name(path);
  Handle file = co_await alive(session_)->walk(path, Links::keep);
  file.set_held(false);  // Even a Tremove that fails clunks it.
  co_await session_->call(path, Tremove{file.fid()});
}

}  // namespace yonder::ninep
