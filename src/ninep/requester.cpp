#include <algorithm>

#include "base/clock.hpp"
#include "base/errors.hpp"
#include "base/list.hpp"
#include "ninep/channel.hpp"
#include "ninep/next_change.hpp"
#include "yonder/channel.hpp"
#include "yonder/detail/loop.hpp"

namespace yonder::ninep {

/// A request's tag is the number of its slot. One flush is in flight at a time, under the tag after the last slot.
struct Requester::Core : Channel, std::enable_shared_from_this<Core> {
  /// The part of a call that lives in its coroutine, and so may vanish.
  struct Caller : Hook<> {
    explicit Caller(Core& its_core) : core(its_core) { ++core.callers; }
    ~Caller() {
      if (--core.callers == 0) core.drained.set();
    }

    Core& core;
    std::optional<Result<Message>> result;
    Event answered;
  };

  struct Slot {
    Type type{};
    bool unanswered = false;
    std::stop_token stop;  ///< Until it is answered.
    List<Caller> caller;
  };

  Core(Context& loop, Connection opened, const TransportOptions& given)
      : Channel(loop, std::move(opened), given), slots(given.receive_depth), free(given.receive_depth) {
    for (std::size_t tag = 0; tag < slots.size(); ++tag) release(static_cast<Tag>(tag));
  }

  [[nodiscard]] bool idle() const noexcept { return in_flight == 0; }
  void release(Tag tag) { static_cast<void>(free.try_send(tag)); }
  [[nodiscard]] Tag flush_tag() const noexcept { return static_cast<Tag>(slots.size()); }

  static Task<Message> call(std::shared_ptr<Core> self, Buffer request, std::stop_token stop) {
    const Type type = header_to_send(request).type;
    if (!self->ending && self->state != State::connected) throw Error(Errc::closed, "the connection is closing");
    // The stop may come on any thread.
    const std::stop_callback on_stop(stop, [&self] { self->context.post([self] { self->send_next_flush(); }); });
    Caller caller(*self);
    const Result<Tag> taken = co_await self->free.receive().until(stop).as_result();
    try {
      if (self->ending) throw Error(*self->ending);
      if (!taken || stop.stop_requested())
        throw Error(Errc::cancelled, "the request was cancelled before it was sent");
      self->send(request, type == Type::version ? no_tag : *taken);
    } catch (...) {
      if (taken) self->release(*taken);
      throw;
    }
    const Tag tag = *taken;
    if (self->in_flight++ == 0) self->last_heard = Clock::now();
    Slot& slot = self->slots[tag];
    slot.type = type;
    slot.unanswered = true;
    if (type != Type::version) slot.stop = stop;  // A version has no tag to be flushed by.
    slot.caller.push_back(caller);
    co_await caller.answered.wait();
    if (!*caller.result) throw Error(caller.result->error());
    co_return std::move(**caller.result);
  }

  static Task<> close(std::shared_ptr<Core> self) {
    self->begin_closing();
    while (!self->ending && (!self->idle() || self->callers > 0)) co_await next_change(self->drained);
    co_await self->finish_closing();
  }

  void send(const Buffer& message, Tag tag) {
    set_tag(message.data(), tag);
    connection.send(message).then([self = shared_from_this()](const Result<>& sent) {
      // The receive reports the end of the connection, and with its first cause.
      if (!sent && sent.error().scope() == Scope::operation) self->fail(sent.error());
    });
  }

  void send_next_flush() {
    const auto slot =
        std::find_if(slots.begin(), slots.end(), [](const Slot& each) { return each.stop.stop_requested(); });
    if (ending || flushing || slot == slots.end()) return;
    const auto tag = static_cast<Tag>(slot - slots.begin());
    send(make_message(context.domain(), Type::flush, Tflush{tag}), flush_tag());
    flushing = tag;
  }

  void listen() {
    const Clock::duration waited = idle() ? Clock::duration() : Clock::now() - last_heard;
    connection.receive().within(options.timeout - waited).then([self = shared_from_this()](Result<Message> reply) {
      try {
        reply ? self->on_reply(std::move(*reply)) : self->on_no_reply(reply.error());
        self->ending ? self->fail(*self->ending) : self->listen();
      } catch (...) {
        self->fail(current_error().prefixed(self->peer));
      }
    });
  }

