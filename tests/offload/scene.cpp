#include "offload/scene.hpp"

#include <atomic>
#include <filesystem>

namespace yonder::test {

std::uint64_t Registered::used() const {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(memory.data())).load();
}

Scene::Scene(End& its_end, const offload::WorkerOptions* options, std::uint64_t id)
    : end(its_end), initiator(end.context) {
  if (options != nullptr) {
    worker.emplace(end.context, unpinned_address(), *options);
    announce("listening", worker->address());
  }
  target = another_target(id);
  ticket = target.create_queue().wait();
  queue = initiator.join(ticket).wait();
}

Target Scene::another_target(std::uint64_t id) {
  if (worker) return Target::init(end.context, *worker, id).wait();
  Address address = Address::parse(end.server_address());
  address.transport = end.transport;
  return Target::init(end.context, address.to_string(), id).wait();
}

Registered Scene::region(Target& owner, std::size_t size, Access access) {
  const Buffer memory = end.zeros(size);
  return {memory, owner.register_region(memory, access).wait()};
}

void Scene::await_held(std::size_t count) {
  while (target.command("probe", probe::count_held, {}).wait().size() != count)
    end.context.sleep(polling_pause).wait();
}

void Scene::expect_working(Place place) {
  const Registered fresh = region(64);
  expect_success(queue.append(fresh.log(), bytes_of("alive")), place);
  EXPECT_EQ(text_of(fresh.data().first(fresh.used())), "alive") << "line " << place.line();
}

OffloadFixture::OffloadFixture() {
  const char* const named = std::getenv("YONDER_TEST_PLUGIN");
  table_file_ = named != nullptr
                    ? std::filesystem::path(named)
                    : std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../lib/table.so";
  worker_options.plugin_files = {&table_file_, 1};
  worker_options.plugins = {&probe_, 1};
}

Role OffloadFixture::worker_role(const std::string& last_step, const std::string& address) const {
  return role("worker", [=, this](End& end) {
    const offload::Worker worker(end.context, address.empty() ? address_on(end.transport) : address,
                                 worker_options);
    announce("listening", worker.address());
    end.serve_until(last_step);
  });
}

void OffloadFixture::run(FunctionView<void(Scene&)> body) {
  std::vector<Role> roles{role("client", [&](End& end) {
    Scene scene(end, in_process() ? &worker_options : nullptr);
    body(scene);
  })};
  if (!in_process()) roles.push_back(worker_role("client ended"));
  play(roles);
}

std::vector<Variant> with_every_worker() {
  std::vector<Variant> variants = on_every_transport();
  if (is_tested(Transport::shm)) variants.push_back({Transport::shm, Memory::pool, Memory::pool, "in_process"});
  return variants;
}

}  // namespace yonder::test
