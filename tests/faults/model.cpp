#include "faults/model.hpp"

#include <ostream>

#include "support/end.hpp"

namespace yonder::test {
namespace {

using Kind = Command::Kind;
using Twist = Command::Twist;

constexpr std::size_t buffer_size = 24 * kib;
constexpr int unknown_byte = -1;
/// A buffer is filled with this as soon as its operation has failed. No pattern has it.
constexpr std::uint8_t reused = 0;
constexpr int unknown_but_not_reused = -2;

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// A buffer that the peer is given, and what it should hold.
struct Exposed {
  Buffer buffer;
  std::vector<int> expected = std::vector(buffer_size, 1);
  std::optional<Grant> grant{};
  Remote remote{};
  Remote old_remote{};
};

/// An operation since the endpoints last settled.
struct Started {
  Command command;
  Exposed* target = nullptr;
  bool valid_key = true;
  std::size_t offset = 0;
  Buffer local{};  ///< The bytes to move, or an atomic's earlier value.
  std::uint64_t compare = 0;
  std::string original{};
};

struct Side {
  explicit Side(Transport transport) : end(Settings(), transport, Memory::pool) {
    for (const Memory kind : {Memory::pool, Memory::adopted})
      fill_with(exposed.emplace_back(Exposed{end.zeros(buffer_size, kind)}).buffer.bytes(), 1);
  }

  void keep_receiving() {
    receiving = true;
    end.peer.receive().then([this](const Result<Message>& message) {
      receiving = false;
      if (!message) return;
      if (message->size() > 0) received.emplace_back(message->text());
      barrier_came = message->size() == 0;
      keep_receiving();
    });
  }

  End end;
  std::deque<Exposed> exposed;
  std::vector<Started> started;
  Results results;
  std::vector<std::string> received;
  bool receiving = false;
  bool barrier_came = false;
};

class Model {
 public:
  Model(Transport transport, bool survive_deadlines)
      : options_{.send_depth = 4, .receive_depth = 4, .survive_deadlines = survive_deadlines},
        sides_{Side(transport), Side(transport)} {
    End& first = sides_[0].end;
    first.listener = first.context.listen(address_on(transport), {.connection = options_});
    connect();
  }

  void follow(const Command& command) {
    Side& actor = sides_.at(command.place % 2);
    Side& other = sides_.at(1 - command.place % 2);
    Exposed& target = other.exposed[command.place / 2 % 2];
    if (command.kind < Kind::settle) return start(actor, target, command);
    if (command.kind == Kind::close) closes_.start(actor.end.peer.close());
    settle(command.kind == Kind::close);
    if (command.kind == Kind::revoke) revoke(target);
    if (command.kind == Kind::grant) grant(other, target);
  }

  /// Lets everything end, holds the results against the model, and connects again if need be.
  void settle(bool closing) {
    drive([this] { return sides_[0].results.all_ended() && sides_[1].results.all_ended() && closes_.all_ended(); });
    if (survives() && !closing) pass_barrier();
    const bool broken = is_broken();
    require(!broken || may_break_, "the connection failed for no reason");
    if (broken || closing) drive([this] { return !sides_[0].receiving && !sides_[1].receiving; });
    for (std::size_t i = 0; i < 2; ++i) replay(sides_.at(i), sides_.at(1 - i), broken, closing);
    for (Side& side : sides_) {
      for (Exposed& exposed : side.exposed) compare_and_learn(exposed);
    }
    may_break_ = false;
    if (broken || closing) connect();
  }

 private:
  [[nodiscard]] bool survives() const { return sides_[0].end.peer.capabilities().survives_deadlines; }
  [[nodiscard]] bool is_broken() const { return sides_[0].end.peer.error() || sides_[1].end.peer.error(); }

  /// An operation that ended early takes effect before a later one, or never.
  void pass_barrier() {
    for (Side& side : sides_) {
      side.barrier_came = false;
      side.end.peer.send("").then([](const Result<>&) {});
    }
    drive([this] { return (sides_[0].barrier_came && sides_[1].barrier_came) || is_broken(); });
  }

