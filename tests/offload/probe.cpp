#include "offload/probe.hpp"

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "support/environment.hpp"

namespace yonder::test::probe {
namespace {

struct Probe {
  const yonder_host& host;
  std::vector<yonder_call*> held{};
  std::vector<yonder_call*> delayed{};
  Clock::time_point due{};

  void finish_all(std::vector<yonder_call*>& calls) const {
    for (yonder_call* call : std::exchange(calls, {})) host.finish(call, YONDER_OK, nullptr, 0);
  }
};

struct Counting {
  const yonder_host& host;
  yonder_call* call;
  std::uint64_t before = 0;

  static void end(void* argument, yonder_status status) {
    const std::unique_ptr<Counting> self(static_cast<Counting*>(argument));
    self->host.finish(self->call, status, &self->before, status == YONDER_OK ? 8 : 0);
  }
};

void on_request(void* state, yonder_call* call) {
  Probe& self = *static_cast<Probe*>(state);
  if (call->operation == hold) {
    try {
      return self.held.push_back(call);
    } catch (const std::bad_alloc&) {  // A test has made it fail, and a plugin must finish every call.
      return self.host.finish(call, YONDER_WORKER_FAILED, nullptr, 0);
    }
  }
  if (call->operation == delay) {
    self.due = Clock::now() + 2ms;
    return self.delayed.push_back(call);
  }
  if (call->operation != count_up)
    return self.host.finish(call, call->operation == echo ? 0 : 300, call->body, call->size);
  auto* counting = new Counting{self.host, call};
  yonder_step step{YONDER_FETCH_ADD, 0, 0, 8, nullptr, &counting->before, 1, 0};
  std::memcpy(&step.key, call->body, sizeof(step.key));
  const yonder_status status = self.host.access(call->client, &step, 1, Counting::end, counting);
  if (status != YONDER_PENDING) Counting::end(counting, status);
}

void on_command(void* state, yonder_call* call) {
  Probe& self = *static_cast<Probe*>(state);
  if (call->operation == let_go) self.finish_all(self.held);
  const std::vector<char> tally(self.held.size());
  self.host.finish(call, YONDER_OK, tally.data(), tally.size());
}

std::int64_t on_progress(void* state) {
  Probe& self = *static_cast<Probe*>(state);
  const std::chrono::nanoseconds left = self.due - Clock::now();
  if (left.count() < 0) self.finish_all(self.delayed);
  return left.count();
}

void on_release(void* state, yonder_client* client) {
  Probe& self = *static_cast<Probe*>(state);
  for (auto* calls : {&self.held, &self.delayed}) {
    std::erase_if(*calls, [&](const yonder_call* call) { return call->client == client; });
  }
}

yonder_status on_open(const yonder_host* host, void** state) {
  *state = new Probe{*host};
  return YONDER_OK;
}

}  // namespace

const yonder_plugin* plugin() {
  static constexpr yonder_plugin calls{.size = sizeof(yonder_plugin),
                                       .name = "probe",
                                       .open = on_open,
                                       .close = [](void* state) { delete static_cast<Probe*>(state); },
                                       .address = [](void*, const char*) { return address; },
                                       .command = on_command,
                                       .request = on_request,
                                       .progress = on_progress,
                                       .pack = nullptr,
                                       .release = on_release};
  return &calls;
}

}  // namespace yonder::test::probe
