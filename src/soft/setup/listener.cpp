#include "soft/setup/listener.hpp"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <list>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/soft.hpp"
#include "soft/tls/mismatch.hpp"
#include "soft/tls/session.hpp"

namespace yonder::soft {
namespace {

/// Peers are refused one at a time, so one that says nothing must not hold up the others for long.
constexpr std::chrono::milliseconds longest_refusal{500};
/// A handshake with a key takes one more round trip, so a burst of honest clients would displace each other. One
/// that has shown a key is safe for this long, while newcomers wait in the kernel.
constexpr std::chrono::seconds grace_with_key{2};
/// Key mismatches are logged by default, but a stranger must not be able to fill the log.
constexpr std::chrono::seconds time_per_complaint{10};
constexpr int most_complaints_at_once = 10;

Descriptor open_spare() { return {eventfd(0, EFD_CLOEXEC), "cannot reserve a descriptor for the listener"}; }

/// Accepts sockets, and reads each one's request within the limits of the options.
class Acceptor final : public Source {
 public:
  Acceptor(Reactor& reactor, const Protocol& protocol, ListeningSocket listening, rdma::ListenOptions options,
           TakeRequest take)
      : Source(reactor),
        protocol_(protocol),
        listening_(std::move(listening)),
        options_(std::move(options)),
        take_(std::move(take)) {
    if (listening_.keys) tls::Session::prepare();
    watch(listening_.socket, EPOLLIN);
  }
  ~Acceptor() override { unwatch(); }

  void on_ready(std::uint32_t /*events*/) noexcept override {
    for (int i = 0; i < 32; ++i) {
      try {
        if (must_wait_for_room()) return wait_for_room();
        if (!accept_one()) return;
      } catch (...) {
        return pause(current_error());
      }
    }
  }

 private:
  class Handshake final : public Source {
   public:
    /// With a `refusal`, it has the spare descriptor's place, and only tells the peer.
    Handshake(Acceptor& acceptor, Descriptor socket, std::optional<Error> refusal)
        : Source(acceptor.reactor_),
          acceptor_(acceptor),
          answerer_(acceptor.protocol_.answer(std::move(socket), acceptor.listening_, acceptor.options_)),
          refusal_(std::move(refusal)) {
      watch(answerer_->socket(), EPOLLIN);
      const std::chrono::milliseconds timeout = at_most_a_year(acceptor.options_.handshake_timeout);
      reactor_.set_timer(timer_, refusal_ ? std::min(timeout, longest_refusal) : timeout);
    }
    ~Handshake() override { unwatch(); }

    void on_ready(std::uint32_t /*events*/) noexcept override {
      try {
        unwatch();
        const auto request = answerer_->read_request();
        if (!request) return watch(answerer_->socket(), EPOLLIN);
        request->keys = acceptor_.listening_.keys;
        refusal_ ? request->reject(as_bytes(refusal_->what())) : acceptor_.take_(request);
      } catch (...) {
        acceptor_.log_failure(*answerer_, current_error());
      }
      end();
    }

    [[nodiscard]] bool is_protected() const noexcept {
      return answerer_->has_matched_key() && Clock::now() < began_ + grace_with_key;
    }

    std::list<Handshake>::iterator place;

   private:
    void end() noexcept { acceptor_.drop(place); }

    Acceptor& acceptor_;
    std::unique_ptr<Answerer> answerer_;
    std::optional<Error> refusal_;
    Clock::time_point began_ = Clock::now();
    Timer timer_ = Timer::calling<&Handshake::end>(this);
  };