  void drive(Condition done) {
    const auto deadline = Clock::now() + limit(5s);
    do {
      require(Clock::now() < deadline, "something never ended");
      for (Side& side : sides_) side.end.context.poll();
    } while (!done());
  }

  template <class T>
  T finish(Operation<T> operation) {
    const auto result = std::make_shared<std::optional<Result<T>>>();
    operation.then([result](Result<T> outcome) { result->emplace(std::move(outcome)); });
    drive([&result] { return result->has_value(); });
    if (!**result) throw Error((*result)->error());
    if constexpr (!std::is_void_v<T>) return std::move(***result);
  }

  void connect() {
    Listener& listener = *sides_[0].end.listener;
    sides_[1].end.peer = finish(sides_[1].end.context.connect(listener.address(), options_));
    sides_[0].end.peer = finish(listener.accept());
    for (Side& side : sides_) {
      side.keep_receiving();
      for (Exposed& exposed : side.exposed) grant(side, exposed);
    }
  }

  void revoke(Exposed& exposed) {
    if (exposed.grant) finish(exposed.grant->revoke());
    exposed.grant.reset();
    exposed.old_remote = exposed.remote;
  }

  void grant(Side& owner, Exposed& exposed) {
    revoke(exposed);
    exposed.grant = finish(owner.end.peer.grant(exposed.buffer, all_rights));
    exposed.remote = exposed.grant->remote();
  }

  void start(Side& actor, Exposed& target, Command command) {
    Connection& peer = actor.end.peer;
    if (is_atomic(command) && !peer.capabilities().atomics) command.kind = Kind::read;
    const bool old = command.twist == Twist::old_key && target.old_remote.size() > 0;
    Started step{.command = command, .target = &target};
    step.valid_key = command.kind == Kind::send || (target.grant && !old);
    const std::size_t size = is_atomic(command) ? 8 : 1 + command.size % (buffer_size / 2);
    step.offset = command.offset % (buffer_size / 2) & (is_atomic(command) ? ~7U : ~0U);
    step.local = actor.end.zeros(size, command.place / 4 % 2 == 0 ? Memory::pool : Memory::adopted);
    fill_pattern(step.local.bytes(), ++seed_);
    step.original = text_of(step.local.bytes());
    if (command.size % 2 == 0) step.compare = modelled_word(step).value_or(0);

    const Remote remote = (old ? target.old_remote : target.remote).slice(step.offset, size);
    // The model is sequential, so nothing may overtake a read.
    const auto is_read = [](const Started& earlier) { return earlier.command.kind == Kind::read; };
    const TransferOptions order{.fenced = std::ranges::any_of(actor.started, is_read)};
    if (order.fenced && is_atomic(command)) {
      settle(false);
      return start(actor, target, command);
    }
    Batch batch = peer.batch();
    Operation<> operation = command.kind == Kind::write  ? peer.write(step.local, remote, order)
                            : command.kind == Kind::read ? peer.read(step.local, remote, order)
                            : command.kind == Kind::send ? peer.send(step.local)
                            : command.kind == Kind::fetch_add
                                ? batch.fetch_add(step.local, remote, command.size).post()
                                : batch.compare_swap(step.local, remote, step.compare, command.size).post();
    const std::stop_source stop;
    if (command.twist == Twist::deadline) operation = std::move(operation).within(command.offset % 100 * 1us);
    actor.results.start(std::move(operation).until(stop.get_token()),
                        [local = step.local] { fill_with(local.bytes(), reused); });
    if (command.twist == Twist::cancelled) stop.request_stop();
    may_break_ = may_break_ || !step.valid_key || (command.twist == Twist::deadline && !survives());
    actor.started.push_back(std::move(step));
  }

  static bool is_atomic(const Command& command) {
    return command.kind == Kind::fetch_add || command.kind == Kind::compare_swap;
  }

  /// The word that an atomic aims at, if the model knows all of it.
  static std::optional<std::uint64_t> modelled_word(const Started& step) {
    std::array<std::byte, 8> bytes{};
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const int value = step.target->expected[step.offset + i];
      if (value < 0) return {};
      bytes.at(i) = static_cast<std::byte>(value);
    }
    return word_at(bytes);
  }

