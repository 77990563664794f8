#pragma once

#include <deque>
#include <functional>
#include <list>
#include <optional>

#include "meeting/location.hpp"
#include "meeting/note.hpp"
#include "meeting/ranks.hpp"
#include "tasks/background.hpp"
#include "yonder/context.hpp"
#include "yonder/event.hpp"

namespace yonder::meeting {

/// The ranks of a job, each with a connection to rank 0. It goes over TCP, since the ranks learn their own
/// addresses from it. Every wait throws `failure` once a rank has failed, died or gone silent.
class Meeting {
 public:
  /// Gives the addresses at which rank 0 may be by now.
  using Addresses = std::function<std::vector<Address>()>;

  /// What `options` points to outlives the meeting.
  Meeting(Context& context, Place place, std::chrono::milliseconds timeout, const ConnectionOptions& options);

  /// Rank 0 listens, which gives the address with its real port, and then waits until all others have come with the
  /// same `agenda`.
  std::string listen(Address address);
  Task<> host(std::string agenda);
  /// The others keep trying to connect until rank 0 is there.
  Task<> join(Addresses addresses, std::string agenda);

  [[nodiscard]] Rank rank() const noexcept { return rank_; }
  [[nodiscard]] Rank ranks() const noexcept { return ranks_; }
  /// Known once `host` or `join` has ended.
  [[nodiscard]] const Location& location() const noexcept { return location_; }

  /// From now on, a `receive` that waits for this long fails the meeting.
  void limit_receives(std::chrono::milliseconds time) noexcept { receive_limit_ = time; }
  /// Rank 0 talks to any other, and the others to rank 0.
  void send(Rank to, const Note& note);
  [[nodiscard]] bool has_note(Rank from) const noexcept { return !by_rank_[from]->inbox.empty(); }
  /// Throws unless the next note is of this kind and has at least that many numbers and texts.
  Task<Note> receive(Rank from, Note::Kind kind, std::size_t numbers = 0, std::size_t texts = 0);

  /// Its text names the rank, and is the same for all.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

  /// Rank 0 dismisses the others with `last`, which must be of the kind `done`. They wait for that, and give it.
  Task<Note> end(Note last);
  /// Tells the others why this rank gives up. Gives false if nobody could be told.
  Task<bool> abandon(Error cause);

 private:
  struct Peer {
    Connection connection;
    std::optional<Rank> rank{};  ///< Unset until its hello has come.
    std::deque<Note> inbox{};
    /// Its `network_identity`, which only a rank that came by loopback or a link-local address tells.
    std::optional<std::string> identity{};
    tasks::Background reader{};
  };

  Task<> accept_all();
  Task<Connection> reach_host(Addresses addresses);
  Task<> read_all(Peer& peer);
  void take(Peer& peer, std::optional<Note> note);
  void welcome(Peer& peer, const Note& hello);
  void locate_ranks();
  void stop_listening() noexcept;
  void fail(const Error& cause) noexcept;
  [[noreturn]] void give_up(const Error& cause);
  void notify() noexcept;
  Task<> close_all();
  [[nodiscard]] std::vector<Rank> missing() const;

  Context& context_;
  Rank rank_;
  Rank ranks_;
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds receive_limit_ = std::chrono::years(100);
  ConnectionOptions options_;
  std::string agenda_;
  Location location_;
  Event changed_;
  std::optional<Listener> listener_;
  std::list<Peer> peers_;
  std::vector<Peer*> by_rank_;
  std::optional<Error> failure_;
  bool dismissed_ = false;
  tasks::Background acceptor_;
};

}  // namespace yonder::meeting
