#include "offload/client.hpp"

#include "offload/worker_state.hpp"

namespace yonder::offload {
namespace {

Counter seat_counter(const Seat& seat, std::string_view name, std::string_view help) {
  return {name, help, {{"plugin", seat.plugin.calls.name}, {"client", std::to_string(seat.id)}}};
}

yonder_status host_check(yonder_client* client, const yonder_step* step) noexcept {
  return static_cast<Seat*>(client)->client.memory.check(*step);
}

yonder_status host_access(yonder_client* client, const yonder_step* steps, std::size_t count, yonder_callback done,
                          void* argument) noexcept {
  return static_cast<Seat*>(client)->client.memory.access({steps, count}, done, argument);
}

void host_finish(yonder_call* call, yonder_status status, const void* bytes, std::size_t size) noexcept {
  const std::unique_ptr<Job> job(static_cast<Job*>(call));
  Seat& seat = *static_cast<Seat*>(job->client);
  Bytes body(static_cast<const std::byte*>(bytes), size);
  if (status == YONDER_PENDING) {
    status = YONDER_WORKER_FAILED;
    body = as_bytes("the plugin answered with YONDER_PENDING");
  } else if (status == YONDER_OK && size > job->header.room) {
    status = YONDER_BAD_LENGTH;
    body = as_bytes("the answer is larger than max_answer");
  }
  status == YONDER_OK ? seat.bytes_out.add(size) : seat.failures.add(1);
  job->parcel->session->conclude(job->header, status, body);
  if (job->queue && --job->queue->running == 0 && job->queue->on_drained) job->queue->on_drained();
}

void host_notify(yonder_call* call, yonder_status status, const void* notification) noexcept {
  const Plugin& plugin = static_cast<Seat*>(call->client)->plugin;
  const std::size_t room = status == YONDER_OK ? static_cast<Job*>(call)->header.room : max_explanation;
  const std::unique_ptr<std::byte[]> packed(new (std::nothrow) std::byte[room]);
  if (!packed) return host_finish(call, YONDER_WORKER_FAILED, nullptr, 0);
  const std::size_t size =
      plugin.calls.pack != nullptr ? plugin.calls.pack(plugin.state, notification, packed.get(), room) : 0;
  if (size > room)
    return host_finish(call, status == YONDER_OK ? yonder_status{YONDER_BAD_LENGTH} : status, nullptr, 0);
  host_finish(call, status, packed.get(), size);
}

}  // namespace

const yonder_host& plugin_host() noexcept {
  static constexpr yonder_host host{sizeof(yonder_host), host_check, host_access, host_finish, host_notify};
  return host;
}

Seat::Seat(Client& its_client, Plugin& its_plugin)
    : yonder_client{its_client.id, nullptr},
      client(its_client),
      plugin(its_plugin),
      commands(seat_counter(*this, "offload_commands", "Commands that a plugin has been given.")),
      requests(seat_counter(*this, "offload_requests", "Requests that a plugin has been given.")),
      failures(seat_counter(*this, "offload_failures", "Commands and requests that a plugin has failed.")),
      bytes_in(seat_counter(*this, "offload_bytes_in", "The bytes in the bodies of commands and requests.")),
      bytes_out(seat_counter(*this, "offload_bytes_out", "The bytes in successful answers.")) {}

Client::Client(WorkerState& worker, Connection& connection, std::uint64_t its_id, std::shared_ptr<Shelf> shelf)
    : id(its_id),
      memory(connection, worker.domain, std::move(shelf), [&worker] { worker.settle(); }),
      worker_(worker) {
  for (Plugin& plugin : worker.plugins) seats_.emplace_back(*this, plugin);
  worker.client_ids.insert(id);
}

Client::~Client() {
  while (!queues_.empty()) end_queue(queues_.begin()->first);
  memory.close();
  for (Seat& seat : seats_) {
    if (seat.plugin.calls.release != nullptr) seat.plugin.calls.release(seat.plugin.state, &seat);
    while (!seat.jobs.empty()) host_finish(&seat.jobs.pop_front(), YONDER_TARGET_LOST, nullptr, 0);
  }
  worker_.client_ids.erase(id);
}

void Client::submit(const Record<CallHeader>& call, const std::shared_ptr<Parcel>& parcel,
                    std::shared_ptr<QueueState> queue) {
  const CallHeader& header = call.header;
  Seat& seat = seats_[header.plugin];
  const auto handler = queue ? seat.plugin.calls.request : seat.plugin.calls.command;
  auto* job = new Job{{&seat, call.body.data(), header.size, header.room, header.operation, nullptr},
                      {},
                      header,
                      parcel,
                      std::move(queue)};
  seat.jobs.push_back(*job);
  parcel->session->admit(header);
  if (job->queue) ++job->queue->running;
  (job->queue ? seat.requests : seat.commands).add(1);
  seat.bytes_in.add(header.size);
  if (handler == nullptr) return host_finish(job, YONDER_UNKNOWN_OPERATION, nullptr, 0);
  handler(seat.plugin.state, job);
}

const QueueState& Client::create_queue() {
  auto queue = std::make_shared<QueueState>();
  *queue = {.number = ++worker_.last_queue, .token = random_token(), .client = this, .on_drained = {}};
  queues_.emplace(queue->number, queue);
  worker_.queues.emplace(queue->number, queue);
  return *queue;
}

std::shared_ptr<QueueState> Client::end_queue(std::uint64_t number) noexcept {
  const auto entry = queues_.extract(number);
  if (!entry) return nullptr;
  worker_.queues.erase(number);
  if (Session* initiator = entry.mapped()->initiator) initiator->part_from(*entry.mapped());
  return entry.mapped();
}

}  // namespace yonder::offload
