#pragma once

#include <list>

#include "manager/waiting_room.hpp"

namespace yonder::detail {

/// What an id stands for: one connection, or with reconnecting a series of them. It belongs to its loop's thread.
class Line : public std::enable_shared_from_this<Line> {
 public:
  /// One try of a job, on one connection.
  struct Attempt {
    std::shared_ptr<Line> line;
    std::shared_ptr<Connection> connection;
  };

  /// `address` is where to reconnect to, or empty for never.
  Line(ManagerLoop& loop, ConnectionId id, Connection connection, std::string address);
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;
  ~Line();

  /// The job is a LineJob.
  void submit(StartedJob job);
  /// An attempt has ended, with the result that is in the job's completion.
  void conclude(StartedJob job, const std::shared_ptr<Connection>& tried_on);
  /// The manager is ending.
  void close_within(std::chrono::milliseconds limit);

  [[nodiscard]] ConnectionId session() const noexcept { return session_; }

  const std::shared_ptr<Profile> profile;

 private:
  using Status = ConnectionInfo::Status;

  void use(Connection connection);
  void route(StartedJob job);
  void issue(StartedJob job, const std::shared_ptr<Connection>& connection);
  void give_greeting(StartedJob job);
  void skip_earlier_greetings();
  void receive_greeting();
  void begin_closing();
  void on_disconnect(const Result<>& outcome);
  static Task<> reconnect(std::shared_ptr<Line> self);
  Clock::duration next_pause();
  void give_up(const Error& cause);
  void announce(Status status, const Error& cause);
  void fail_held(const Error& cause);
  void free_if_done();
  void free() noexcept;

  ManagerLoop& loop_;
  const ConnectionId id_;
  const std::string address_;
  Status status_ = Status::connected;
  bool closing_ = false;
  std::shared_ptr<Connection> connection_;  ///< The latest; its handle is empty once the line is freed.
  /// Those that have ended with messages unread, oldest first.
  std::list<std::shared_ptr<Connection>> unread_;
  WaitingRoom held_;
  ConnectionId session_{};
  bool peer_greets_ = false;         ///< A job has asked for a greeting, so each connection's first message is one.
  bool receiving_greeting_ = false;  ///< This and the next are of the latest connection.
  std::optional<Message> greeting_;
  WaitingRoom awaiting_greeting_;
  std::uint64_t last_sequence_ = 0;
  std::stop_source stop_reconnecting_;
  Clock::time_point connected_at_;
  Clock::duration pause_{};
};

/// A job for a line. It can be tried again, so it keeps its arguments.
class LineJob : public Job {
 public:
  using Job::Job;
  /// Starts the operation, and has the line conclude it. `self` is this job.
  virtual void issue(Line::Attempt attempt, StartedJob self) = 0;

 private:
  void begin(ManagerLoop& loop, StartedJob self) final;
};

}  // namespace yonder::detail
