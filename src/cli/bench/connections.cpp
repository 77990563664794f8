// The tests on the Connection API.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <optional>

#include "base/descriptor.hpp"
#include "cli/bench/endpoint.hpp"
#include "cli/bench/workspace.hpp"
#include "cli/interrupt.hpp"
#include "cli/status.hpp"
#include "yonder/when_all.hpp"

namespace yonder::cli::bench {
namespace {

Buffer adopt_new_file(const Domain& domain, std::size_t size) {
  constexpr const char* action = "cannot make a memfd";
  const Descriptor file(memfd_create("yonder-bench", MFD_CLOEXEC | MFD_ALLOW_SEALING), action);
  checked(ftruncate(file.get(), static_cast<off_t>(size)), action);
  checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), action);
  return domain.adopt_file(file.get(), 0, size);
}

class ConnectionEndpoint final : public Endpoint {
 public:
  explicit ConnectionEndpoint(Session& session)
      : session_(session),
        peer_(session.peer),
        plan_(session.plan),
        own_source_(plan_),
        own_target_(plan_),
        source_area_(area(own_source_)),
        target_area_(area(own_target_)),
        workspace_(session, source_area_.bytes(), target_area_.bytes()),
        write_options_{.unconfirmed = plan_.unconfirmed} {
    const Access rights = plan_.test == Test::atomic_lat ? Access::atomic : Access::read | Access::write;
    grant_ = finish(session.context, peer_.grant(target_area_, rights));
    const Remote theirs = session.exchange(grant_.remote());
    for (std::uint32_t slot = 0; slot < plan_.slots(); ++slot) {
      const std::size_t start = plan_.slot_start(slot);
      slots_.push_back({source_area_.slice(start, plan_.size), target_area_.slice(start, plan_.size),
                        theirs.slice(start, plan_.size)});
    }
  }

  void drive(Meter& meter) override {
    switch (plan_.test) {
      case Test::send_lat: return session_.context.run(send_and_receive(meter));
      case Test::read_lat: return session_.context.run(read(meter));
      case Test::atomic_lat: return session_.context.run(add(meter));
      case Test::write_lat: return write_ping_pong([&] { return meter.step(); });
      default: return stream(meter);
    }
  }

  void serve() override {
    switch (plan_.test) {
      case Test::send_lat: return session_.context.run(echo());
      case Test::send_bw: return absorb();
      case Test::write_lat: return write_ping_pong([] { return true; });
      default: return finish(session_.context, peer_.closed());
    }
  }

 private:
  struct Slot {
    Buffer source;
    Buffer target;
    Remote remote;
  };

  [[nodiscard]] Buffer area(const OwnArea& own) const {
    if (plan_.memory == Memory::adopted) return session_.context.adopt(own.bytes());
    if (plan_.memory == Memory::file) return adopt_new_file(session_.context.domain(), plan_.area_size());
    return session_.context.allocate(plan_.area_size(), page_size);
  }

  Task<> send_and_receive(Meter& meter) {
    const Slot& slot = slots_[0];
    while (meter.step()) {
      workspace_.prepare();
      co_await peer_.send(slot.source);
      co_await peer_.receive_into(slot.target);
      workspace_.verify();
    }
  }

  Task<> echo() {
    const Slot& slot = slots_[0];
    const Buffer& answer = plan_.verify ? slot.target : slot.source;
    for (;;) {
      co_await peer_.receive_into(slot.target);
      co_await peer_.send(answer);
    }
  }

  /// Only code outside a coroutine may poll the context, so where the peer's writes need that, it blocks.
  template <class More>
  void write_ping_pong(More more) {
    if (workspace_.writes_land_unaided()) return session_.context.run(write_and_watch(more));
    const Slot& slot = slots_[0];
    while (more()) {
      workspace_.ping_pong([&] { peer_.write(slot.source, slot.remote, write_options_).wait(); },
                           [&] { session_.context.poll(); });
    }
  }

  template <class More>
  Task<> write_and_watch(More more) {
    const Slot& slot = slots_[0];
    const bool leads = session_.role == Role::client;
    while (more()) {
      workspace_.next_mark();
      if (!leads && !workspace_.watch_for_mark()) co_await await_late_mark();
      workspace_.set_mark();
      co_await peer_.write(slot.source, slot.remote, write_options_);
      if (leads && !workspace_.watch_for_mark()) co_await await_late_mark();
    }
  }

