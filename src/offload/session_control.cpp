// The calls that a worker answers itself.
#include "offload/session.hpp"
#include "offload/worker_state.hpp"

namespace yonder::offload {

void Session::control(const Record<CallHeader>& call) {
  enum class Caller : std::uint8_t { newcomer, target, initiator };
  struct Rule {
    void (Session::*handle)(const Record<CallHeader>&);
    Caller caller;
    std::size_t least_size;  ///< A longer body is a later version's, and its rest is ignored.
  };
  // In the order of `Control`.
  static constexpr std::array<Rule, 7> rules{{{&Session::init, Caller::newcomer, 16},
                                              {&Session::create_queue, Caller::target, 0},
                                              {&Session::destroy_queue, Caller::target, 8},
                                              {&Session::register_region, Caller::target, 1},
                                              {&Session::deregister_region, Caller::target, 8},
                                              {&Session::join, Caller::initiator, sizeof(Token)},
                                              {&Session::leave, Caller::initiator, 0}}};

  const std::size_t index = call.header.operation - std::size_t{1};
  if (index >= rules.size()) return answer(call.header, YONDER_UNKNOWN_OPERATION);
  const Rule& rule = rules[index];
  if ((rule.caller == Caller::target) != (client_ != nullptr) ||
      (rule.caller == Caller::newcomer && is_initiator_)) {
    return answer(call.header, YONDER_UNKNOWN_OPERATION, as_bytes("this kind of client cannot make this call"));
  }
  if (call.body.size() < rule.least_size) return answer(call.header, YONDER_BAD_LENGTH);
  (this->*rule.handle)(call);
}

detail::Function<> Session::answer_later(const CallHeader& call, yonder_status status) {
  detail::Function<> function =
      while_alive(*this, [call, status](Session& self) { self.conclude(call, status, {}); });
  admit(call);
  return function;
}

void Session::init(const Record<CallHeader>& call) {
  Reader reader(call.body.data());
  const auto id = reader.get<std::uint64_t>();
  const auto shelf_number = reader.get<std::uint64_t>();
  if (worker_.client_ids.contains(id)) return answer(call.header, YONDER_ID_TAKEN);
  std::shared_ptr<Shelf> shelf = worker_.lobby.claim(shelf_number);
  if (shelf_number != 0 && !shelf) {
    return answer(call.header, YONDER_BAD_TOKEN, as_bytes("the target is not in the worker's process"));
  }
  client_ = std::make_unique<Client>(worker_, connection_, id, std::move(shelf));
  answer(call.header, YONDER_OK, worker_.directory_for(connection_).encode());
}

void Session::create_queue(const Record<CallHeader>& call) {
  if (client_->queue_count() >= worker_.options.max_queues) {
    return answer(call.header, YONDER_LIMIT_REACHED, as_bytes("the target has the worker's max_queues already"));
  }
  const QueueState& queue = client_->create_queue();
  std::array<std::byte, 8 + sizeof(Token)> body{};
  Writer(body.data()).put<8>(queue.number).put(queue.token);
  answer(call.header, YONDER_OK, body);
}

void Session::destroy_queue(const Record<CallHeader>& call) {
  const auto queue = client_->end_queue(Reader(call.body.data()).get<std::uint64_t>());
  if (!queue) return answer(call.header, YONDER_FOREIGN_QUEUE);
  if (queue->running == 0) return answer(call.header, YONDER_OK);
  queue->on_drained = answer_later(call.header, YONDER_OK);
}

void Session::register_region(const Record<CallHeader>& call) {
  if (client_->memory.region_count() >= worker_.options.max_regions) {
    return answer(call.header, YONDER_LIMIT_REACHED, as_bytes("the target has the worker's max_regions already"));
  }
  Remote remote;
  try {
    remote = Remote::decode(call.body.subspan(1));
  } catch (const Error& error) {
    return answer(call.header, YONDER_BAD_LENGTH, as_bytes(error.what()));
  }
  std::array<std::byte, 8> key{};
  Writer(key.data()).put<8>(client_->memory.add(remote, static_cast<Access>(call.body[0])));
  answer(call.header, YONDER_OK, key);
}

void Session::deregister_region(const Record<CallHeader>& call) {
  const bool known = client_->memory.remove(Reader(call.body.data()).get<std::uint64_t>());
  // A second try waits too, since the target ends its grant on either answer.
  client_->memory.after_accesses(answer_later(call.header, known ? YONDER_OK : YONDER_UNKNOWN_KEY));
}

void Session::join(const Record<CallHeader>& call) {
  const auto found = worker_.queues.find(call.header.subject);
  if (found == worker_.queues.end() || !same_token(found->second->token, call.body.first(sizeof(Token)))) {
    return answer(call.header, YONDER_BAD_TOKEN);
  }
  if (found->second->initiator != nullptr) return answer(call.header, YONDER_QUEUE_TAKEN);
  queues_.insert(*found);
  found->second->initiator = this;
  is_initiator_ = true;
  answer(call.header, YONDER_OK, worker_.directory_for(connection_).encode());
}

void Session::leave(const Record<CallHeader>& call) {
  // The target may have destroyed the queue meanwhile, which comes to the same.
  if (const auto found = queues_.find(call.header.subject); found != queues_.end()) part_from(*found->second);
  answer(call.header, YONDER_OK);
}

}  // namespace yonder::offload
