#include "support/end.hpp"

namespace yonder::test {

End::End(const Settings& settings, Transport transport, Memory memory)
    : settings(settings),
      transport(transport),
      memory(memory),
      domain(settings.domain),
      context(domain, settings.context) {
  context.on_exception([](const std::exception_ptr& thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      ADD_FAILURE() << "a task or a callback threw: " << error.what();
    }
  });
}

void End::listen(std::string_view address) {
  listener = context.listen(address.empty() ? address_on(transport) : address, settings.server);
  announce("listening", listener->address());
}

std::string End::server_address() { return serve_until("listening"); }

Connection End::meet() {
  if (listener) return listener->accept().wait();
  return context.connect(server_address(), settings.client).wait();
}

Buffer End::zeros(std::size_t size, Memory kind) {
  if (kind == Memory::adopted) {
    return context.adopt(own_memory_.emplace_back(std::max<std::size_t>(size, 1)).bytes().first(size));
  }
  Buffer buffer = context.allocate(size);
  fill_with(buffer.bytes(), 0);
  return buffer;
}

Buffer End::pattern(std::size_t size, std::size_t seed) {
  Buffer buffer = zeros(size);
  fill_pattern(buffer.bytes(), seed);
  return buffer;
}

std::vector<Buffer> End::fill_pool() {
  std::vector<Buffer> all;
  while (ending_of([&] { return all.emplace_back(context.allocate(mib)); }).code() == Errc::ok) continue;
  return all;
}

Grant& End::offer(const Buffer& buffer, Access access) {
  Grant& grant = grants.emplace_back(peer.grant(buffer, access).wait());
  provoke(grant.remote().encode());
  return grant;
}

void End::provoke(Bytes message) {
  const Result<> sent = peer.send(message).result();
  if (!sent && sent.error().outcome() == Outcome::not_started) throw Error(sent.error());
}

Remote End::offered() { return Remote::decode(peer.receive().wait()); }

void End::tell(std::string_view step, std::string_view note) {
  context.poll();
  announce(step, note);
}

std::string End::serve_until(std::string_view step) {
  serve_until([step] { return announced(step).has_value(); });
  context.poll();
  return sleep_until(step);
}

void End::serve_until(Condition condition) {
  while (!condition()) context.sleep(polling_pause).wait();
}

void End::serve_until(const Results& results) {
  serve_until([&results] { return results.all_ended(); });
}

void End::stay_away_until(std::string_view step) {
  sleep_until(step);
  context.poll();
}

bool End::has_atomics() {
  if (peer.capabilities().atomics) return true;
  if (listener) return false;
  EXPECT_EQ(transport, Transport::verbs) << "the soft device always has atomics";
  expect_harmless(peer.fetch_add(Remote(8, 8, 1), 1), Errc::unsupported);
  expect_mentions(expect_error(peer.compare_swap(Remote(8, 8, 1), 0, 1), Errc::unsupported).what(), "atomic");
  report_left_out("atomics");
  return false;
}

void End::expect_working(Place place) {
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "the connection should work");
  expect_success(peer.send("still here"));
  const Result<Message> answer = peer.receive().result();
  expect_success(answer);
  if (answer) {
    EXPECT_EQ(answer->text(), "still here");
  }
}

Error End::expect_broken(Place place) {
  const testing::ScopedTrace trace(place.file_name(), static_cast<int>(place.line()), "the connection should fail");
  Error ending = ending_of(peer.closed());
  EXPECT_NE(errc_of(ending), Errc::ok);
  EXPECT_EQ(peer.state(), State::error);
  expect_error(peer.error(), errc_of(ending));
  return ending;
}

Role Pair::role(const std::string& name, const std::function<void(End&)>& part) const {
  return {name, [this, name, part] {
            End end(settings, GetParam().transport, name == "server" ? GetParam().server : GetParam().client);
            part(end);
          }};
}

void Pair::run_unconnected(Part server, Part client) {
  const auto serve = [&server](End& end) {
    end.listen();
    server(end);
    end.serve_until(leave_with_the_other("server"));
  };
  const auto visit = [&client](End& end) {
    client(end);
    end.serve_until(leave_with_the_other("client"));
  };
  play({role("server", serve), role("client", visit)}, settings.patience);
}

void Pair::run(Part server, Part client) {
  const auto connected = [](const Part& part) {
    return [&part](End& end) {
      end.peer = end.meet();
      part(end);
    };
  };
  run_unconnected(connected(server), connected(client));
}

}  // namespace yonder::test
