#include "soft/setup/listener.hpp"

#include <sys/socket.h>

#include <list>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "soft/soft.hpp"

namespace yonder::soft {
namespace {

/// Accepts sockets, and reads each one's request within the limits of the options.
class Acceptor final : public Source {
 public:
  Acceptor(Reactor& reactor, const Protocol& protocol, Door door, rdma::ListenOptions options, TakeRequest take)
      : Source(reactor),
        protocol_(protocol),
        door_(std::move(door)),
        options_(std::move(options)),
        take_(std::move(take)) {
    watch(door_.socket, EPOLLIN);
  }
  ~Acceptor() override { unwatch(); }

  void on_ready(std::uint32_t /*events*/) noexcept override {
    for (int i = 0; i < 32; ++i) {
      const int accepted = accept4(door_.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (accepted < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return;
      try {
        admit(Descriptor(accepted, "cannot accept a connection"));
      } catch (...) {
        return pause(current_error());
      }
    }
  }

 private:
  class Handshake final : public Source {
   public:
    Handshake(Acceptor& acceptor, Descriptor socket)
        : Source(acceptor.reactor_), acceptor_(acceptor), socket_(std::move(socket)) {
      watch(socket_, EPOLLIN);
      reactor_.set_timer(timer_, acceptor.options_.handshake_timeout);
    }
    ~Handshake() override { unwatch(); }

    void on_ready(std::uint32_t /*events*/) noexcept override {
      try {
        unwatch();
        const auto request = acceptor_.protocol_.greet(socket_, so_far_);
        if (!request) return watch(socket_, EPOLLIN);
        acceptor_.take_(request);
      } catch (...) {
        log::write(log::Area::connection, log::Level::info, "dropped a handshake: {}", current_error().what());
      }
      end();
    }

    std::list<Handshake>::iterator place;

   private:
    void end() noexcept { acceptor_.handshakes_.erase(place); }

    Acceptor& acceptor_;
    Descriptor socket_;
    std::vector<std::byte> so_far_;
    Timer timer_ = Timer::calling<&Handshake::end>(this);
  };

  void admit(Descriptor socket) {
    const auto place = handshakes_.emplace(handshakes_.end(), *this, std::move(socket));
    place->place = place;
    place->on_ready(EPOLLIN);
    if (handshakes_.size() > options_.max_handshakes) handshakes_.pop_front();
  }

  /// Out of descriptors or memory. The socket stays readable, so watching it would spin; peers wait in the kernel.
  void pause(const Error& error) noexcept {
    log::write(log::Area::connection, log::Level::warn, "the listener pauses: {}", error.what());
    rewatch(0);
    reactor_.set_timer(pause_timer_, std::chrono::milliseconds(50));
  }
  void resume() noexcept { rewatch(EPOLLIN); }

  const Protocol& protocol_;
  Door door_;
  rdma::ListenOptions options_;
  TakeRequest take_;
  std::list<Handshake> handshakes_;
  Timer pause_timer_ = Timer::calling<&Acceptor::resume>(this);
};

class Listener final : public device::Listener {
 public:
  Listener(std::shared_ptr<Reactor> reactor, const Protocol& protocol, Door door, std::uint64_t tag,
           const rdma::ListenOptions& options)
      : reactor_(std::move(reactor)), tag_(tag), options_(options) {
    address = door.address;
    const BiasedLock::Guard guard(reactor_->lock());
    acceptor_.emplace(*reactor_, protocol, std::move(door), options,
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

std::unique_ptr<Source> create_acceptor(Reactor& reactor, const Protocol& protocol, Door door,
                                        const rdma::ListenOptions& options, TakeRequest take) {
  return std::make_unique<Acceptor>(reactor, protocol, std::move(door), options, std::move(take));
}

std::shared_ptr<device::Listener> create_listener(std::shared_ptr<Reactor> reactor, const Protocol& protocol,
                                                  const SocketAddress& address, std::uint64_t tag,
                                                  const rdma::ListenOptions& options) {
  return std::make_shared<Listener>(std::move(reactor), protocol, protocol.listen(address), tag, options);
}

}  // namespace yonder::soft
