#include "support/variants.hpp"

#include <iostream>

namespace yonder::test {
namespace {

std::string name_of(Memory memory) { return memory == Memory::pool ? "pool" : "adopted"; }

}  // namespace

void PrintTo(const Variant& variant, std::ostream* stream) { *stream << variant.name; }

std::vector<Variant> on(std::initializer_list<Transport> transports) {
  std::vector<Variant> variants;
  for (const Transport transport : transports) {
    if (is_tested(transport))
      variants.push_back({.transport = transport, .name = std::string(to_string(transport))});
  }
  return variants;
}

std::vector<Variant> on_every_transport() { return on({Transport::shm, Transport::iwarp, Transport::verbs}); }

std::vector<Variant> on_soft_device() { return on({Transport::shm, Transport::iwarp}); }

std::vector<Variant> with_every_pairing(const std::vector<Variant>& variants) {
  std::vector<Variant> paired;
  for (const Variant& base : variants) {
    for (const Memory client : {Memory::pool, Memory::adopted}) {
      for (const Memory server : {Memory::pool, Memory::adopted}) {
        paired.push_back(
            {base.transport, client, server, base.name + '_' + name_of(client) + '_' + name_of(server)});
      }
    }
  }
  return paired;
}

std::vector<Variant> with_each_memory(const std::vector<Variant>& variants) {
  std::vector<Variant> paired = with_every_pairing(variants);
  std::erase_if(paired, [](const Variant& variant) { return variant.client != variant.server; });
  return paired;
}

void report_left_out(std::string_view capability) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::cout << "left out: " << test.test_suite_name() << '.' << test.name() << " (" << capability << ")\n";
}

}  // namespace yonder::test
