#pragma once

#include <deque>
#include <functional>
#include <list>
#include <optional>

#include "cli/cluster/location.hpp"
#include "cli/cluster/note.hpp"
#include "cli/cluster/plan.hpp"
#include "cli/interrupt.hpp"

namespace yonder::cli::cluster {

/// A failure that every rank hears of. Its text names the rank.
struct SharedFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The ranks, each with a connection to rank 0. Every wait throws `SharedFailure` once a rank has failed, died or
/// been silent for the time-out.
class Meeting {
 public:
  /// Does other work for a while, and returns at the latest when the descriptor is readable.
  using Idle = std::function<void(int descriptor)>;

  Meeting(Rank rank, Rank ranks, std::chrono::nanoseconds timeout);

  /// Rank 0 listens, and waits until all others have come with the same `agenda`.
  void host(const Address& address, const std::string& agenda,
            const std::function<void(std::string_view address)>& listening);
  /// The others keep trying to connect until rank 0 is there.
  void join(const Address& address, const std::string& agenda);

  [[nodiscard]] Rank rank() const noexcept { return rank_; }
  [[nodiscard]] Rank ranks() const noexcept { return ranks_; }
  /// Known once `host` or `join` has returned.
  [[nodiscard]] const Location& location() const noexcept { return location_; }

  /// Rank 0 talks to any other, and the others to rank 0.
  void send(Rank to, const Note& note);
  /// Throws unless the next note is of this kind and has at least that many numbers.
  Note receive(Rank from, Note::Kind kind, std::size_t numbers = 0, const Idle& idle = {});
  /// Each rank gives a number for every rank, or a text for every rank, or nothing, and gets those meant for it. It
  /// returns only once all ranks have called it.
  Note exchange(Note mine, const Idle& idle = {});

  /// Takes in what has come, without waiting.
  void check();
  [[nodiscard]] int descriptor() { return context_.descriptor(); }

  /// Rank 0 dismisses the others, which wait for that.
  void end();
  /// Tells the others why this rank gives up. Returns false if nobody could be told.
  bool abandon(const std::string& cause);

 private:
  struct Peer {
    Connection connection;
    std::optional<Rank> rank{};  ///< Unset until its hello has come.
    std::deque<Note> inbox{};
    /// Its `network_identity`, which only a rank that came by loopback or a link-local address tells.
    std::optional<std::string> identity{};
  };

  void accept_next(Listener& listener);
  void read_next(Peer& peer);
  void take(Peer& peer, std::optional<Note> note);
  void welcome(Peer& peer, const Note& hello);
  void locate_ranks();
  void wait_until(const std::function<bool()>& condition, const Idle& idle);
  void fail(std::string cause);
  void close_all();
  [[nodiscard]] ConnectionOptions connection_options() const;
  [[nodiscard]] std::vector<Rank> missing() const;

  Rank rank_;
  Rank ranks_;
  std::chrono::nanoseconds timeout_;
  std::string agenda_;
  Location location_;
  Context context_;
  StopOnInterrupt stop_{context_};
  std::optional<Listener> listener_;
  std::list<Peer> peers_;
  std::vector<Peer*> by_rank_;
  std::optional<std::string> failure_;
  bool dismissed_ = false;
};

/// `rank 3`, or `ranks 1, 4-7`.
std::string name_ranks(const std::vector<Rank>& sorted);

}  // namespace yonder::cli::cluster
