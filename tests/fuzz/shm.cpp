// The libFuzzer target for the code that acts on a shm peer's records. It makes a real connection for each input,
// and then writes the input into the lane, as cells, in place of the peer.
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "device/stream.hpp"
#include "soft/shm/session.hpp"
#include "yonder/yonder.hpp"

namespace {

using namespace yonder;
namespace shm = soft::shm;

/// The lane that the connecting side writes. There is one connection at a time.
shm::Lane& find_lane() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    const std::uint64_t start = std::strtoull(line.c_str(), &dash, 16);
    if (std::strtoull(dash + 1, nullptr, 16) - start == sizeof(shm::Lanes) &&
        line.find("memfd") != std::string::npos)
      return *reinterpret_cast<shm::Lane*>(pointer_to(start));
  }
  std::abort();
}

/// Each is an allocation of its own, so the address sanitizer sees a step outside it.
struct Memory {
  Memory(Context& context, std::size_t size) : bytes(size), buffer(context.adopt(std::span(bytes))) {}
  std::vector<std::byte> bytes;
  Buffer buffer;
};

/// Keys are random, so the input names one by its top byte, and an address by its offset.
void translate(std::uint32_t& key, std::byte* address, std::span<const Remote> known) {
  const std::size_t choice = (key >> 24) - 1;
  if (choice >= known.size()) return;
  key = known[choice].key();
  const std::uint64_t sum = shm::snapshot<std::uint64_t>(address) + known[choice].address();
  std::memcpy(address, &sum, sizeof(sum));
}

void write_cell(shm::Lane& lane, std::uint32_t number, Bytes input, std::span<const Remote> known) {
  shm::Cell& cell = lane.cells.at(number % shm::Lane::cell_count);
  std::memcpy(&cell.record, input.data(), sizeof(cell.record));
  std::memcpy(cell.body.data(), &input[sizeof(cell.record)], cell.body.size());
  translate(cell.record.key, cell.body.data(), known);
  if (cell.record.place >= shm::Place::arena) {
    auto key = shm::snapshot<std::uint32_t>(&cell.body[offsetof(shm::Operands, second)]);
    translate(key, &cell.body[offsetof(shm::Operands, first)], known);
    std::memcpy(&cell.body[offsetof(shm::Operands, second)], &key, sizeof(key));
  }
  cell.sequence.store(number + 1);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr ConnectionOptions options{.receive_depth = 4, .receive_size = 64, .keepalive = {}};
  static const Domain domain;
  Context context(domain, {.standby = Standby::off});
  Listener listener = context.listen("shm://127.0.0.1:0", {.connection = options});
  auto [peer, target] = context.run(when_all(context.connect(listener.address(), options), listener.accept()));

  const Memory open(context, 40'000);
  const Memory readable(context, 100);
  const Memory sink(context, 100);
  const Memory room(context, 20'000);
  const std::array grants{target.grant(open.buffer, Access::read | Access::write | Access::atomic).wait(),
                          target.grant(readable.buffer, Access::read).wait(),
                          peer.grant(context.allocate(4096), Access::read).wait(),
                          peer.grant(readable.buffer, Access::read).wait()};
  const std::array known{grants[0].remote(), grants[1].remote(), grants[2].remote(),
                         Remote(device::stream_start, 0, device::stream_key)};
  shm::Lane& lane = find_lane();
  constexpr auto ignore = [](const auto& /*result*/) {};
  target.read(sink.buffer, grants[3].remote()).then(ignore);
  target.receive_into(room.buffer).then(ignore);

  constexpr std::size_t cell_size = sizeof(shm::Record) + sizeof(shm::Cell::body);
  Bytes input = std::as_bytes(std::span(data, size));
  std::uint32_t number = 0;
  for (; input.size() >= cell_size && number < 64; input = input.subspan(cell_size))
    write_cell(lane, number++, input, known);
  target.receive().then(ignore);
  for (int turn = 0; turn < 16; ++turn) context.poll();
  target = {};
  peer = {};
  if (std::ranges::any_of(readable.bytes, [](std::byte byte) { return byte != std::byte{0}; })) std::abort();
  return 0;
}
