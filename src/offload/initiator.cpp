#include "yonder/offload/initiator.hpp"

#include <map>

#include "base/fork.hpp"
#include "base/preshared_keys.hpp"
#include "offload/link.hpp"
#include "offload/refusal.hpp"
#include "offload/task_operation.hpp"

namespace yonder::offload {
namespace {

constexpr std::size_t request_window = 4096;

template <class Item, class Size>
std::size_t total_size(std::span<const Item> items, Size size_of) noexcept {
  std::size_t total = 0;
  for (const Item& item : items) total += std::min<std::uint64_t>(size_of(item), max_payload + 1);
  return total;
}

void check_list(Call& call, std::size_t count, std::size_t total) {
  if (count == 0 || count > max_pieces) {
    call.refuse(refusal(Status::bad_count, fmt::format("it has {} pieces, and takes 1 to {}", count, max_pieces)));
  } else if (total > max_payload) {
    call.refuse(refusal(Status::bad_length, fmt::format("its pieces have more than {} bytes", max_payload)));
  }
}

}  // namespace

/// An initiator's place in a queue, from before the join is sent, so that a join that is given up is undone.
class Membership {
 public:
  Membership(std::shared_ptr<Link> its_link, std::uint64_t its_queue)
      : link(std::move(its_link)), queue(its_queue) {
    if (!link->queues.insert(queue).second)
      throw refusal(Status::queue_taken, "this initiator has joined it already");
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() {
    try {
      if (!left_) leave().then([](const Result<>&) {});
    } catch (...) {
      link->end(current_error());
    }
  }

  std::unique_ptr<Call> call(std::string_view name, std::uint16_t operation, RequestOptions options,
                             std::size_t room, Call::Value value) const {
    const CallHeader header{.subject = queue,
                            .room = static_cast<std::uint32_t>(std::min(room, max_payload + 1)),
                            .operation = operation,
                            .plugin = builtin_plugin,
                            .flags = options.fenced ? CallHeader::fence : std::uint8_t{0}};
    auto made = std::make_unique<Call>(link, name, header, value);
    if (left_) made->refuse(refusal(Status::foreign_queue, "the initiator has left the queue"));
    return made;
  }

  Operation<> leave() {
    Operation<> leaving = link->control<void>("leave", Control::leave, queue, {});
    if (!std::exchange(left_, true)) link->queues.erase(queue);
    return leaving;
  }

  static Task<> leave_once(std::shared_ptr<Membership> self) {
    if (!self->left_) co_await self->leave();
  }

  const std::shared_ptr<Link> link;
  const std::uint64_t queue;
  Transport transport{};

 private:
  bool left_ = false;
};

class InitiatorState {
 public:
  InitiatorState(Context& context, const ConnectionOptions& options)
      : loop(context),
        source_(options.source),
        device_(options.device),
        key_file_(key_file_path(options.key_file)),
        options_(with_protocol(options)) {
    options_.source = source_;
    options_.device = device_;
    options_.key_file = key_file_;
  }

  static Task<Queue> join(std::shared_ptr<InitiatorState> self, Ticket ticket) {
    for (bool first_try = true;; first_try = false) {
      std::shared_ptr<Link> link = self->open_link(ticket.worker);
      const bool shared = link != nullptr;
      if (!shared) link = self->new_link(ticket.worker);
      Queue queue;
      queue.membership_ = make_owned_here<Membership>(link, ticket.queue);
      const auto answer = co_await link->control("join", Control::join, ticket.queue, ticket.token).as_result();
      // The worker closes a connection with its last queue, and that may have crossed this join.
      if (!answer && first_try && shared && link->ended()) continue;
      if (!answer) throw answer.error();
      link->directory = Directory::decode(*answer);
      queue.membership_->transport = link->connection().transport();
      co_return queue;
    }
  }

  const detail::Loop loop;

 private:
  std::shared_ptr<Link> open_link(const std::string& address) {
    std::erase_if(links_, [](const auto& entry) { return entry.second.expired() || entry.second.lock()->ended(); });
    const auto found = links_.find(address);
    return found == links_.end() ? nullptr : found->second.lock();
  }

