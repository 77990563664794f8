#include "cli/bench/plan.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "base/bytes.hpp"

namespace yonder::cli::bench {
namespace {

constexpr std::uint32_t signature = 0x79626e01;  // "ybn", version 1
constexpr std::size_t encoded_size = 26;

}  // namespace

std::vector<std::byte> Plan::encode() const {
  std::vector<std::byte> bytes;
  append_big_endian(bytes, signature, 4);
  bytes.push_back(static_cast<std::byte>(test));
  bytes.push_back(static_cast<std::byte>(api));
  bytes.push_back(static_cast<std::byte>(memory));
  for (const bool flag : {verify, crc, unconfirmed}) append_big_endian(bytes, flag ? 1 : 0, 1);
  for (const auto number : {size, depth, offset}) append_big_endian(bytes, number, 4);
  append_big_endian(bytes, static_cast<std::uint64_t>(duration.count()), 4);
  return bytes;
}

Plan Plan::decode(std::span<const std::byte> bytes) {
  if (bytes.size() != encoded_size || take_big_endian(bytes, 4) != signature) {
    throw std::runtime_error("this is a yonder bench server, and the request is not for this version of it");
  }
  const auto take = [&](std::string_view field, std::size_t width, std::uint64_t least, std::uint64_t most) {
    const std::uint64_t value = take_big_endian(bytes, width);
    if (value < least || value > most) {
      throw std::runtime_error(fmt::format("the request's {} is {}, not {} to {}", field, value, least, most));
    }
    return static_cast<std::uint32_t>(value);
  };
  Plan plan;
  plan.test = static_cast<Test>(take("test", 1, 0, test_names.size() - 1));
  plan.api = static_cast<Api>(take("API", 1, 0, api_names.size() - 1));
  plan.memory = static_cast<Memory>(take("kind of memory", 1, 0, memory_names.size() - 1));
  for (bool* flag : {&plan.verify, &plan.crc, &plan.unconfirmed}) *flag = take("flag", 1, 0, 1) != 0;
  plan.size = take("size", 4, 1, max_size);
  plan.depth = take("depth", 4, 1, plan.is_stream() ? max_depth : 1);
  plan.offset = take("offset", 4, 0, max_offset);
  plan.duration = std::chrono::milliseconds(take("duration", 4, min_duration.count(), max_duration.count()));
  return plan;
}

}  // namespace yonder::cli::bench
