#include "offload/session.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "offload/worker_state.hpp"

namespace yonder::offload {
namespace {

/// For a peer that does not read the last answers.
constexpr std::chrono::seconds closing_time{10};
/// What a send costs besides its bytes, so that a flood of tiny answers is bounded too.
constexpr std::size_t send_overhead = 1024;

}  // namespace

Parcel::Parcel(std::shared_ptr<Session> its_session, Message its_message) noexcept
    : session(std::move(its_session)), message(std::move(its_message)) {
  session->held_bytes_ += message.size();
}

Parcel::~Parcel() { session->held_bytes_ -= message.size(); }

Session::Session(WorkerState& worker, Connection connection)
    : worker_(worker), connection_(std::move(connection)), packing_size_(packing_size(connection_)) {}

void Session::start() {
  connection_.closed()
      .within(worker_.options.admission_timeout)
      .then(while_alive(*this, &Session::on_admission_deadline));
  connection_.closed().then(while_alive(*this, [](Session& self, const Result<>&) {
    if (!self.connection_) return;
    self.end();
    self.worker_.settle();
  }));
  worker_.mark(*this);
}

void Session::on_admission_deadline(const Result<>& ending) {
  if (ending || ending.error().code() != Errc::timed_out || !connection_ || client_ || is_initiator_) return;
  give_up({Errc::timed_out, "it showed neither an id nor a ticket in time"});
  worker_.settle();
}

void Session::give_up(const Error& why) noexcept {
  if (!connection_ || std::exchange(broken_, true)) return;
  log::write(log::Area::connection, log::Level::warn, "the worker drops a peer: {}", why.what());
  worker_.mark(*this);
}

void Session::end() noexcept {
  const auto self = shared_from_this();
  // It dies last, after the client has abandoned its transfers.
  const Connection connection = std::move(connection_);
  if (running_ > 0) ++worker_.abandoned_sessions;
  intake_.cancel();
  client_.reset();
  while (!queues_.empty()) part_from(*queues_.begin()->second);
  parcel_.reset();
  unlink();
  worker_.sessions.erase(self);
}

void Session::part_from(QueueState& queue) noexcept {
  queue.initiator = nullptr;
  queues_.erase(std::uint64_t{queue.number});
  worker_.mark(*this);
}

void Session::receive() {
  auto message = intake_.receive(connection_, while_alive(*this, [](Session& self, Result<Message> later) {
                                   self.take(std::move(later));
                                   self.worker_.settle();
                                 }));
  if (message) take(std::move(*message));
}

void Session::take(Result<Message> message) noexcept {
  try {
    if (message) {
      parcel_ = std::make_shared<Parcel>(shared_from_this(), std::move(*message));
      unread_ = parcel_->message.bytes();
      worker_.mark(*this);
    } else {
      end();
    }
  } catch (...) {
    give_up(current_error());
  }
}

void Session::advance() noexcept {
  try {
    if (!broken_ && !closing_) {
      take_calls();
      worker_.make_progress();
      send_packed();
      if (is_initiator_ && queues_.empty() && running_ == 0 && !parcel_) {
        closing_ = true;
        connection_.close().within(closing_time).then([](const Result<>&) {});
      } else if (!parcel_ && !intake_.waits()) {
        receive();
      }
    }
  } catch (...) {
    give_up(current_error());
  }
  if (broken_ && connection_) end();
}

bool Session::has_room() const noexcept {
  if (running_ == 0 && sending_ == 0) return true;
  return running_ < worker_.options.max_requests && held_bytes_ < worker_.options.max_held_bytes;
}

void Session::take_calls() {
  if (!parcel_) return;
  while (!unread_.empty()) {
    const auto call = Record<CallHeader>::first_of(unread_);
    if (!call) throw Error(Errc::protocol, "its message ends inside a call");
    if (broken_ || !has_room() || ((call->header.flags & CallHeader::fence) != 0 && running_ > 0)) return;
    unread_ = unread_.subspan(call->size());
    dispatch(*call);
  }
  parcel_.reset();
}

void Session::dispatch(const Record<CallHeader>& call) {
  const CallHeader& header = call.header;
  if ((header.flags & ~CallHeader::fence) != 0) {
    return answer(header, YONDER_UNKNOWN_OPERATION, as_bytes("the call has an unknown flag"));
  }
  if (header.room > max_payload) return answer(header, YONDER_BAD_LENGTH);
  if (header.plugin == control_plugin) return control(call);

  const auto queue = queues_.find(header.subject);
  if (!client_ && queue == queues_.end()) return answer(header, YONDER_FOREIGN_QUEUE);
  if (header.plugin >= worker_.plugins.size()) return answer(header, YONDER_UNKNOWN_PLUGIN);
  if (client_) return client_->submit(call, parcel_, nullptr);
  queue->second->client->submit(call, parcel_, queue->second);
}

void Session::admit(const CallHeader& call) noexcept {
  ++running_;
  held_bytes_ += call.room;
}

void Session::conclude(const CallHeader& call, yonder_status status, Bytes body) noexcept {
  if (--running_ == 0 && !connection_) --worker_.abandoned_sessions;
  held_bytes_ -= call.room;
  answer(call, status, body);
}

void Session::answer(const CallHeader& call, yonder_status status, Bytes body) noexcept {
  if (!connection_ || broken_) return;
  worker_.mark(*this);
  if (status != YONDER_OK) body = body.first(std::min(body.size(), max_explanation));
  const std::size_t size = AnswerHeader::encoded_size + body.size();
  const auto encode = [&](std::byte* to) {
    AnswerHeader{static_cast<std::uint32_t>(body.size()), call.tag, call.subject, static_cast<Status>(status)}
        .encode(to);
    Writer(to + AnswerHeader::encoded_size).put(body);
  };
  try {
    if (packed_.size() + size > packing_size_) send_packed();
    if (size > packing_size_) {
      const Buffer large = worker_.domain.allocate(size);
      encode(large.data());
      return send(connection_.send(large), size);
    }
    packed_.resize(packed_.size() + size);
    encode(&packed_[packed_.size() - size]);
  } catch (...) {
    give_up(current_error());
  }
}

void Session::send_packed() {
  if (packed_.empty()) return;
  send(connection_.send(packed_), packed_.size());
  packed_.clear();
}

void Session::send(Operation<> sending, std::size_t size) {
  ++sending_;
  held_bytes_ += size + send_overhead;
  sending.then(while_alive(*this, [size](Session& self, const Result<>& sent) {
    --self.sending_;
    self.held_bytes_ -= size + send_overhead;
    if (!self.connection_ || (sent && !self.parcel_)) return;
    sent ? self.worker_.mark(self) : self.end();
    self.worker_.settle();
  }));
}

}  // namespace yonder::offload
