// Exports a directory over 9P, and uses the export.
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <yonder/ninep.hpp>

namespace ninep = yonder::ninep;

yonder::Task<> visit(yonder::Context& context, std::string address) {
  auto client = co_await ninep::Client::connect(context, address);
  co_await client.make_directory("photos");
  const auto entries = co_await client.list("/");
  for (const ninep::Entry& entry : entries) std::cout << "found " << entry.name << '\n';
  co_await client.remove("photos");
  co_await client.close();
}

int main() {
  std::string directory = std::filesystem::temp_directory_path() / "export-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) return 1;
  yonder::Context context;
  ninep::Server server(context, directory, "127.0.0.1:0", {.allow_root = true});
  context.run(visit(context, server.address()));
  context.run(server.close());
  rmdir(directory.c_str());
}
