// The tests on the queue tier. Both ends spin.
#include "cli/bench/endpoint.hpp"
#include "cli/bench/queue_link.hpp"

namespace yonder::cli::bench {
namespace {

using rdma::Opcode;

class QueueEndpoint final : public Endpoint {
 public:
  explicit QueueEndpoint(Session& session)
      : plan_(session.plan), link_(session), workspace_(session, link_.source().bytes(), link_.target().bytes()) {
    for (std::uint32_t i = 0; i < plan_.in_flight(); ++i) {
      const std::size_t start = plan_.slot_start(i % plan_.slots());
      sources_.push_back(link_.source().piece(start, plan_.size));
      targets_.push_back(link_.target().piece(start, plan_.size));
    }
    for (const rdma::Piece& target : targets_) receives_.push_back({.local = {&target, 1}});

    // A ping-pong keeps a spare receive, so that the next one is posted while the message is under way.
    if (plan_.test == Test::send_lat) link_.post(receives_);
    if (plan_.test == Test::send_lat || (plan_.test == Test::send_bw && session.role == Role::server)) {
      link_.post(receives_);
    }
    link_.establish();
    const rdma::MemoryRegion& target = link_.target();
    remote_ = session.exchange(Remote(target.address(), plan_.area_size(), target.remote_key()));
  }

  void drive(Meter& meter) override {
    switch (plan_.test) {
      case Test::send_lat: return send_and_receive(meter);
      case Test::read_lat: return read(meter);
      case Test::atomic_lat: return add(meter);
      case Test::write_lat:
        for (const auto write = request(Opcode::write, 0); meter.step();) write_ping_pong(write);
        return;
      default: return stream(meter);
    }
  }

  void serve() override {
    switch (plan_.test) {
      case Test::send_lat: return echo();
      case Test::send_bw: return absorb();
      case Test::write_lat:
        for (const auto write = request(Opcode::write, 0);;) write_ping_pong(write);
      default: return link_.wait_until([] { return false; });
    }
  }

 private:
  [[nodiscard]] rdma::SendRequest request(Opcode opcode, std::uint32_t index) const {
    const bool outgoing = opcode == Opcode::send || opcode == Opcode::write;
    return {.opcode = opcode,
            .inlined = outgoing && plan_.size <= link_.inline_size(),
            .unconfirmed = opcode == Opcode::write && plan_.unconfirmed,
            .remote_key = remote_.key(),
            .remote_address = remote_.address() + plan_.slot_start(index % plan_.slots()),
            .local = {outgoing ? &sources_[index] : &targets_[index], 1},
            .operand = 1};
  }

  void await_messages(std::uint64_t count) {
    taken_ += count;
    link_.wait_until([&] { return link_.received >= taken_; });
  }

  void send_and_receive(Meter& meter) {
    const auto send = request(Opcode::send, 0);
    while (meter.step()) {
      workspace_.prepare();
      link_.perform(send);
      if (taken_ > 0) link_.post(receives_);
      await_messages(1);
      workspace_.verify();
    }
  }

  void echo() {
    auto send = request(Opcode::send, 0);
    if (plan_.verify) send.local = targets_;
    for (;;) {
      await_messages(1);
      link_.perform(send);
      link_.post(receives_);
    }
  }

  void write_ping_pong(const rdma::SendRequest& write) {
    workspace_.ping_pong([&] { link_.perform(write); }, [&] { link_.reap(); });
  }

  void read(Meter& meter) {
    const auto read = request(Opcode::read, 0);
    while (meter.step()) {
      workspace_.prepare();
      link_.perform(read);
      workspace_.verify();
    }
  }

  void add(Meter& meter) {
    const auto add = request(Opcode::fetch_add, 0);
    while (meter.step()) {
      link_.perform(add);
      if (plan_.verify) workspace_.verify_atomic(workspace_.target_word());
    }
  }

  [[nodiscard]] std::vector<rdma::SendRequest> make_batch(std::uint32_t lane) const {
    std::vector<rdma::SendRequest> batch;
    for (std::uint32_t i = lane * plan_.batch(); i < (lane + 1) * plan_.batch(); ++i) {
      if (plan_.test == Test::send_bw) batch.push_back(request(Opcode::send, i));
      if (plan_.test == Test::write_bw) batch.push_back(request(Opcode::write, i));
      if (plan_.test == Test::read_bw || (plan_.test == Test::write_bw && plan_.verify)) {
        batch.push_back(request(Opcode::read, i));
      }
    }
    for (rdma::SendRequest& step : batch) step.signalled = &step == &batch.back();
    return batch;
  }

  /// Calls `visit` with each slot of the batch that has this number, if the bytes are being verified.
  template <class Visit>
  void for_slots(std::uint64_t batch, Visit visit) const {
    if (!plan_.verify) return;
    const auto first = static_cast<std::uint32_t>(batch % plan_.lanes()) * plan_.batch();
    for (std::uint32_t slot = first; slot < first + plan_.batch(); ++slot) visit(slot);
  }

  void stream(Meter& meter) {
    std::vector<std::vector<rdma::SendRequest>> batches;
    for (std::uint32_t lane = 0; lane < plan_.lanes(); ++lane) batches.push_back(make_batch(lane));
    const rdma::ReceiveRequest acknowledgement;
    while (meter.step()) {
      if (posted_ - retired_ == batches.size()) retire_batch();
      for_slots(posted_, [&](std::uint32_t slot) { workspace_.prepare(slot); });
      if (plan_.test == Test::send_bw) link_.post({&acknowledgement, 1});
      link_.post(batches[posted_++ % batches.size()]);
    }
    while (retired_ < posted_) retire_batch();
    if (plan_.test == Test::write_bw && plan_.unconfirmed) link_.perform(request(Opcode::read, 0));
  }

  void retire_batch() {
    link_.wait_until([&] { return link_.sends_in_flight < posted_ - retired_; });
    if (plan_.test == Test::send_bw) {
      await_messages(1);
    } else {
      for_slots(retired_, [&](std::uint32_t slot) { workspace_.verify(slot); });
    }
    ++retired_;
  }

  /// Each batch is acknowledged once its receives are posted again: on iWARP, a Send without one is fatal.
  void absorb() {
    const rdma::SendRequest acknowledgement;
    std::uint64_t number = 0;
    for (std::uint64_t batch = 0;; ++batch) {
      await_messages(plan_.batch());
      for_slots(batch, [&](std::uint32_t slot) { workspace_.verify_received(slot, number++); });
      link_.post(std::span(receives_).subspan(batch % plan_.lanes() * plan_.batch(), plan_.batch()));
      link_.perform(acknowledgement);
    }
  }

  const Plan plan_;
  QueueLink link_;
  Workspace workspace_;
  std::vector<rdma::Piece> sources_;
  std::vector<rdma::Piece> targets_;
  std::vector<rdma::ReceiveRequest> receives_;
  Remote remote_;
  std::uint64_t taken_ = 0;   ///< Messages.
  std::uint64_t posted_ = 0;  ///< Batches.
  std::uint64_t retired_ = 0;
};

}  // namespace

std::unique_ptr<Endpoint> open_on_queues(Session& session) { return std::make_unique<QueueEndpoint>(session); }

}  // namespace yonder::cli::bench