  static void store(const Started& step, Bytes bytes) {
    int* const expected = &step.target->expected[step.offset];
    const auto* const values = reinterpret_cast<const std::uint8_t*>(bytes.data());
    std::copy(values, values + bytes.size(), expected);
  }

  static bool agrees(const int* expected, Bytes bytes) {
    const auto* const values = reinterpret_cast<const std::uint8_t*>(bytes.data());
    for (std::size_t i = 0, size = bytes.size(); i < size; ++i) {
      if (expected[i] >= 0 ? expected[i] != values[i]
                           : expected[i] == unknown_but_not_reused && values[i] == reused)
        return false;
    }
    return true;
  }

  static void apply(const Started& step) {
    const Command& command = step.command;
    require(step.valid_key, "a revoked key worked");
    if (command.kind == Kind::write) return store(step, step.local.bytes());
    require(agrees(&step.target->expected[step.offset], step.local.bytes()), "a read or an atomic saw wrong bytes");
    if (command.kind == Kind::read) return;
    std::uint64_t word = word_at(step.local.bytes());
    if (command.kind == Kind::fetch_add) {
      word += command.size;
    } else if (word == step.compare) {
      word = command.size;
    }
    store(step, std::as_bytes(std::span(&word, 1)));
  }

  void replay(Side& actor, Side& other, bool broken, bool closing) {
    std::vector<std::string> sent;
    for (std::size_t i = 0; i < actor.started.size(); ++i) {
      const Started& step = actor.started[i];
      const Error ending = actor.results[i];
      const Errc code = errc_of(ending);
      const bool excused = broken || (closing && code == Errc::closed) ||
                           (step.command.twist == Twist::cancelled && code == Errc::cancelled) ||
                           (step.command.twist == Twist::deadline && code == Errc::timed_out);
      require(code == Errc::ok || excused, ending.what());
      require(code == Errc::ok || static_cast<bool>(is_filled_with(step.local.bytes(), reused)),
              "a buffer changed after the end");
      if (code != Errc::ok && ending.outcome() == Outcome::not_started) continue;
      if (step.command.kind == Kind::send) {
        sent.push_back(step.original);
      } else if (code == Errc::ok) {
        apply(step);
      } else if (step.valid_key && step.command.kind != Kind::read) {
        for (int& byte : std::span(step.target->expected).subspan(step.offset, step.local.size())) {
          const bool may_be_reused = is_atomic(step.command) || byte == unknown_byte || byte == reused;
          byte = may_be_reused ? unknown_byte : unknown_but_not_reused;
        }
      }
    }
    if (!broken && !closing) drive([&] { return other.received.size() >= sent.size(); });
    if (broken) sent.resize(std::min(sent.size(), other.received.size()));
    require(other.received == sent, "the messages that came are not those that were sent");
    other.received.clear();
    actor.started.clear();
    actor.results = {};
  }

  static void compare_and_learn(Exposed& exposed) {
    require(agrees(exposed.expected.data(), exposed.buffer.bytes()), "memory differs from the model");
    store({.command = {}, .target = &exposed}, exposed.buffer.bytes());
  }

  const ConnectionOptions options_;
  std::array<Side, 2> sides_;
  Results closes_;
  std::size_t seed_ = 0;
  bool may_break_ = false;
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Command& command) {
  static constexpr std::array kinds{"write",  "read",  "fetch_add", "compare_swap", "send",
                                    "settle", "grant", "revoke",    "close"};
  static constexpr std::array twists{"", " cancelled", " with a deadline", " with an old key"};
  return stream << '{' << kinds.at(static_cast<std::size_t>(command.kind))
                << twists.at(static_cast<std::size_t>(command.twist)) << ": place " << command.place << ", offset "
                << command.offset << ", size " << command.size << '}';
}

std::string first_difference(Transport transport, bool survive_deadlines, const std::vector<Command>& commands) {
  try {
    Model model(transport, survive_deadlines);
    for (const Command& command : commands) model.follow(command);
    model.settle(false);
    return {};
  } catch (const std::exception& difference) {
    return difference.what();
  }
}

}  // namespace yonder::test
