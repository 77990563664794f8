#pragma once

#include "ninep/channel.hpp"
#include "ninep/server/fids.hpp"
#include "ninep/server/locks.hpp"

namespace yonder::ninep::server {

/// One client's requests, from a Tversion on. Any number of threads may answer them at once, and may block.
class Session {
 public:
  Session(std::shared_ptr<Export> tree, Domain domain, std::uint32_t message_size, std::uint32_t max_files)
      : export_(std::move(tree)),
        domain_(std::move(domain)),
        message_size_(message_size),
        quota_(max_files),
        fids_(quota_),
        locks_(quota_, export_->read_only()) {}

  [[nodiscard]] std::uint32_t message_size() const noexcept { return message_size_; }

  /// The reply, which is an Rlerror if the request failed. It throws only if there is no memory even for that.
  Buffer answer(const Request& request);
  /// The same without blocking, if all of the data is in the page cache. Otherwise an empty buffer.
  Buffer answer_at_once(const Tread& request);

 private:
  template <class Body>
  Buffer reply(Type request, const Body& body) const {
    if (encoded_size(body) > message_size_) throw Refusal{EMSGSIZE};
    return make_message(domain_, reply_to(request), body);
  }

  /// The fid's file, if it is still in the export.
  NodePointer inside(Fid fid);
  /// The same, but an open file stays usable wherever it is moved.
  Held usable(Fid fid);
  /// A new or old name in a directory that is about to change.
  Export::Place to_change(Fid directory, Name name);

  // session.cpp: fids and names.
  /// This errno tells diod's clients that none is needed.
  static Just<Qid> handle(const Tauth& /*request*/) { throw Refusal{ENOENT}; }
  Just<Qid> handle(const Tattach& request);
  Twalk::Reply handle(const Twalk& request);
  Done handle(const Tclunk& request);
  Done handle(const Tremove& request);
  Just<Qid> handle(const Tmkdir& request);
  Just<Qid> handle(const Tsymlink& request);
  Just<Qid> handle(const Tmknod& request);
  Done handle(const Tlink& request);
  Done handle(const Trename& request);
  Done handle(const Trenameat& request);
  Done handle(const Tunlinkat& request);
  Buffer handle(const Treadlink& request);
  Just<LockStatus> handle(const Tlock& request) { return {locks_.set(fids_.get(request.fid), request)}; }
  Rgetlock handle(const Tgetlock& request) { return locks_.test(fids_.get(request.fid), request); }
  Just<Qid> qid_at(const Export::Place& place);

  // session_data.cpp: open files.
  Opened handle(const Tlopen& request);
  Opened handle(const Tlcreate& request);
  Buffer handle(const Tread& request);
  Buffer handle(const Treaddir& request);
  Twrite::Reply handle(const Twrite& request);
  Done handle(const Tfsync& request);
  Descriptor open_existing(const Node& node, std::uint32_t flags) const;
  Opened adopt(Fid fid, NodePointer node, Descriptor file);
  /// A reply with room for `count` bytes of data, or for as many as the message size allows.
  [[nodiscard]] Buffer room_for(std::uint64_t count) const;

  // session_attributes.cpp
  Rgetattr handle(const Tgetattr& request);
  Done handle(const Tsetattr& request);
  Rstatfs handle(const Tstatfs& request);
  Txattrwalk::Reply handle(const Txattrwalk& request);
  Done handle(const Txattrcreate& request);
  void store_attribute(const Held& held);

  std::shared_ptr<Export> export_;
  Domain domain_;
  std::uint32_t message_size_;
  Quota quota_;
  Fids fids_;
  Locks locks_;
};

inline constexpr mode_t set_id_bits = S_ISUID | S_ISGID;

/// The permissions that a new file gets: never set-id.
constexpr mode_t plain_permissions(std::uint32_t mode) noexcept { return mode & ALLPERMS & ~set_id_bits; }

/// Comes before any change to a file's data. The kernel would leave the bits alone if the server is root.
void drop_set_id(const Node& node);

Buffer refusal_message(const Domain& domain, int number);

}  // namespace yonder::ninep::server
