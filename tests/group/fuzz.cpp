// Whatever decodes as one of a group's messages has exactly one encoding.
#include <algorithm>
#include <cstdlib>

#include "group/wire.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace yonder::group;
  const auto input = std::as_bytes(std::span(data, size));
  const auto check = [&](yonder::Bytes again) {
    if (!std::ranges::equal(again, input.first(again.size()))) std::abort();
  };
  if (const auto call = Call::decode(input)) {
    check(call->encode());
    if (call->describe().empty()) std::abort();
  }
  if (const auto greeting = Greeting::decode(input)) check(greeting->encode());
  std::vector<std::byte> again(Staged::encoded_size);
  if (const auto staged = Staged::decode(input)) {
    staged->encode(again.data());
    check(again);
  }
  if (const auto control = Control::decode(input)) {
    control->encode(again);
    check(again);
  }
  return 0;
}
