// Moves a model's tensors from a trainer to a server in another process. The trainer only publishes a table and
// opens its weights; the server's threads read each tensor straight into the memory where it is used.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <iostream>
#include <numeric>
#include <sstream>
#include <yonder/manager.hpp>

using namespace std::chrono_literals;

struct Tensor {
  std::string name;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t offset = 0;  // In bytes, from the start of the weights.

  [[nodiscard]] std::size_t size() const { return rows * columns * sizeof(float); }
};

std::span<float> floats(const yonder::Buffer& buffer) {
  return {reinterpret_cast<float*>(buffer.data()), buffer.size() / sizeof(float)};
}

void train(FILE* address_pipe) {
  std::vector<Tensor> tensors{{"embedding", 4096, 256}, {"attention.qkv", 256, 768}, {"attention.out", 256, 256},
                              {"mlp.up", 256, 1024},    {"mlp.down", 1024, 256},     {"norm", 1, 256}};
  std::ostringstream table;
  std::size_t size = 0;
  for (Tensor& tensor : tensors) {
    tensor.offset = std::exchange(size, size + tensor.size());
    table << tensor.name << ' ' << tensor.rows << ' ' << tensor.columns << ' ' << tensor.offset << '\n';
  }
  const yonder::ConnectionManager manager;
  const yonder::Buffer weights = manager.allocate(size);
  std::ranges::generate(floats(weights), [step = 0]() mutable { return static_cast<float>(step++ % 251); });

  std::fprintf(address_pipe, "%s\n", manager.listen("127.0.0.1:0").c_str());
  std::fclose(address_pipe);
  const yonder::ConnectionId server = manager.accept().within(60s).wait().connection;
  const yonder::Grant grant = manager.grant(server, weights, yonder::Access::read).wait().grant;
  manager.send(server, table.str()).wait();
  manager.send(server, grant.remote().encode()).wait();
  manager.receive(server).wait();  // The grant must last until the server has its copy.
}

void serve(const std::string& address) {
  const yonder::ConnectionManager manager({.threads = 2});
  const yonder::ConnectionId trainer = manager.connect(address).wait().connection;
  std::istringstream table(std::string(manager.receive(trainer).wait().message.text()));
  const auto weights = yonder::Remote::decode(manager.receive(trainer).wait().message);

  std::vector<Tensor> tensors;
  for (Tensor next; table >> next.name >> next.rows >> next.columns >> next.offset;) tensors.push_back(next);
  std::vector<yonder::Buffer> loaded(tensors.size());
  const auto load = [&](std::size_t i) {
    loaded[i] = manager.allocate(tensors[i].size());
    const yonder::Remote source = weights.slice(tensors[i].offset, tensors[i].size());
    return manager.read(trainer, loaded[i], source).within(60s).wait().bytes;
  };
  std::vector<std::future<std::uint64_t>> loading;
  for (std::size_t i = 0; i < tensors.size(); ++i) loading.push_back(std::async(std::launch::async, load, i));

  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::uint64_t bytes = loading[i].get();
    const auto values = floats(loaded[i]);
    std::cout << tensors[i].name << ": " << bytes << " bytes, sum "
              << static_cast<long>(std::accumulate(values.begin(), values.end(), 0.0)) << '\n';
  }
  std::cout << manager.statistics(trainer).reads << " reads\n";
  manager.send(trainer, "loaded").wait();
  manager.close(trainer).wait();
}

int main() {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return 1;
  const pid_t trainer = fork();  // Before either side has a thread.
  if (trainer == 0) {
    train(fdopen(ends[1], "w"));
    return 0;
  }
  close(ends[1]);
  std::array<char, 128> address{};
  if (std::fscanf(fdopen(ends[0], "r"), "%127s", address.data()) != 1) return 1;
  serve(address.data());
  int status = 1;
  waitpid(trainer, &status, 0);
  return status == 0 ? 0 : 1;
}
