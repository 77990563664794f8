#include "ninep/client/session.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace yonder::ninep::client {
namespace {

/// As in Linux.
constexpr int most_links_followed = 40;
constexpr std::uint32_t highest_errno = 4095;

std::vector<std::string> split_path(std::string_view path) {
  if (path.size() >= PATH_MAX) throw file_error(path.substr(0, 64), ENAMETOOLONG);
  std::vector<std::string> names;
  while (!path.empty()) {
    const Name name = take_until(path, '/');
    if (!name.empty() && name != ".") names.emplace_back(name);
  }
  return names;
}

/// How often the names go up from the root. A server stays there instead.
std::size_t climbs_above_root(std::span<const std::string> names) noexcept {
  std::size_t depth = 0;
  std::size_t climbs = 0;
  for (const std::string& name : names) name != ".." ? ++depth : depth > 0 ? --depth : ++climbs;
  return climbs;
}

/// As many of the names as `most` and the message size allow, and at least one.
Twalk next_steps(std::span<const std::string> names, std::size_t most, std::size_t message_size) {
  Twalk request;
  std::size_t size = encoded_size(request);
  for (const std::string& name : names.first(std::min(most, names.size()))) {
    size += 2 + name.size();
    if (size > message_size && !request.names.empty()) break;
    request.names.push_back(name);
  }
  return request;
}

Task<> clunk_quietly(std::shared_ptr<Session> session, Fid fid) {
  try {
    co_await session->call("", Tclunk{fid});
  } catch (const Error&) {
    // The fid is gone whatever the answer, and the next call reports a broken connection.
  }
}

}  // namespace

Handle::Handle(std::shared_ptr<Session> session) : session_(std::move(session)), fid_(session_->new_fid()) {}

Handle& Handle::operator=(Handle other) noexcept {
  std::swap(session_, other.session_);
  std::swap(fid_, other.fid_);
  std::swap(held_, other.held_);
  return *this;
}

Handle::~Handle() {
  if (!held_ || session_->requester.state() != State::connected) return;
  try {
    session_->context.spawn(clunk_quietly(session_, fid_));
  } catch (const std::bad_alloc&) {
    // The server frees it with the connection.
  }
}

Error file_error(std::string_view path, int number) {
  const std::string message = fmt::format("{}: {}", path, std::generic_category().message(number));
  return {Errc::system, message, Scope::operation, number};
}

Fid Session::new_fid() noexcept {
  if (++last_fid_ == no_fid) last_fid_ = root + 1;
  return last_fid_;
}

void Session::check_reply(std::string_view path, Type request, Bytes reply) const {
  const Type type = Header::of(reply).type;
  if (reply.size() > message_size) malformed("it is larger than was agreed");
  if (type == reply_to(request)) return;
  if (type != reply_to(Type::lerror)) malformed("its type does not answer the request");
  const std::uint32_t number = decode<Rlerror>(reply).value;
  throw file_error(path, number == 0 || number > highest_errno ? EIO : static_cast<int>(number));
}

Task<> Session::attach(std::string export_name) {
  const std::uint32_t wanted = options.transport.message_size;
  const auto agreed = co_await call("cannot agree on a version", Tversion{wanted, dialect});
  if (agreed.reply.version != dialect) {
    throw make_error(Errc::unsupported, "the server speaks '{}', not {}", printable(agreed.reply.version), dialect);
  }
  message_size = agreed.reply.message_size;
  if (message_size < min_message_size || message_size > wanted) malformed("its message size is out of range");
  const std::string action = fmt::format("cannot attach to the export '{}'", export_name);
  co_await call(action, Tattach{root, no_fid, "", export_name, geteuid()});
}

Task<Handle> Session::walk(std::string_view path, Links links) { return walk(path, split_path(path), links); }

Task<Handle> Session::walk_to_parent(std::string_view path) {
  last_name(path);
  std::vector<std::string> names = split_path(path);
  names.pop_back();
  return walk(path, std::move(names), Links::follow);
}

Name Session::last_name(std::string_view path) {
  const Name trimmed = path.substr(0, path.find_last_not_of('/') + 1);
  const Name name = trimmed.substr(trimmed.rfind('/') + 1);
  if (!is_plain_name(name)) throw file_error(path, EINVAL);
  return name;
}

Task<Handle> Session::walk(std::string_view path, std::vector<std::string> names, Links links) {
  std::optional<Handle> reached;
  std::size_t done = 0;
  std::size_t most = most_walked;
  int followed = 0;
  const std::size_t typed_climbs = climbs_above_root(names);
  while (!reached || done < names.size()) {
    Handle next(shared_from_this());
    Twalk request = next_steps(std::span(names).subspan(done), most, message_size);
    request.fid = reached ? reached->fid() : root;
    request.new_fid = next.fid();
    const std::size_t steps = request.names.size();
    const auto answer = co_await call(path, request);
    const std::vector<Qid>& qids = answer.reply.value;
    if (qids.size() > steps) malformed("a walk went further than it was asked to");
    if (qids.empty() && steps > 0) throw file_error(path, ENOENT);
    next.set_held(qids.size() == steps);

    // Only a first step can fail with an errno, and only a last one gives a fid for a link.
    const auto link = std::find_if(qids.begin(), qids.end(), [](Qid qid) { return qid.type == Qid::symlink; });
    most = std::min(qids.size(), static_cast<std::size_t>(link - qids.begin()) + 1);
    if (most < steps) continue;
    most = most_walked;
    done += steps;
    if (link == qids.end() || (done == names.size() && links == Links::keep)) {
      reached = std::move(next);
      continue;
    }

    if (++followed > most_links_followed) throw file_error(path, ELOOP);
    const auto target = co_await call(path, Treadlink{next.fid()});
    if (target.reply.value.starts_with('/')) {
      throw file_error(fmt::format("{}: a link to an absolute path is not followed", path), EXDEV);
    }
    const std::vector<std::string> detour = split_path(target.reply.value);
    const auto place = names.erase(names.begin() + static_cast<std::ptrdiff_t>(done - 1));
    names.insert(place, detour.begin(), detour.end());
    reached.reset();
    done = 0;
  }
  if (climbs_above_root(names) > typed_climbs)
    throw file_error(fmt::format("{}: a link that leaves the export is not followed", path), EXDEV);
  co_return std::move(*reached);
}

}  // namespace yonder::ninep::client