  std::shared_ptr<Link> new_link(const std::string& address) {
    auto link = std::make_shared<Link>(loop, address, request_window);
    link->connect(loop.context().connect(address, options_));
    links_[address] = link;
    return link;
  }

  std::string source_;
  std::string device_;
  std::string key_file_;
  ConnectionOptions options_;
  std::map<std::string, std::weak_ptr<Link>> links_;
};

Initiator::Initiator(Context& context, const InitiatorOptions& options)
    : state_(std::make_shared<InitiatorState>(context, options.connection)) {}

Operation<Queue> Initiator::join(const Ticket& ticket) {
  if (!state_) throw Error(Errc::invalid_state, "the Initiator was moved from");
  return operation_of(state_->loop, "join", ticket.worker, InitiatorState::join(state_, ticket));
}

Membership& Queue::live() const {
  if (!membership_) throw Error(Errc::invalid_state, "the Queue is empty or was moved from");
  return *membership_;
}

Operation<std::uint64_t> Queue::append(const Log& log, Bytes record, RequestOptions options) {
  auto call = live().call("append", static_cast<std::uint16_t>(Builtin::append), options, 8, Call::Value::number);
  call->encode(append_prefix + record.size(), [&](Writer& writer) {
    if (log.pointer.size < 8) throw refusal(Status::bad_length, "a log's pointer has 8 bytes");
    encode_log(log, writer);
    writer.put(record);
  });
  return membership_->link->loop.operation<std::uint64_t>(std::move(call));
}

Operation<> Queue::scatter(std::span<const Piece> pieces, RequestOptions options) {
  const std::size_t total = total_size(pieces, [](const Piece& piece) { return piece.bytes.size(); });
  auto call = live().call("scatter", static_cast<std::uint16_t>(Builtin::scatter), options, 0, Call::Value::none);
  check_list(*call, pieces.size(), total);
  call->encode(list_size(pieces.size()) + total, [&](Writer& writer) {
    writer.put<4>(pieces.size());
    for (const auto& [to, bytes] : pieces) {
      if (bytes.size() > to.size) {
        throw refusal(Status::bad_length,
                      fmt::format("a piece has {} bytes, and its area {}", bytes.size(), to.size));
      }
      encode_list_entry({to.key, to.offset, bytes.size()}, writer);
    }
    for (const Piece& piece : pieces) writer.put(piece.bytes);
  });
  return membership_->link->loop.operation<void>(std::move(call));
}

Operation<std::vector<std::byte>> Queue::gather(std::span<const Area> areas, RequestOptions options) {
  const std::size_t total = total_size(areas, [](const Area& area) { return area.size; });
  auto call =
      live().call("gather", static_cast<std::uint16_t>(Builtin::gather), options, total, Call::Value::filled);
  check_list(*call, areas.size(), total);
  call->encode(list_size(areas.size()), [&](Writer& writer) {
    writer.put<4>(areas.size());
    for (const Area& area : areas) encode_list_entry(area, writer);
  });
  return membership_->link->loop.operation<std::vector<std::byte>>(std::move(call));
}

Operation<> Queue::flush() {
  auto call =
      live().call("flush", static_cast<std::uint16_t>(Builtin::flush), {.fenced = true}, 0, Call::Value::none);
  return membership_->link->loop.operation<void>(std::move(call));
}

Operation<std::vector<std::byte>> Queue::request(std::string_view plugin, std::uint16_t operation, Bytes body,
                                                 RequestOptions options) {
  auto call = live().call("request", operation, options, options.max_answer, Call::Value::bytes);
  call->encode_for(plugin, body);
  return membership_->link->loop.operation<std::vector<std::byte>>(std::move(call));
}

Operation<> Queue::leave() {
  const Link& link = *live().link;
  return operation_of(link.loop, "leave", link.address, Membership::leave_once(membership_));
}

Transport Queue::transport() const { return live().transport; }

}  // namespace yonder::offload
