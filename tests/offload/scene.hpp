// The fixtures of the worker's tests. YONDER_TEST_PLUGIN may name another build of the example plugin.
#pragma once

#include "offload/probe.hpp"
#include "support/end.hpp"
#include "yonder/offload.hpp"

namespace yonder::test {

using offload::Area;
using offload::Log;
using offload::Queue;
using offload::Status;
using offload::Target;
using offload::Ticket;

/// Checks that an operation, a result or a call fails with this status, and names it.
template <class Subject>
Error expect_status(Subject&& subject, Status status, Place place = Place::current()) {
  const Error ending = ending_of(std::forward<Subject>(subject));
  expect_mentions(ending.what(), to_string(status) + ": ", place);
  EXPECT_EQ(offload::status_of(ending), status) << "line " << place.line();
  return ending;
}

/// Zeroed memory that is registered with a worker. As a log, its first word is the pointer and the rest the data.
struct Registered {
  Buffer memory;
  Area area;

  [[nodiscard]] Log log() const { return {area.slice(0, 8), area.slice(8, area.size - 8)}; }
  [[nodiscard]] std::uint64_t used() const;
  [[nodiscard]] Bytes data() const { return memory.bytes().subspan(8); }
};

/// A target and an initiator on one context. The initiator has joined a queue.
class Scene {
 public:
  /// With `options`, the worker is here too. Otherwise it is the one that has announced "listening".
  Scene(End& its_end, const offload::WorkerOptions* options, std::uint64_t id = 1);

  Target another_target(std::uint64_t id);
  Registered region(std::size_t size, Access access = all_rights) { return region(target, size, access); }
  Registered region(Target& owner, std::size_t size, Access access = all_rights);
  /// Runs the context until the probe holds this many requests.
  void await_held(std::size_t count);
  void let_go() { target.command("probe", probe::let_go, {}).wait(); }
  /// Checks that the queue still reaches the target's memory.
  void expect_working(Place place = Place::current());

  End& end;
  std::optional<offload::Worker> worker;
  Target target;
  offload::Initiator initiator;
  Ticket ticket;
  Queue queue;
};

class OffloadFixture : public Pair {
 protected:
  OffloadFixture();

  /// Plays a "client" with a scene, and a "worker" unless the variant has it in the client's process.
  void run(FunctionView<void(Scene&)> body);
  /// It serves until `last_step`.
  [[nodiscard]] Role worker_role(const std::string& last_step, const std::string& address = {}) const;
  [[nodiscard]] static bool in_process() { return GetParam().name == "in_process"; }

  offload::WorkerOptions worker_options;

 private:
  std::string table_file_;
  const yonder_plugin* probe_ = probe::plugin();
};

/// A worker of its own on each transport, and one in the target's process.
std::vector<Variant> with_every_worker();

}  // namespace yonder::test
