#pragma once

#include "offload/client.hpp"
#include "offload/intake.hpp"

namespace yonder::offload {

/// A received message. It counts against its session until the last of its calls has been answered.
struct Parcel {
  Parcel(std::shared_ptr<Session> its_session, Message its_message) noexcept;
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;
  ~Parcel();

  const std::shared_ptr<Session> session;
  const Message message;
};

/// A worker's connection to one peer, whose first successful call makes it a target or an initiator. It takes calls
/// in order, and takes no more while too much is unanswered or unsent; the connection then holds the peer back.
class Session : public std::enable_shared_from_this<Session>, public Hook<> {
 public:
  Session(WorkerState& worker, Connection connection);
  void start();
  /// Does what has become possible. Only the worker's `settle` calls it, so never a plugin.
  void advance() noexcept;
  /// Drops the peer and what it held. The calls that plugins still have for an initiator go on, unanswered.
  void end() noexcept;

  /// These bracket a call that may be answered later.
  void admit(const CallHeader& call) noexcept;
  void conclude(const CallHeader& call, yonder_status status, Bytes body) noexcept;

  void part_from(QueueState& queue) noexcept;

 private:
  friend Parcel;

  void receive();
  void take(Result<Message> message) noexcept;
  void on_admission_deadline(const Result<>& ending);
  [[nodiscard]] bool has_room() const noexcept;
  void take_calls();
  void dispatch(const Record<CallHeader>& call);
  void answer(const CallHeader& call, yonder_status status, Bytes body = {}) noexcept;
  void send_packed();
  void send(Operation<> sending, std::size_t size);
  /// It will end at its next `advance`.
  void give_up(const Error& why) noexcept;

  // The calls that the worker answers itself, in session_control.cpp.
  void control(const Record<CallHeader>& call);
  void init(const Record<CallHeader>& call);
  void create_queue(const Record<CallHeader>& call);
  void destroy_queue(const Record<CallHeader>& call);
  void register_region(const Record<CallHeader>& call);
  void deregister_region(const Record<CallHeader>& call);
  void join(const Record<CallHeader>& call);
  void leave(const Record<CallHeader>& call);
  /// Admits a call, and gives what answers it.
  detail::Function<> answer_later(const CallHeader& call, yonder_status status);

  WorkerState& worker_;
  Connection connection_;  ///< Empty once it has ended.
  const std::size_t packing_size_;
  std::unique_ptr<Client> client_;
  bool is_initiator_ = false;
  std::unordered_map<std::uint64_t, std::shared_ptr<QueueState>> queues_;  ///< An initiator's.

  Intake intake_;
  std::shared_ptr<Parcel> parcel_;
  Bytes unread_;  ///< Of `parcel_`.
  std::vector<std::byte> packed_;
  std::size_t running_ = 0;
  std::size_t sending_ = 0;
  std::size_t held_bytes_ = 0;
  bool closing_ = false;
  bool broken_ = false;
};

}  // namespace yonder::offload