  [[nodiscard]] int accept_socket() const noexcept {
    return accept4(listening_.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  }

  /// False if no peer waits.
  bool accept_one() {
    std::optional<Error> refusal;
    int accepted = accept_socket();
    if (accepted < 0 && (errno == EMFILE || errno == ENFILE) && spare_) {
      refusal = system_error("the server is out of descriptors");
      spare_ = {};
      accepted = accept_socket();
    }
    if (accepted < 0 && (errno == EAGAIN || errno == ECONNABORTED)) {
      take_spare();
      return false;
    }
    Descriptor socket(accepted, "cannot accept a connection");
    if (refusal) log::write(log::Area::connection, log::Level::warn, "refusing a peer: {}", refusal->what());
    const auto place = handshakes_.emplace(handshakes_.end(), *this, std::move(socket), std::move(refusal));
    place->place = place;
    place->on_ready(EPOLLIN);
    if (handshakes_.size() > options_.max_handshakes) drop(handshakes_.begin());
    return true;
  }

  void drop(std::list<Handshake>::iterator handshake) noexcept {
    handshakes_.erase(handshake);
    if (waits_for_room_ || (!spare_ && take_spare() && pause_timer_.pending())) resume();
  }

  void log_failure(const Answerer& answerer, const Error& error) noexcept {
    if (!tls::is_key_mismatch(error))
      return log::write(log::Area::connection, log::Level::info, "dropped a handshake: {}", error.what());
    const Clock::time_point now = Clock::now();
    const bool loud =
        complaints_paid_at_ < now + most_complaints_at_once * time_per_complaint - time_per_complaint / 2;
    if (loud) complaints_paid_at_ = std::max(complaints_paid_at_, now) + time_per_complaint;
    try {
      log::write(log::Area::connection, loud ? log::Level::error : log::Level::info, "turned {} away: {}",
                 answerer.peer_name(), error.what());
    } catch (const std::bad_alloc&) {
      log::write(log::Area::connection, log::Level::info, "dropped a handshake: {}", error.what());
    }
  }

  [[nodiscard]] bool must_wait_for_room() const noexcept {
    return handshakes_.size() >= options_.max_handshakes && handshakes_.front().is_protected();
  }
  void wait_for_room() noexcept {
    waits_for_room_ = true;
    stop_accepting();
  }

  bool take_spare() noexcept {
    try {
      if (!spare_) spare_ = open_spare();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  /// Out of memory, or of descriptors with the spare in use. The socket stays readable, so watching it would spin;
  /// peers wait in the kernel.
  void pause(const Error& error) noexcept {
    log::write(log::Area::connection, log::Level::warn, "the listener pauses: {}", error.what());
    stop_accepting();
  }
  void stop_accepting() noexcept {
    rewatch(0);
    reactor_.set_timer(pause_timer_, std::chrono::milliseconds(50));
  }
  void resume() noexcept {
    pause_timer_.cancel();
    waits_for_room_ = false;
    take_spare();
    rewatch(EPOLLIN);
  }

  const Protocol& protocol_;
  ListeningSocket listening_;
  rdma::ListenOptions options_;
  TakeRequest take_;
  /// Closed when descriptors have run out, which makes room to accept a peer and tell it so.
  Descriptor spare_ = open_spare();
  std::list<Handshake> handshakes_;
  bool waits_for_room_ = false;
  Clock::time_point complaints_paid_at_;  ///< Each logged mismatch moves it on.
  Timer pause_timer_ = Timer::calling<&Acceptor::resume>(this);
};

class Listener final : public device::Listener {
 public:
  Listener(std::shared_ptr<Reactor> reactor, const Protocol& protocol, ListeningSocket listening, std::uint64_t tag,
           const rdma::ListenOptions& options)
      : reactor_(std::move(reactor)), tag_(tag), options_(options) {
    address = listening.address;
    const BiasedLock::Guard guard(reactor_->lock());
    acceptor_.emplace(*reactor_, protocol, std::move(listening), options,
                      [this](const std::shared_ptr<Request>& request) { offer(request); });
  }

  ~Listener() override {
    const BiasedLock::Guard guard(reactor_->lock());
    acceptor_.reset();
    offered_.clear();
  }

 private:
  void offer(const std::shared_ptr<Request>& request) {
    while (!offered_.empty() && !offered_.front().linked()) offered_.pop_front();
    if (offered_.size() >= options_.backlog) throw Error(Errc::limit_reached, "the backlog is full");
    request->incoming = true;
    request->device = the_device();
    request->tuning = options_.tuning;
    reactor_->report(offered_.emplace_back(), {.type = rdma::EventType::connect_request,
                                               .tag = tag_,
                                               .private_data = std::move(request->private_data),
                                               .request = request});
  }

  std::shared_ptr<Reactor> reactor_;
  std::uint64_t tag_;
  rdma::ListenOptions options_;
  std::list<PendingEvent> offered_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

std::unique_ptr<Source> create_acceptor(Reactor& reactor, const Protocol& protocol, ListeningSocket listening,
                                        const rdma::ListenOptions& options, TakeRequest take) {
  return std::make_unique<Acceptor>(reactor, protocol, std::move(listening), options, std::move(take));
}

std::shared_ptr<device::Listener> create_listener(std::shared_ptr<Reactor> reactor, const Protocol& protocol,
                                                  const SocketAddress& address, std::uint64_t tag,
                                                  const rdma::ListenOptions& options) {
  return std::make_shared<Listener>(std::move(reactor), protocol,
                                    protocol.listen(address, options, PresharedKeys::load(options.key_file)), tag,
                                    options);
}

}  // namespace yonder::soft
