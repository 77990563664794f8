// A client's connection to a worker, and the calls that travel on it.
#pragma once

#include <optional>
#include <unordered_set>

#include "base/list.hpp"
#include "offload/ends.hpp"
#include "offload/intake.hpp"
#include "yonder/detail/loop.hpp"

namespace yonder::offload {

class Link;

/// One command or request, encoded, from its making until its answer.
class Call final : public detail::Work, public Hook<> {
 public:
  /// What the operation gives: nothing, a std::uint64_t, a vector of bytes, or one that fills the call's room.
  enum class Value : std::uint8_t { none, number, bytes, filled };

  /// `name` is a literal. A call that cannot be encoded fails when it starts.
  Call(std::shared_ptr<Link> link, std::string_view name, const CallHeader& header, Value value) noexcept;

  /// Has `write` put a body of `size` bytes through a Writer. What it throws becomes the call's failure.
  template <class Write>
  void encode(std::size_t size, Write write) noexcept {
    try {
      Writer writer(reserve(size));
      write(writer);
    } catch (...) {
      note_exception();
    }
  }
  /// Addresses it to a plugin, by name.
  void encode_for(std::string_view plugin, Bytes body) noexcept;
  /// It will fail with this when it starts. The first reason stands.
  void refuse(const Error& why) noexcept;

 private:
  friend Link;
  void begin() override;
  Outcome interrupt() noexcept override;
  [[nodiscard]] std::string describe() const override;

  std::byte* reserve(std::size_t size);
  void note_exception() noexcept;
  [[nodiscard]] std::span<std::byte> encoded() noexcept;
  void take(Status status, Bytes body) noexcept;
  void end_with(const Error& error) noexcept;

  std::shared_ptr<Link> link_;
  std::string_view name_;
  CallHeader header_;
  Value value_;
  bool sent_ = false;
  std::optional<Error> refusal_;
  std::uint64_t number_ = 0;
  std::vector<std::byte> answer_;
  Buffer large_;
  std::array<std::byte, 192> small_;
};

/// It sends calls in the order of their starts, as far as a window allows, and matches answers to them. It lives as
/// long as any of them.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// Calls wait until `connect` has succeeded. At most `window` are unanswered at a time.
  Link(const detail::Loop& its_loop, std::string address, std::size_t window);
  /// `connecting` comes from `Context::connect`.
  void connect(Operation<Connection> connecting);

  /// Fails every call, now and later, and drops the connection.
  void end(const Error& why) noexcept;
  [[nodiscard]] bool ended() const noexcept { return failure_.has_value(); }
  /// Throws why it has ended, if it has.
  Connection& connection();

  /// Throws `unknown_plugin`.
  [[nodiscard]] std::uint8_t plugin_number(std::string_view name) const;

  /// A call that the worker answers itself, for its answer's bytes.
  template <class T = std::vector<std::byte>>
  Operation<T> control(std::string_view name, Control operation, std::uint64_t subject, Bytes body) {
    const CallHeader header{.subject = subject,
                            .room = directory_room,
                            .operation = static_cast<std::uint16_t>(operation),
                            .plugin = control_plugin,
                            .flags = operation == Control::leave ? CallHeader::fence : std::uint8_t{0}};
    auto call = std::make_unique<Call>(shared_from_this(), name, header, Call::Value::bytes);
    call->encode(body.size(), [&](Writer& writer) { writer.put(body); });
    return loop.operation<T>(std::move(call));
  }

  const detail::Loop loop;
  const std::string address;
  Directory directory;
  std::unordered_set<std::uint64_t> queues;  ///< Those that an initiator has joined, or is joining.
  /// Sees each answer. It runs no user code.
  detail::Function<const AnswerHeader&> observer;

 private:
  friend Call;

  /// The place of a call that has been sent. Its number is the call's tag.
  struct Slot {
    Call* call = nullptr;    ///< Null once the caller has stopped waiting.
    std::size_t weight = 0;  ///< Zero while it is free.
    std::uint32_t room = 0;
  };

  void start(Call& call);
  void on_connected(Result<Connection> connected);
  /// Takes `message`, if any, and those that have come since, and then waits for the next.
  void receive(std::optional<Result<Message>> message) noexcept;
  void take_answers(Bytes answers);
  void take(const Record<AnswerHeader>& answer);
  void pump() noexcept;
  void occupy_slot(Call& call);
  void send(Operation<> sending);
  [[nodiscard]] std::size_t unanswered() const noexcept { return slots_.size() - free_tags_.size(); }

  std::size_t window_;
  Connection connection_;
  Intake intake_;
  std::optional<Error> failure_;
  List<Call> waiting_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_tags_;
  std::size_t weight_ = 0;  ///< The bytes of unanswered calls, and the room for their answers.
  std::vector<std::byte> packed_;
  bool pump_due_ = false;
};

}  // namespace yonder::offload