  void on_no_reply(const Error& error) {
    if (error.code() == Errc::closed && state != State::closing) {
      fail(make_error(Errc::closed, "{}: the server has closed the connection, or has died", peer));
    } else if (error.code() != Errc::timed_out || error.scope() != Scope::operation) {
      fail(error);
    } else if (!idle() && Clock::now() - last_heard >= options.timeout) {
      fail(make_error(Errc::timed_out, "{}: the server has not answered for {} ms", peer, options.timeout.count()));
    }
  }

  void on_reply(Message reply) {
    if (ending) return;
    const Header header = Header::of(reply);
    if (header.tag == flush_tag() && flushing && header.type == reply_to(Type::flush)) {
      const Tag flushed = *std::exchange(flushing, std::nullopt);
      settle(flushed, tl::unexpected(Error(Errc::cancelled, "the request was flushed").with(Outcome::unknown)));
      send_next_flush();
    } else {
      settle(slot_of(header), std::move(reply));
    }
    last_heard = Clock::now();
    // And again once the caller has run, so that its time is not taken for the server's silence.
    detail::Loop(context).soon([self = shared_from_this()] { self->last_heard = Clock::now(); });
  }

  [[nodiscard]] Tag slot_of(const Header& reply) const {
    const auto is_version = [](const Slot& slot) { return slot.unanswered && slot.type == Type::version; };
    const auto place = static_cast<std::size_t>(
        reply.tag == no_tag ? std::find_if(slots.begin(), slots.end(), is_version) - slots.begin() : reply.tag);
    if (reply.is_request()) malformed("it is a request, not a reply");
    if (place >= slots.size() || !slots[place].unanswered) malformed("its tag is not that of a request in flight");
    return static_cast<Tag>(place);
  }

  /// A tag that is being flushed stays in use until the flush is answered.
  void settle(Tag tag, Result<Message> result) {
    Slot& slot = slots[tag];
    slot.unanswered = false;
    slot.stop = {};
    List<Caller> caller;
    caller.splice(slot.caller);
    if (flushing != tag) {
      --in_flight;
      release(tag);
    }
    answer(caller, std::move(result));
    if (idle()) drained.set();
  }

  static void answer(List<Caller>& waiting, Result<Message> result) {
    if (waiting.empty()) return;
    Caller& caller = waiting.pop_front();
    caller.result.emplace(std::move(result));
    caller.answered.set();
  }

  void fail(const Error& cause) {
    end(cause);
    for (Slot& slot : slots) answer(slot.caller, tl::unexpected(ending->with(Outcome::unknown)));
    free.close();
    drained.set();
  }

  std::vector<Slot> slots;
  yonder::Channel<Tag> free;
  std::size_t in_flight = 0;
  std::size_t callers = 0;
  std::optional<Tag> flushing;
  Clock::time_point last_heard;
  Event drained;
};

Task<Requester> Requester::connect(Context& context, std::string address, TransportOptions options) {
  // A task starts later, when what the options point to may be gone.
  constexpr auto task = [](Context& loop, std::string where, TransportOptions given,
                           std::string key_file) -> Task<Requester> {
    ConnectionOptions connecting = connection_options(given);
    connecting.key_file = key_file;
    const std::string whole = Address::parse(where, default_port).to_string();
    Connection connection = co_await loop.connect(whole, connecting);
    auto core = std::make_shared<Core>(loop, std::move(connection), given);
    core->listen();
    co_return Requester(std::move(core));
  };
  std::string key_file(std::exchange(options.key_file, {}));
  return task(context, std::move(address), options, std::move(key_file));
}

// Dropping the connection fails its receive, and the loop then tells the callers.
Requester::~Requester() {
  if (core_) core_->end({Errc::cancelled, "the 9P connection was destroyed"});
}

Task<Message> Requester::call(Buffer request, std::stop_token stop) {
  return Core::call(alive(core_), std::move(request), std::move(stop));
}

Task<> Requester::close() { return Core::close(alive(core_)); }

State Requester::state() const {
  const Core& core = *alive(core_);
  // The connection knows first, and alone if the context is gone.
  return core.connection && core.connection.state() >= State::closed ? core.connection.state() : core.state;
}

}  // namespace yonder::ninep
