// The built-in operations. They are a plugin like any other, and see nothing of the worker but its `yonder_host`.
#include <map>

#include "base/list.hpp"
#include "offload/format.hpp"
#include "offload/plugins.hpp"

namespace yonder::offload {
namespace {

constexpr std::size_t largest_group = 1024;
constexpr unsigned most_conflicts = 16;

class Appender;

struct Builtins {
  const yonder_host& host;
  std::vector<yonder_step> steps{};  ///< Scratch, with room for the longest list.
  List<Appender> ready{};

  /// Calls `Done` with the status, at once or later.
  template <auto Done, class Owner>
  void access(yonder_client* client, std::span<const yonder_step> list, Owner* owner) const noexcept {
    const yonder_callback done = [](void* argument, yonder_status status) {
      Done(static_cast<Owner*>(argument), status);
    };
    const yonder_status status = host.access(client, list.data(), list.size(), done, owner);
    if (status != YONDER_PENDING) Done(owner, status);
  }
  void finish(yonder_call* call, yonder_status status) const noexcept { host.finish(call, status, nullptr, 0); }
};

Bytes body_of(const yonder_call* call) noexcept { return {static_cast<const std::byte*>(call->body), call->size}; }
Bytes record_of(const yonder_call* call) noexcept { return body_of(call).subspan(append_prefix); }

/// By the pointer's key and offset. It is a client's `data`.
using Appenders = std::map<std::pair<std::uint64_t, std::uint64_t>, Appender>;

/// The appends that wait for one log's pointer. They go in groups: read the pointer, write the records, advance the
/// pointer. No value of the pointer outlasts its group, so there is nothing to write back or to lose.
class Appender : public Hook<> {
 public:
  Appender(Builtins& builtins, yonder_client* client, const Area& pointer) noexcept
      : builtins_(builtins), client_(client), pointer_(pointer) {}

  void add(yonder_call* call) {
    waiting_.push_back(call);
    if (waiting_.size() == 1) builtins_.ready.push_back(*this);
  }

  void read_pointer() noexcept {
    yonder_step step = on_pointer(YONDER_FETCH_ADD, &start_);
    const yonder_status status = builtins_.host.check(client_, &step);
    atomic_ = status != YONDER_UNSUPPORTED && status != YONDER_ACCESS_DENIED;
    if (!atomic_) step.kind = YONDER_READ;
    builtins_.access<write_group>(client_, {&step, 1}, this);
  }

 private:
  [[nodiscard]] yonder_step on_pointer(std::uint32_t kind, std::uint64_t* result) const noexcept {
    return {kind, pointer_.key, pointer_.offset, 8, &end_, result, 0, 0};
  }

  /// Adds the record to the group's steps, if it passes its checks.
  yonder_status place(const yonder_call* call) noexcept {
    const Area data = decode_log(body_of(call)).data;
    const Bytes record = record_of(call);
    const yonder_step whole{YONDER_WRITE, data.key, data.offset, data.size, nullptr, nullptr, 0, 0};
    if (const yonder_status status = builtins_.host.check(client_, &whole); status != YONDER_OK) return status;
    if (!within(end_, record.size(), data.size)) return YONDER_LOG_FULL;
    const std::uint64_t offset = data.offset + end_;
    if (data.key == pointer_.key && offset < pointer_.offset + 8 && pointer_.offset < offset + record.size()) {
      return YONDER_OUT_OF_RANGE;
    }
    builtins_.steps.push_back({YONDER_WRITE, data.key, offset, record.size(), record.data(), nullptr, 0, 0});
    end_ += record.size();
    return YONDER_OK;
  }

  static void write_group(Appender* self, yonder_status status) noexcept {
    std::vector<yonder_call*>& waiting = self->waiting_;
    std::vector<yonder_step>& steps = self->builtins_.steps;
    steps.clear();
    self->end_ = self->start_;
    auto next = waiting.begin();
    for (; next != waiting.end() && steps.size() < largest_group && self->end_ - self->start_ < max_payload;
         ++next) {
      const yonder_status placed = status == YONDER_OK ? self->place(*next) : status;
      if (placed == YONDER_OK) {
        waiting[steps.size() - 1] = *next;
      } else {
        self->builtins_.finish(*next, placed);
      }
    }
    self->group_ = steps.size();
    waiting.erase(waiting.begin() + static_cast<std::ptrdiff_t>(self->group_), next);
    if (steps.empty()) return self->go_on();

    self->found_ = self->start_;
    steps.push_back(self->on_pointer(self->atomic_ ? YONDER_COMPARE_SWAP : YONDER_WRITE, &self->found_));
    steps.back().expected = self->start_;
    steps.back().operand = self->end_;
    self->builtins_.access<answer_group>(self->client_, steps, self);
  }

