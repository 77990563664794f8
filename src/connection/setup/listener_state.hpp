#pragma once

#include <list>

#include "connection/connection_state.hpp"

namespace yonder::detail {

/// Listens on every transport that it can, and keeps what arrives until the application asks.
class ListenerState final : public Recipient, private Opener, public std::enable_shared_from_this<ListenerState> {
 public:
  ListenerState(ContextState& context, const ListenOptions& options);
  ListenerState(const ListenerState&) = delete;
  ListenerState& operator=(const ListenerState&) = delete;
  ~ListenerState();

  void listen(const Address& address);
  void close() noexcept;

  Operation<Connection> accept();
  Operation<ConnectRequest> next_request();

  [[nodiscard]] bool listening() const noexcept { return tag_ != 0; }
  [[nodiscard]] bool inherited() const noexcept { return context_.origin.inherited(); }

  Address address;
  std::vector<Transport> transports;

 private:
  /// Things of one kind that wait for calls, or calls that wait for them.
  template <class T>
  struct Handover {
    std::list<T> items;
    List<ValuedOperation<T>, Queued> waiters;
    void match() noexcept;
  };
  template <class T>
  class Wait;

  void listen_on(Transport transport, const std::vector<SocketAddress>& hosts);
  void on_event(rdma::Event& event) noexcept override;
  void admit(rdma::Link& link, std::vector<std::byte> private_data);
  void on_opened(ConnectionState& connection) noexcept override;
  void on_open_failed(ConnectionState& connection, const Error& error) noexcept override;
  std::list<Connection>::iterator find_accepting(const ConnectionState& connection) noexcept;
  void on_context_end() noexcept override { close(); }

  ContextState& context_;
  const std::shared_ptr<const Settings> settings_;
  const ListenOptions options_;  ///< Its connection options are in `settings_`.
  std::uint64_t tag_ = 0;
  std::vector<rdma::Listener> listeners_;
  /// Each request, and then its connection, holds a copy, so the use count tells how many are alive.
  std::shared_ptr<void> admission_ = std::make_shared<char>();
  std::list<Connection> accepting_;
  Handover<Connection> connections_;
  Handover<ConnectRequest> requests_;
};

/// `Context::accept`.
Operation<Connection> accept_request(ContextState& context, ConnectRequest request, Bytes private_data);

}  // namespace yonder::detail
