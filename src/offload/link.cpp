#include "offload/link.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "offload/refusal.hpp"

namespace yonder::offload {
namespace {

constexpr std::size_t window_bytes = std::size_t{8} << 20;

}  // namespace

Call::Call(std::shared_ptr<Link> link, std::string_view name, const CallHeader& header, Value value) noexcept
    : link_(std::move(link)), name_(name), header_(header), value_(value) {}

std::byte* Call::reserve(std::size_t size) {
  if (size > max_body || header_.room > max_payload) {
    throw refusal(Status::bad_length, fmt::format("a call carries or fetches at most {} bytes", max_payload));
  }
  header_.size = static_cast<std::uint32_t>(size);
  const std::size_t total = CallHeader::encoded_size + size;
  if (total > small_.size()) large_ = link_->loop.context().allocate(total);
  return encoded().data() + CallHeader::encoded_size;
}

std::span<std::byte> Call::encoded() noexcept {
  return large_.empty() ? std::span(small_).first(CallHeader::encoded_size + header_.size) : large_.bytes();
}

void Call::encode_for(std::string_view plugin, Bytes body) noexcept {
  encode(body.size(), [&](Writer& writer) {
    header_.plugin = link_->plugin_number(plugin);
    writer.put(body);
  });
}

void Call::refuse(const Error& why) noexcept {
  if (!refusal_) refusal_ = why;
}

void Call::note_exception() noexcept { refuse(current_error()); }

void Call::begin() {
  if (refusal_) return end_with(*refusal_);
  link_->start(*this);
}

Outcome Call::interrupt() noexcept {
  unlink();
  if (!sent_) return Outcome::not_started;
  link_->slots_[header_.tag].call = nullptr;
  return Outcome::unknown;
}

std::string Call::describe() const { return fmt::format("{} at the worker {}", name_, printable(link_->address)); }

void Call::end_with(const Error& error) noexcept {
  try {
    fail(error.prefixed(describe()));
  } catch (const std::bad_alloc&) {
    fail(error);
  }
}

void Call::take(Status status, Bytes body) noexcept {
  try {
    if (status != Status::ok) return end_with(refusal(status, as_text(body)));
    if (value_ != Value::bytes && body.size() != header_.room)
      throw Error(Errc::protocol, "the answer is too short");
    if (value_ == Value::number) {
      number_ = Reader(body.data()).get<std::uint64_t>();
      return succeed(&number_);
    }
    answer_.assign(body.begin(), body.end());
    succeed(&answer_);
  } catch (...) {
    end_with(current_error().with(Outcome::unknown));
  }
}

Link::Link(const detail::Loop& its_loop, std::string its_address, std::size_t window)
    : loop(its_loop), address(std::move(its_address)), window_(window) {}

void Link::connect(Operation<Connection> connecting) { connecting.then(while_alive(*this, &Link::on_connected)); }

void Link::on_connected(Result<Connection> connected) {
  if (!connected) return end(connected.error());
  if (!greets(*connected)) return end({Errc::protocol, "the peer is not a worker, or speaks another version"});
  if (ended()) return;
  connection_ = std::move(*connected);
  pump();
  receive({});
}

Connection& Link::connection() {
  if (failure_) throw Error(*failure_);
  return connection_;
}

std::uint8_t Link::plugin_number(std::string_view name) const {
  const auto found = std::ranges::find(directory.entries, name, &Directory::Entry::name);
  if (found == directory.entries.end()) {
    throw refusal(Status::unknown_plugin, fmt::format("the worker has no plugin '{}'", name));
  }
  return static_cast<std::uint8_t>(found - directory.entries.begin());
}

void Link::end(const Error& why) noexcept {
  if (failure_) return;
  failure_ = why.with(Outcome::not_started);
  intake_.cancel();
  connection_ = {};
  for (Slot& slot : slots_) {
    if (Call* call = std::exchange(slot.call, nullptr)) call->end_with(why.with(Outcome::unknown));
  }
  while (!waiting_.empty()) waiting_.pop_front().end_with(*failure_);
}

void Link::start(Call& call) {
  if (failure_) return call.end_with(*failure_);
  waiting_.push_back(call);
  if (!connection_ || pump_due_) return;
  // A lone call goes at once. Behind others, it waits a turn for company.
  if (unanswered() == 0) return pump();
  loop.soon(while_alive(*this, [](Link& link) {
    link.pump_due_ = false;
    link.pump();
  }));
  pump_due_ = true;
}

void Link::occupy_slot(Call& call) {
  if (free_tags_.empty()) {
    slots_.emplace_back();
    free_tags_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  }
  call.header_.tag = free_tags_.back();
  free_tags_.pop_back();
  call.sent_ = true;
  call.unlink();
  call.header_.encode(call.encoded().data());
  const Slot& slot =
      slots_[call.header_.tag] = {&call, call.encoded().size() + call.header_.room, call.header_.room};
  weight_ += slot.weight;
}

void Link::pump() noexcept {
  if (!connection_) return;
  try {
    const std::size_t most_packed = packing_size(connection_);
    const auto send_packed = [&] {
      if (!packed_.empty()) send(connection_.send(packed_));
      packed_.clear();
    };
    while (!waiting_.empty() && unanswered() < window_ && weight_ < window_bytes) {
      Call& call = waiting_.front();
      occupy_slot(call);
      const Bytes record = call.encoded();
      // Packing would copy it twice, and could not even halve the number of messages.
      const bool alone = record.size() > most_packed / 2;
      if (alone || packed_.size() + record.size() > most_packed) send_packed();
      if (alone) {
        send(connection_.send(call.large_));
      } else {
        packed_.insert(packed_.end(), record.begin(), record.end());
      }
      call.large_ = {};
    }
    send_packed();
  } catch (...) {
    end(current_error());
  }
}

void Link::send(Operation<> sending) {
  sending.then(while_alive(*this, [](Link& link, const Result<>& sent) {
    // If the connection has ended, the receive says so, after the answers that came before.
    if (!sent && !link.ended() && link.connection_.state() == State::connected) link.end(sent.error());
  }));
}

void Link::receive(std::optional<Result<Message>> message) noexcept {
  try {
    while (!ended()) {
      if (message && !*message) return end(message->error());
      if (message) take_answers((*message)->bytes());
      if (!waiting_.empty()) pump();
      if (ended() || !(message = intake_.receive(connection_, while_alive(*this, &Link::receive)))) return;
    }
  } catch (...) {
    end(current_error());
  }
}

void Link::take_answers(Bytes answers) {
  while (!answers.empty()) {
    const auto answer = Record<AnswerHeader>::first_of(answers);
    if (!answer) throw Error(Errc::protocol, "a message from the worker ends inside an answer", Scope::connection);
    take(*answer);
    answers = answers.subspan(answer->size());
  }
}

void Link::take(const Record<AnswerHeader>& answer) {
  const auto& [header, body] = answer;
  if (header.tag >= slots_.size() || slots_[header.tag].weight == 0 ||
      (header.status == Status::ok && body.size() > slots_[header.tag].room)) {
    throw Error(Errc::protocol, "the worker's answer fits no call", Scope::connection);
  }
  if (observer) observer(header);
  free_tags_.push_back(header.tag);
  const Slot slot = std::exchange(slots_[header.tag], {});
  weight_ -= slot.weight;
  if (slot.call != nullptr) slot.call->take(header.status, body);
}

}  // namespace yonder::offload
