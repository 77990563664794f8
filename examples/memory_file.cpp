// Serves a memfd through a socket file, as a cache does for the containers that share a folder with it.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <iostream>
#include <yonder/yonder.hpp>

int main() {
  std::string folder = std::filesystem::temp_directory_path() / "shared-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  {
    yonder::Context context;
    yonder::Listener listener = context.listen("shm://" + folder + "/cache.sock");

    constexpr std::size_t size = 1 << 20;
    const int file = memfd_create("cache", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (ftruncate(file, size) != 0 || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) != 0) return 1;
    const yonder::Buffer cache = context.domain().adopt_file(file, 0, size);
    close(file);
    std::memcpy(cache.data(), "a page", sizeof("a page"));
    const yonder::Grant grant = context.domain().share(cache, yonder::Access::read).wait();

    yonder::Connection client = context.connect(listener.address()).wait();
    const yonder::Buffer page = context.allocate(4096);
    client.read(page, grant.remote().slice(0, page.size())).wait();
    std::cout << "read " << reinterpret_cast<const char*>(page.data()) << " over " << to_string(client.transport())
              << '\n';
  }
  return rmdir(folder.c_str());
}
