// A ConnectionManager: the server uses callbacks, and a client blocks in each call.
#include <yonder/manager.hpp>

#include "programs.hpp"

namespace everyday {
namespace {

using yonder::Buffer;
using yonder::Completion;
using yonder::ConnectionId;
using yonder::ConnectionManager;

class Client : public std::enable_shared_from_this<Client> {
 public:
  Client(const ConnectionManager& manager, const Plan& plan, ConnectionId id)
      : manager_(manager),
        plan_(plan),
        id_(id),
        memory_(plan.size),
        message_(manager.domain().adopt(memory_.bytes())) {}

  void receive() {
    limited(plan_, manager_.receive(id_, message_)).then([self = shared_from_this()](const Completion& received) {
      if (received.status) self->answer();
    });
  }

 private:
  void answer() {
    if (plan_.test == Test::send && message_.data()[0] != last_message) return receive();
    limited(plan_, plan_.test == Test::call ? manager_.send(id_, message_) : manager_.send(id_, "."))
        .then([self = shared_from_this()](const Completion& sent) {
          if (sent.status) self->receive();
        });
  }

  const ConnectionManager& manager_;
  const Plan& plan_;
  ConnectionId id_;
  Memory memory_;
  Buffer message_;
};

}  // namespace

void serve_with_manager(const Plan& plan) {
  const ConnectionManager manager;
  announce(manager.listen(plan.address));
  for (;;) std::make_shared<Client>(manager, plan, manager.accept().wait().connection)->receive();
}

void run_with_manager(const Plan& plan, Meter& meter) {
  const Memory message_memory(plan.size, std::byte{1});
  const Memory other_memory(plan.size, last_message);
  const ConnectionManager manager;
  const Buffer message = manager.domain().adopt(message_memory.bytes());
  const Buffer other = manager.domain().adopt(other_memory.bytes());  // A call's reply, or a stream's last message.
  const ConnectionId server = manager.connect(plan.address).wait().connection;
  while (meter.next_phase()) {
    if (plan.test == Test::call) {
      while (meter.next_operation()) {
        limited(plan, manager.send(server, message)).wait();
        limited(plan, manager.receive(server, other)).wait();
      }
      other_memory.check_echo(message_memory);
    } else {
      for (bool more = meter.next_operation(); more;) {
        more = meter.next_operation();
        limited(plan, manager.send(server, more ? message : other)).wait();
      }
      limited(plan, manager.receive(server)).wait();
    }
  }
}

}  // namespace everyday
