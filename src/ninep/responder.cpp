#include <unordered_map>

#include "base/errors.hpp"
#include "ninep/channel.hpp"
#include "ninep/next_change.hpp"

namespace yonder::ninep {

struct Responder::Core : Channel, std::enable_shared_from_this<Core> {
  struct Owed {
    Tag tag = 0;
    bool droppable = false;
    bool dropped = false;
    std::vector<Tag> flushes{};  ///< Those that are answered behind this call.
  };

  using Channel::Channel;

  /// Replies count until they have left, so that a client which reads none cannot make them pile up.
  [[nodiscard]] std::size_t load() const noexcept { return owed.size() + waiting_flushes + sending; }

  static Task<Call> next(std::shared_ptr<Core> self) {
    try {
      // One message more than the limit is read, since it may be the flush that makes room.
      for (;;) {
        while (!self->ending && self->load() > self->options.receive_depth) co_await next_change(self->changed);
        if (self->ending) break;
        Message request = co_await self->connection.receive();
        const Header header = Header::of(request);
        if (!header.is_request()) malformed("it is a reply, not a request");
        if (self->tags.contains(header.tag)) malformed("its tag is that of a request in flight");
        if (header.type == Type::flush) {
          self->on_flush(header.tag, decode<Tflush>(request).tag);
          continue;
        }
        while (!self->ending && self->load() >= self->options.receive_depth) co_await next_change(self->changed);
        if (self->ending) break;
        const std::uint64_t id = ++self->last_id;
        self->owed.emplace(id, Owed{header.tag});
        self->tags.emplace(header.tag, id);
        co_return Call{id, std::move(request)};
      }
    } catch (...) {
      self->fail(current_error());
    }
    throw Error(*self->ending);
  }

  static Task<> close(std::shared_ptr<Core> self) {
    self->begin_closing();
    self->context.sleep(self->options.timeout).then([weak = self->weak_from_this()](const Result<>& /*slept*/) {
      if (const auto core = weak.lock()) core->fail({Errc::timed_out, "requests were still unanswered at the end"});
    });
    while (!self->ending && (!self->tags.empty() || self->sending > 0)) co_await next_change(self->changed);
    co_await self->finish_closing();
  }

  void on_flush(Tag tag, Tag flushed) {
    const auto found = tags.find(flushed);
    if (found == tags.end()) return send_flushed(tag);
    const std::uint64_t id = found->second;
    Owed& call = owed.at(id);
    if (call.droppable) {
      call.dropped = true;
      tags.erase(flushed);
      return send_flushed(tag);
    }
    call.flushes.push_back(tag);
    ++waiting_flushes;
    tags.emplace(tag, id);
  }

  void reply(std::uint64_t id, const Buffer& message) {
    header_to_send(message);
    const Owed call = std::move(find(id));
    owed.erase(id);
    waiting_flushes -= call.flushes.size();
    if (call.dropped) return changed.set();
    tags.erase(call.tag);
    send(message, call.tag);
    for (const Tag tag : call.flushes) {
      tags.erase(tag);
      send_flushed(tag);
    }
  }

  Owed& find(std::uint64_t id) {
    const auto found = owed.find(id);
    if (found == owed.end()) throw make_error(Errc::invalid_argument, "call {} is not waiting for a reply", id);
    return found->second;
  }

  void send_flushed(Tag tag) { send(make_message(context.domain(), reply_to(Type::flush), Done{}), tag); }

  void send(const Buffer& message, Tag tag) {
    if (ending) return;
    set_tag(message.data(), tag);
    connection.send(message).then([self = shared_from_this()](const Result<>& sent) {
      --self->sending;
      if (!sent) self->end(self->connection ? self->connection.error().value_or(sent.error()) : sent.error());
      self->changed.set();
    });
    ++sending;
  }

  void fail(const Error& cause) {
    end(cause);
    changed.set();
  }

  std::unordered_map<std::uint64_t, Owed> owed;
  std::unordered_map<Tag, std::uint64_t> tags;  ///< Those in use, with the call that each waits for.
  std::uint64_t last_id = 0;
  std::size_t waiting_flushes = 0;
  std::size_t sending = 0;
  Event changed;
};

Responder::Responder(Context& context, Connection connection, const TransportOptions& options) {
  connection_options(options);
  core_ = std::make_shared<Core>(context, std::move(connection), options);
}

Responder::~Responder() {
  if (core_) core_->fail({Errc::cancelled, "the 9P connection was destroyed"});
}

Task<Responder::Call> Responder::next() { return Core::next(alive(core_)); }

void Responder::allow_dropping(std::uint64_t id) {
  Core::Owed& call = alive(core_)->find(id);
  call.droppable = call.flushes.empty();
}

void Responder::reply(std::uint64_t id, const Buffer& message) { alive(core_)->reply(id, message); }
void Responder::abort(const Error& why) { alive(core_)->fail(why); }
Task<> Responder::close() { return Core::close(alive(core_)); }
State Responder::state() const { return alive(core_)->state; }

}  // namespace yonder::ninep