  static void answer_group(Appender* self, yonder_status status) noexcept {
    // The target has emptied the log meanwhile, so the records lie beyond its pointer and must be written again.
    if (status == YONDER_OK && self->found_ != self->start_) {
      if (++self->conflicts_ < most_conflicts) return self->go_on();
      status = YONDER_CONFLICT;
    }
    self->conflicts_ = 0;
    std::uint64_t offset = self->start_;
    for (yonder_call* call : std::span(self->waiting_).first(self->group_)) {
      const std::uint64_t encoded = big_endian(offset);
      offset += record_of(call).size();
      self->builtins_.host.finish(call, status, &encoded, status == YONDER_OK ? sizeof(encoded) : 0);
    }
    self->waiting_.erase(self->waiting_.begin(),
                         self->waiting_.begin() + static_cast<std::ptrdiff_t>(self->group_));
    self->go_on();
  }

  /// It may destroy this.
  void go_on() noexcept {
    if (!waiting_.empty()) return builtins_.ready.push_back(*this);
    static_cast<Appenders*>(client_->data)->erase({pointer_.key, pointer_.offset});
  }

  Builtins& builtins_;
  yonder_client* client_;
  Area pointer_;
  std::vector<yonder_call*> waiting_;
  std::size_t group_ = 0;  ///< How many of them are being written.
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t found_ = 0;
  bool atomic_ = false;
  unsigned conflicts_ = 0;
};

void start_append(Builtins& builtins, yonder_call* call) {
  if (call->size <= append_prefix || call->size - append_prefix > max_payload || call->room < 8) {
    return builtins.finish(call, YONDER_BAD_LENGTH);
  }
  if (call->client->data == nullptr) call->client->data = new Appenders;
  const Area pointer = decode_log(body_of(call)).pointer;
  Appenders& appenders = *static_cast<Appenders*>(call->client->data);
  appenders.try_emplace({pointer.key, pointer.offset}, builtins, call->client, pointer).first->second.add(call);
}

/// A scatter or a gather under way.
struct Copying {
  const yonder_host& host;
  yonder_call* call;
  std::vector<std::byte> gathered;

  static void answer(Copying* copying, yonder_status status) noexcept {
    const std::unique_ptr<Copying> self(copying);
    self->host.finish(self->call, status, self->gathered.data(), status == YONDER_OK ? self->gathered.size() : 0);
  }
};

void start_copying(Builtins& builtins, yonder_call* call, std::uint32_t kind) {
  std::size_t total = 0;
  const yonder_status status = decode_list(body_of(call), kind, builtins.steps, total);
  if (status != YONDER_OK) return builtins.finish(call, status);
  if (kind == YONDER_READ && total > call->room) return builtins.finish(call, YONDER_BAD_LENGTH);
  auto* copying = new Copying{builtins.host, call, std::vector<std::byte>(kind == YONDER_READ ? total : 0)};
  if (kind == YONDER_READ) {
    std::byte* next = copying->gathered.data();
    for (yonder_step& step : builtins.steps) step.result = std::exchange(next, next + step.size);
  }
  builtins.access<Copying::answer>(call->client, builtins.steps, copying);
}

void on_builtin_request(void* state, yonder_call* call) noexcept {
  Builtins& builtins = *static_cast<Builtins*>(state);
  try {
    switch (static_cast<Builtin>(call->operation)) {
      case Builtin::append: return start_append(builtins, call);
      case Builtin::scatter: return start_copying(builtins, call, YONDER_WRITE);
      case Builtin::gather: return start_copying(builtins, call, YONDER_READ);
      // Its fence has done the work: nothing is answered before it is in the target's memory.
      case Builtin::flush: return builtins.finish(call, YONDER_OK);
    }
    builtins.finish(call, YONDER_UNKNOWN_OPERATION);
  } catch (const std::bad_alloc&) {
    builtins.finish(call, YONDER_WORKER_FAILED);
  }
}

yonder_status open_builtins(const yonder_host* host, void** state) noexcept {
  try {
    std::unique_ptr<Builtins> builtins(new Builtins{*host});
    builtins->steps.reserve(std::max(max_pieces, largest_group + 1));
    *state = builtins.release();
    return YONDER_OK;
  } catch (const std::bad_alloc&) {
    return YONDER_WORKER_FAILED;
  }
}

std::int64_t start_groups(void* state) noexcept {
  List<Appender>& ready = static_cast<Builtins*>(state)->ready;
  while (!ready.empty()) ready.pop_front().read_pointer();
  return -1;
}

}  // namespace

const yonder_plugin& builtin_operations() noexcept {
  static constexpr yonder_plugin plugin{
      .size = sizeof(yonder_plugin),
      .name = "builtin",
      .open = open_builtins,
      .close = [](void* state) { delete static_cast<Builtins*>(state); },
      .address = nullptr,
      .command = nullptr,
      .request = on_builtin_request,
      .progress = start_groups,
      .pack = nullptr,
      .release = [](void*, yonder_client* client) { delete static_cast<Appenders*>(client->data); }};
  return plugin;
}

}  // namespace yonder::offload