  /// The peer may share our core, or be gone.
  Task<> await_late_mark() {
    for (unsigned tries = 1; sched_yield(), !workspace_.watch_for_mark(); ++tries) {
      if (tries % 16 != 0) continue;
      throw_if_interrupted();
      co_await session_.context.sleep(std::chrono::nanoseconds(0));
      if (peer_.state() == State::connected) continue;
      co_await peer_.closed();
      throw Error(Errc::closed, "the peer closed the connection");
    }
  }

  Task<> read(Meter& meter) {
    const Slot& slot = slots_[0];
    while (meter.step()) {
      workspace_.prepare();
      co_await peer_.read(slot.target, slot.remote);
      workspace_.verify();
    }
  }

  Task<> add(Meter& meter) {
    const Remote& word = slots_[0].remote;
    while (meter.step()) workspace_.verify_atomic(co_await peer_.fetch_add(word, 1));
  }

  void stream(Meter& meter) {
    std::vector<Task<>> lanes;
    for (std::uint32_t lane = 0; lane < plan_.lanes(); ++lane) lanes.push_back(run_lane(meter, lane));
    session_.context.run(when_all(std::move(lanes)));

    if (plan_.test == Test::send_bw) {
      finish(session_.context, peer_.send(std::string_view()));
      workspace_.skip_number();
      session_.hear();
    } else if (plan_.test == Test::write_bw && plan_.unconfirmed) {
      finish(session_.context, peer_.read(slots_[0].target.slice(0, 1), slots_[0].remote));
    }
  }

  Task<> run_lane(Meter& meter, std::uint32_t lane) {
    const std::uint32_t count = plan_.batch();
    const std::uint32_t first = lane * count;
    while (meter.step()) {
      Batch batch = peer_.batch();
      if (plan_.verify) {
        for (std::uint32_t slot = first; slot < first + count; ++slot) add_verified(batch, slot);
      } else {
        add_steps(batch, slots_[0], count);
      }
      co_await batch.post();
      if (!plan_.verify || plan_.test == Test::send_bw) continue;
      for (std::uint32_t slot = first; slot < first + count; ++slot) workspace_.verify(slot);
    }
  }

  void add_steps(Batch& batch, const Slot& slot, std::uint32_t count) const {
    if (plan_.test == Test::send_bw) {
      while (count-- > 0) batch.send(slot.source);
    } else if (plan_.test == Test::write_bw) {
      while (count-- > 0) batch.write(slot.source, slot.remote, write_options_);
    } else {
      while (count-- > 0) batch.read(slot.target, slot.remote);
    }
  }

  void add_verified(Batch& batch, std::uint32_t slot) {
    workspace_.prepare(slot);
    add_steps(batch, slots_[slot], 1);
    if (plan_.test == Test::write_bw) batch.read(slots_[slot].target, slots_[slot].remote);
  }

  /// A large message lands with no copy only if a receive waits for it, so those get one each.
  void absorb() {
    const std::uint32_t count = plan_.size > 8192 ? plan_.in_flight() : 1;
    std::vector<Task<>> receivers;
    for (std::uint32_t i = 0; i < count; ++i) receivers.push_back(run_receiver(i % plan_.slots()));
    session_.context.run(when_all(std::move(receivers)));
  }

  Task<> run_receiver(std::uint32_t slot) {
    const Buffer& target = slots_[slot].target;
    for (;;) {
      const std::uint64_t number = receives_++;
      const std::size_t size = co_await peer_.receive_into(target);
      if (size == 0) {
        Operation<> verdict = mismatch_ ? session_.complain(*mismatch_) : session_.tell("");
        co_await verdict;
      } else if (plan_.verify && !mismatch_) {
        verify_received(slot, number, size);
      }
    }
  }

  void verify_received(std::uint32_t slot, std::uint64_t number, std::size_t size) {
    try {
      check_number("a message's size", size, plan_.size);
      workspace_.verify_received(slot, number);
    } catch (const std::runtime_error& error) {
      mismatch_ = error.what();
    }
  }

  Session& session_;
  Connection& peer_;
  const Plan plan_;
  OwnArea own_source_;
  OwnArea own_target_;
  Buffer source_area_;
  Buffer target_area_;
  Workspace workspace_;
  TransferOptions write_options_;
  Grant grant_;
  std::vector<Slot> slots_;
  std::uint64_t receives_ = 0;
  std::optional<std::string> mismatch_;
};

}  // namespace

std::unique_ptr<Endpoint> open_on_connection(Session& session) {
  return std::make_unique<ConnectionEndpoint>(session);
}

}  // namespace yonder::cli::bench
