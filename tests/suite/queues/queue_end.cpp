#include "suite/queues/queue_end.hpp"

namespace yonder::test {

using namespace rdma;

QueueEnd::QueueEnd(const QueueSettings& settings, Transport transport, Memory memory)
    : settings(settings), transport(transport), memory(memory), engine(settings.engine) {}

void QueueEnd::listen() {
  settings.listen.tuning = settings.tuning;
  listener.emplace(engine, transport, host_address(), listener_tag, settings.listen);
  tell("listening", Target{.address = listener->address().port});
}

Link QueueEnd::next_link() {
  if (listener) {
    Event request = expect_event(EventType::connect_request);
    EXPECT_EQ(request.tag, listener_tag);
    return std::move(request.request.value());
  }
  return route(transport, {.tuning = settings.tuning});
}

Link QueueEnd::route(Transport by, const RouteOptions& options) {
  const auto port = static_cast<std::uint16_t>(serve_until("listening").address);
  Link link(engine, by, host_address(port), link_tag, options);
  EXPECT_EQ(expect_event(EventType::address_resolved).tag, link_tag);
  EXPECT_EQ(expect_event(EventType::route_resolved).tag, link_tag);
  return link;
}

void QueueEnd::prepare(Link&& link) {
  pair.reset();
  device = link.device();
  if (!domain) domain = std::make_unique<ProtectionDomain>(*device, grant_method());
  if (settings.channel) channel = std::make_unique<CompletionChannel>(engine, *device);
  sends = std::make_unique<CompletionQueue>(engine, *device, settings.completion_depth);
  receives =
      std::make_unique<CompletionQueue>(engine, *device, settings.completion_depth, channel.get(), receives_tag);
  pair = std::make_unique<QueuePair>(*domain, std::move(link), *sends, *receives, pair_tag, settings.limits);
}

void QueueEnd::meet() {
  pair.reset();
  std::erase_if(events, [](const Event& event) { return event.tag == pair_tag; });
  prepare(next_link());
  if (listener) {
    pair->accept();
  } else {
    pair->connect();
  }
  EXPECT_EQ(expect_event(EventType::established).tag, pair_tag);
}

void QueueEnd::collect_events() {
  while (std::optional<Event> event = engine.poll()) events.push_back(std::move(*event));
}

Event QueueEnd::expect_event(EventType type, Place place) {
  // The next request may come before the news of an earlier queue pair.
  const auto next = [this, type] {
    return std::ranges::find_if(events, [type](const Event& event) {
      return (event.type == EventType::connect_request) == (type == EventType::connect_request);
    });
  };
  for (collect_events(); next() == events.end(); collect_events()) engine.wait();
  const auto found = next();
  Event event = std::move(*found);
  events.erase(found);
  if (event.type == type) return event;
  throw std::runtime_error("line " + std::to_string(place.line()) + " got event " +
                           std::to_string(static_cast<int>(event.type)) + ": " + ending_of(event.error).what());
}

Completion QueueEnd::next_completion(CompletionQueue& queue) {
  // With no time-out, so that a lost wake-up shows.
  for (Completion completion{};; engine.wait()) {
    collect_events();
    if (queue.poll({&completion, 1}) == 1) return completion;
  }
}

Completion QueueEnd::expect_completion(CompletionQueue& queue, std::uint64_t id, Errc status, Place place) {
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "expected here");
  const Completion completion = next_completion(queue);
  EXPECT_EQ(completion.id, id);
  EXPECT_EQ(completion.status, status);
  return completion;
}

MemoryRegion& QueueEnd::region(std::size_t size, Access access) {
  if (memory == Memory::pool) return regions_.emplace_back(*domain, size, access);
  return regions_.emplace_back(*domain, own_memory_.emplace_back(size).bytes(), access);
}

MemoryRegion& QueueEnd::pattern(std::size_t size, std::size_t seed, Access access) {
  MemoryRegion& made = region(size, access);
  fill_pattern(made.bytes(), seed);
  return made;
}

void QueueEnd::post(SendRequest request, const Piece& piece) {
  request.local = {&piece, 1};
  EXPECT_EQ(pair->post_send({&request, 1}).error, Errc::ok);
}

void QueueEnd::post_receive(std::uint64_t id, const Piece& piece) {
  const ReceiveRequest request{.id = id, .local = {&piece, 1}};
  EXPECT_EQ(pair->post_receive({&request, 1}).error, Errc::ok);
}

Errc QueueEnd::perform(Opcode opcode, const Piece& piece, Target target, std::uint64_t operand) {
  post({.id = 99, .opcode = opcode, .remote_key = target.key, .remote_address = target.address, .operand = operand},
       piece);
  const Completion completion = next_completion(*sends);
  EXPECT_EQ(completion.id, 99U);
  EXPECT_TRUE(completion.status != Errc::ok || completion.opcode == opcode);
  return completion.status;
}

void QueueEnd::tell(std::string_view step, Target target) {
  collect_events();
  const std::array<std::uint64_t, 2> words{target.address, target.key};
  announce(step, text_of(std::as_bytes(std::span(words))));
}

void QueueEnd::tell(std::string_view step, const MemoryRegion& region) {
  tell(step, Target{region.address(), region.remote_key()});
}

Target QueueEnd::serve_until(std::string_view step) {
  serve_until([step] { return announced(step).has_value(); });
  collect_events();
  const std::string note = sleep_until(step);
  if (note.empty()) return {};
  return {word_at(bytes_of(note)), static_cast<std::uint32_t>(word_at(bytes_of(note), 8))};
}

void QueueEnd::serve_until(Condition condition) {
  for (collect_events(); !condition(); collect_events()) engine.wait(polling_pause);
}

void QueuePairs::run_unconnected(Part server, Part client) {
  const auto role = [this](const std::string& name, Memory memory, const Part& part) {
    return Role{name, [this, name, memory, &part] {
                  QueueEnd end(settings, GetParam().transport, memory);
                  if (name == "server") end.listen();
                  part(end);
                  end.serve_until(leave_with_the_other(name));
                }};
  };
  play({role("server", GetParam().server, server), role("client", GetParam().client, client)});
}

void QueuePairs::run(Part server, Part client) {
  const auto connected = [](const Part& part) {
    return [&part](QueueEnd& end) {
      end.meet();
      part(end);
    };
  };
  run_unconnected(connected(server), connected(client));
}

}  // namespace yonder::test
