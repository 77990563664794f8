#pragma once

#include <functional>

#include "cli/cluster/plan.hpp"
#include "cli/interrupt.hpp"
#include "meeting/meeting.hpp"

namespace yonder::cli::cluster {

using meeting::name_ranks;
using meeting::Note;

/// A failure that every rank hears of. Its text names the rank.
struct SharedFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The ranks' meeting, with calls that block. Every wait throws `SharedFailure` once a rank has failed, died or
/// been silent for the time-out.
class Meeting {
 public:
  /// Does other work for a while, and returns at the latest when the descriptor is readable.
  using Idle = std::function<void(int descriptor)>;

  Meeting(Rank rank, Rank ranks, std::chrono::nanoseconds timeout);

  void host(const Address& address, const std::string& agenda,
            const std::function<void(std::string_view address)>& listening);
  void join(const Address& address, const std::string& agenda);

  [[nodiscard]] Rank rank() const noexcept { return meeting_.rank(); }
  [[nodiscard]] Rank ranks() const noexcept { return meeting_.ranks(); }
  [[nodiscard]] const meeting::Location& location() const noexcept { return meeting_.location(); }

  void send(Rank to, const Note& note) { meeting_.send(to, note); }
  Note receive(Rank from, Note::Kind kind, std::size_t numbers = 0, const Idle& idle = {});
  /// Each rank gives a number for every rank, or a text for every rank, or nothing, and gets those meant for it. It
  /// returns only once all ranks have called it.
  Note exchange(Note mine, const Idle& idle = {});

  /// Takes in what has come, without waiting.
  void check();
  [[nodiscard]] int descriptor() { return context_.descriptor(); }

  void end() { run(meeting_.end({Note::Kind::done})); }
  /// Tells the others why this rank gives up. Returns false if nobody could be told.
  bool abandon(const std::string& cause);

 private:
  template <class T>
  T run(Task<T> task) {
    try {
      return context_.run(std::move(task));
    } catch (const Error&) {
      check();
      throw;
    }
  }

  Context context_;
  StopOnInterrupt stop_{context_};
  meeting::Meeting meeting_;
};

}  // namespace yonder::cli::cluster
