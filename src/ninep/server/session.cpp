#include "ninep/server/session.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>

namespace yonder::ninep::server {

Buffer refusal_message(const Domain& domain, int number) {
  return make_message(domain, reply_to(Type::lerror), Rlerror{static_cast<std::uint32_t>(number)});
}

Buffer Session::answer(const Request& request) {
  const auto dispatch = [this]<class T>(const T& typed) -> Buffer {
    if constexpr (!requires { this->handle(typed); }) {
      throw Refusal{EOPNOTSUPP};
    } else if constexpr (std::is_same_v<decltype(this->handle(typed)), Buffer>) {
      return handle(typed);
    } else {
      return reply<typename T::Reply>(T::type, handle(typed));
    }
  };
  try {
    return std::visit(dispatch, request);
  } catch (const Refusal& refusal) {
    return refusal_message(domain_, refusal.number);
  } catch (const std::exception&) {
    // Nothing else throws but the heap and the pool.
    return refusal_message(domain_, ENOMEM);
  }
}

NodePointer Session::inside(Fid fid) {
  NodePointer node = fids_.get(fid).node;
  export_->require_inside(*node);
  return node;
}

Held Session::usable(Fid fid) {
  Held held = fids_.get(fid);
  if (!held.open || held.node->is(S_IFDIR)) export_->require_inside(*held.node);
  return held;
}

Export::Place Session::to_change(Fid directory, Name name) {
  export_->require_writable();
  NodePointer node = fids_.get(directory).node;
  std::string checked = export_->entry(*node, name);
  return {std::move(node), std::move(checked)};
}

Just<Qid> Session::qid_at(const Export::Place& place) {
  struct stat status{};
  or_refuse(fstatat(place.directory->get(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW));
  return {export_->qid(status)};
}

// There is one export and one user, so the names in the request count for nothing.
Just<Qid> Session::handle(const Tattach& request) {
  if (request.authentication != no_fid) throw Refusal{EBADF};
  const Qid qid = export_->qid(export_->root()->status());
  fids_.add(request.fid, {export_->root()});
  return {qid};
}

Twalk::Reply Session::handle(const Twalk& request) {
  NodePointer node = fids_.get(request.fid).node;
  Twalk::Reply qids;
  for (const Name name : request.names) {
    try {
      node = export_->step(node, name);
      qids.value.push_back(export_->qid(node->first_status()));
    } catch (const Refusal&) {
      // After the first step, a failure is told by a short list, and makes no fid.
      if (qids.value.empty()) throw;
      return qids;
    }
  }
  request.new_fid == request.fid ? fids_.replace(request.fid, {node}) : fids_.add(request.new_fid, {node});
  return qids;
}

Done Session::handle(const Tclunk& request) {
  const Held held = fids_.take(request.fid);
  if (held.attribute && !held.attribute->name.empty()) store_attribute(held);
  return {};
}

Done Session::handle(const Tremove& request) {
  const NodePointer node = fids_.take(request.fid).node;
  export_->require_writable();
  const Export::Place place = export_->place_of(*node);
  or_refuse(unlinkat(place.directory->get(), place.name.c_str(), node->is(S_IFDIR) ? AT_REMOVEDIR : 0));
  return {};
}

Just<Qid> Session::handle(const Tmkdir& request) {
  const Export::Place place = to_change(request.fid, request.name);
  or_refuse(mkdirat(place.directory->get(), place.name.c_str(), plain_permissions(request.mode)));
  return qid_at(place);
}

Just<Qid> Session::handle(const Tsymlink& request) {
  const Export::Place place = to_change(request.fid, request.name);
  or_refuse(symlinkat(terminated(request.target).c_str(), place.directory->get(), place.name.c_str()));
  return qid_at(place);
}

// A FIFO or a socket is only a name here: the client's kernel gives it life.
Just<Qid> Session::handle(const Tmknod& request) {
  const Export::Place place = to_change(request.fid, request.name);
  const mode_t type = request.mode & S_IFMT;
  if (type != 0 && type != S_IFREG && type != S_IFIFO && type != S_IFSOCK) throw Refusal{EPERM};
  or_refuse(mknodat(place.directory->get(), place.name.c_str(), type | plain_permissions(request.mode), 0));
  return qid_at(place);
}

Done Session::handle(const Tlink& request) {
  const Export::Place place = to_change(request.directory, request.name);
  const NodePointer node = inside(request.fid);
  if (node->is(S_IFCHR) || node->is(S_IFBLK) || (node->status().st_mode & set_id_bits) != 0) throw Refusal{EPERM};
  // What is followed is the link in /proc, and no more.
  or_refuse(linkat(AT_FDCWD, node->path().c_str(), place.directory->get(), place.name.c_str(), AT_SYMLINK_FOLLOW));
  return {};
}

Done Session::handle(const Trename& request) {
  const Export::Place to = to_change(request.directory, request.name);
  const Export::Place from = export_->place_of(*fids_.get(request.fid).node);
  or_refuse(renameat(from.directory->get(), from.name.c_str(), to.directory->get(), to.name.c_str()));
  return {};
}

Done Session::handle(const Trenameat& request) {
  const Export::Place from = to_change(request.from_directory, request.from);
  const Export::Place to = to_change(request.to_directory, request.to);
  or_refuse(renameat(from.directory->get(), from.name.c_str(), to.directory->get(), to.name.c_str()));
  return {};
}

Done Session::handle(const Tunlinkat& request) {
  const Export::Place place = to_change(request.fid, request.name);
  if ((request.flags & ~remove_directory) != 0) throw Refusal{EINVAL};
  or_refuse(unlinkat(place.directory->get(), place.name.c_str(), request.flags == 0 ? 0 : AT_REMOVEDIR));
  return {};
}

Buffer Session::handle(const Treadlink& request) {
  const NodePointer node = inside(request.fid);
  if (!node->is(S_IFLNK)) throw Refusal{EINVAL};
  std::array<char, PATH_MAX> target;
  const auto size = static_cast<std::size_t>(or_refuse(readlinkat(node->get(), "", target.data(), target.size())));
  return reply(Type::readlink, Treadlink::Reply{{target.data(), size}});
}

}  // namespace yonder::ninep::server
