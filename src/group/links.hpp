#pragma once

#include <memory>
#include <optional>

#include "base/clock.hpp"
#include "group/roster.hpp"
#include "group/settings.hpp"
#include "group/wire.hpp"
#include "tasks/background.hpp"
#include "yonder/event.hpp"

namespace yonder::group {

using tasks::Background;

/// A rank's connections to the others, which it makes when it first needs them. Both ranks of a pair may connect at
/// once, and the lower one's connection is then kept. So a rank that waits for another is always connected to it,
/// or connecting, and sees it die.
class Links {
 public:
  /// Is called from the loop, and may throw to say that the peer has broken the protocol.
  class Observer {
   public:
    virtual void on_control_open(Rank peer) = 0;
    virtual void on_control(Rank peer, const Control& control) = 0;
    /// The peer has left in order, could not be reached, or `died`.
    virtual void on_end(Rank peer, const Error& why, bool died) noexcept = 0;
    /// The group cannot go on.
    virtual void fail(const Error& why) noexcept = 0;

   protected:
    ~Observer() = default;
  };

  /// A group of one has no listener.
  Links(Context& context, const Settings& settings, const Roster& roster, std::optional<Listener> listener,
        Observer& observer);

  /// Starts to connect, unless that has been done.
  void open(Rank peer, Lane lane);
  /// Throws what `ending` gives if it will never be open.
  Task<> until_open(Rank peer, Lane lane);
  /// Null until it is open. It stays after it has ended, since its messages can still be read.
  [[nodiscard]] Connection* find(Rank peer, Lane lane) noexcept {
    Connection* connection = links_[peer] ? &links_[peer]->on(lane).connection : nullptr;
    return connection != nullptr && *connection ? connection : nullptr;
  }
  /// Why the peer will send no more control messages.
  [[nodiscard]] const Error* ending(Rank peer) const noexcept {
    return links_[peer] && links_[peer]->ending ? &*links_[peer]->ending : nullptr;
  }
  /// For an operation on one of the peer's connections that has failed. A rank that gives up ends those too, and
  /// says why on the control connection, so this waits a moment for that. It always throws.
  Task<> throw_cause(Rank peer, Error symptom);
  /// From now on, this is the cause of whatever fails.
  void set_cause(const Error& cause) noexcept;

  /// The control connection is open.
  Operation<> send(Rank peer, const Control& control);
  /// The same, where nobody waits and a loss does no harm.
  void post(Rank peer, const Control& control) noexcept;
  void post_to_all(const Control& control) noexcept;

  /// Whatever a coroutine may be waiting for has changed.
  void notify() noexcept;
  Operation<> changed() const { return changed_.wait(context_); }

  /// Ends the data connections, so that ranks which wait for this one notice.
  void drop_data() noexcept;
  Task<> close();
  /// Leaves the connections to close in the background.
  void drop_all() noexcept;
  void count(GroupStatistics& statistics) const;

 private:
  struct Way {
    Connection connection;
    Background opener;
    bool accepting = false;
    bool tried = false;
  };
  struct Link {
    Way& on(Lane lane) noexcept { return ways[static_cast<std::size_t>(lane)]; }

    std::array<Way, 2> ways;
    std::optional<Error> ending;
    Background reader;
  };

  Link& link_to(Rank peer);
  Task<> accept_all();
  void admit(ConnectRequest request);
  Task<> accept(Rank peer, Lane lane, ConnectRequest request);
  Task<> connect(Rank peer, Lane lane);
  Task<> give_up(Rank peer, std::string_view what, Error symptom);
  void on_open(Rank peer, Lane lane, Connection connection);
  Task<> read_all(Rank peer);
  void end(Rank peer, const Error& why, bool died) noexcept;
  Task<> await_cause(Rank peer, Clock::time_point deadline);

  Context& context_;
  const Settings& settings_;
  const Roster& roster_;
  Observer& observer_;
  Event changed_;
  std::optional<Listener> listener_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<std::byte> encoded_;
  std::optional<Error> cause_;
  Clock::time_point cause_due_;  ///< Until when a connection that failed to open waits for `cause_`.
  bool drops_data_ = false;
  Background acceptor_;
};

}  // namespace yonder::group
