#pragma once

#include <list>
#include <map>

#include "group/links.hpp"
#include "group/requests.hpp"

namespace yonder::group {

/// Tagged messages, on the control connections. A small one travels at once, while its receiver has room to keep
/// it. Any other is offered, and read straight from the sender's memory once a receive matches it.
class Mailbox {
 public:
  Mailbox(Context& context, const Roster& roster, Links& links, Links::Observer& observer) noexcept
      : context_(context), roster_(roster), links_(links), observer_(observer) {}

  void start(SendRequest& send);
  void start(ReceiveRequest& receive);
  /// Throws if the peer has broken the protocol.
  void on_control(Rank peer, const Control& control);
  /// No more will come from the peer.
  void on_end(Rank peer, const Error& why) noexcept;

  /// Calls `look` with each send, and then with each receive that no message has matched, and the time since which
  /// it has not moved. That may end a receive, and nothing else.
  template <class Look>
  void for_each_waiting(Look look) {
    for (auto& [rank, peer] : peers_) {
      const Clock::time_point read_at = peer.read_at;
      for (List<SendRequest>* sends : {&peer.offered, &peer.unsent})
        sends->for_each([&](SendRequest& send) { look(send, std::max(send.started, read_at)); });
    }
    waiting_.for_each([&](ReceiveRequest& receive) { look(receive, receive.started); });
  }
  [[nodiscard]] bool has_waiting_receive() const noexcept { return !waiting_.empty(); }
  /// Whether a message is on its way out or in.
  [[nodiscard]] bool is_moving() const noexcept;
  /// Fails the receives that no message has matched.
  void cancel_waiting(const Error& why) noexcept;
  void fail_all(const Error& why) noexcept;

 private:
  static constexpr std::size_t largest_small = 8 << 10;
  /// What one rank may make another keep: small messages of this weight, and this many offers.
  static constexpr std::uint64_t most_weight = 256 << 10;
  static constexpr std::size_t most_offers = 1024;
  /// An offer is read in parts of this size, so that control messages get through, and the sender sees progress.
  static constexpr std::size_t largest_read = 8 << 20;
  static constexpr std::uint64_t weight_of(std::size_t size) noexcept { return size + 256; }

  struct Arrival {
    [[nodiscard]] std::size_t size() const noexcept { return offer ? remote.size() : bytes.size(); }

    Rank from;
    std::int64_t tag;
    std::vector<std::byte> bytes{};
    std::optional<std::uint64_t> offer{};
    Remote remote{};
  };

  struct Peer {
    List<SendRequest> unsent;
    List<SendRequest> offered;
    Clock::time_point read_at;  ///< When it last said that it had read some of an offer.
    std::uint64_t weight_sent = 0;
    std::uint64_t last_offer = 0;
    std::size_t offers_sent = 0;
    std::uint64_t weight_kept = 0;  ///< It includes `weight_taken`, of which the peer has not been told.
    std::uint64_t weight_taken = 0;
    std::size_t offers_kept = 0;
    Background sender;
  };

  [[nodiscard]] ReceiveRequest* oldest_receive() const noexcept {
    return waiting_.empty() ? nullptr : &waiting_.front();
  }
  Task<> send_all(Rank to);
  Task<> offer(Peer& peer, SendRequest& send);
  /// Connects to a rank that could satisfy the receive, since the connection shows whether it lives.
  void watch_sender(const ReceiveRequest& receive);
  void arrive(Arrival arrival);
  /// False if the message does not fit, and the receive has failed.
  bool deliver(ReceiveRequest& receive, const Arrival& arrival);
  Task<> land(ReceiveRequest& receive, std::uint64_t offer, Remote remote);
  /// Why nothing can come for the receive any more.
  [[nodiscard]] std::optional<Error> hopeless(const ReceiveRequest& receive) const noexcept;

  Context& context_;
  const Roster& roster_;
  Links& links_;
  Links::Observer& observer_;
  std::map<Rank, Peer> peers_;
  std::list<Arrival> arrivals_;
  List<ReceiveRequest> waiting_;
  List<ReceiveRequest> landing_;
};

}  // namespace yonder::group
