#include "plan.hpp"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <iostream>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string_view>

namespace everyday {
namespace {

constexpr std::size_t list_bytes = std::size_t{32} << 20;
constexpr std::byte server_pattern{0x5a};
constexpr std::byte client_pattern{0x3c};

std::size_t choice(std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* const found = std::ranges::find(names, word);
  if (found == names.end()) throw std::invalid_argument("unknown word: " + std::string(word));
  return static_cast<std::size_t>(found - names.begin());
}

std::size_t positive(std::string_view word) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end() || value == 0)
    throw std::invalid_argument("not a whole number above 0: " + std::string(word));
  return value;
}

std::byte* allocate(std::size_t size) {
  void* const data = std::malloc(size);
  if (data == nullptr) throw std::bad_alloc();
  return static_cast<std::byte*>(data);
}

}  // namespace

Plan Plan::parse(std::span<char* const> words) {
  const auto next = [&] {
    if (words.empty()) throw std::invalid_argument("too few arguments; bench/everyday runs this program");
    const std::string_view word = words.front();
    words = words.subspan(1);
    return word;
  };
  Plan plan;
  plan.serves = choice(next(), {"serve", "run"}) == 0;
  plan.test = static_cast<Test>(choice(next(), {"call", "send", "read", "write"}));
  plan.api = static_cast<Api>(choice(next(), {"socket", "context", "manager"}));
  plan.address = next();
  while (!words.empty()) {
    const std::string_view name = next();
    choice(name, {"--size", "--clients", "--microseconds", "--server", "--list", "--deadline", "--beside-calls"});
    if (name == "--size") plan.size = positive(next());
    if (name == "--clients") plan.clients = positive(next());
    if (name == "--microseconds") plan.duration = std::chrono::microseconds(positive(next()));
    if (name == "--server") plan.server = static_cast<pid_t>(positive(next()));
    if (name == "--list") plan.list = true;
    if (name == "--deadline") plan.deadline = true;
    if (name == "--beside-calls") plan.beside_calls = true;
  }
  if (plan.list && (plan.size < 256 || list_bytes % plan.size != 0))
    throw std::invalid_argument("a list's page is a power of two from 256 bytes to 32 MiB");
  if (plan.api == Api::manager && plan.test != Test::call && plan.test != Test::send)
    throw std::invalid_argument("the manager has only the tests call and send");
  return plan;
}

std::vector<std::uint64_t> Plan::offsets(bool at_server) const {
  if (!list) return {0};
  std::vector<std::uint64_t> pages(memory_size() / size);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937_64(at_server ? 1 : 2));
  pages.resize(list_bytes / size);
  for (std::uint64_t& page : pages) page *= size;
  return pages;
}

Memory::Memory(std::size_t size, std::byte pattern) : data_(allocate(size)), size_(size) {
  std::ranges::fill(bytes(), pattern);
}

Memory::Memory(const Plan& plan, bool at_server) : data_(allocate(plan.memory_size())), size_(plan.memory_size()) {
  for (const std::uint64_t offset : plan.offsets(at_server))
    std::ranges::fill(bytes().subspan(offset, plan.size), at_server ? server_pattern : client_pattern);
}

void Memory::check_read(const Plan& plan) const {
  for (const std::uint64_t offset : plan.offsets(false)) {
    if (bytes()[offset] != server_pattern || bytes()[offset + plan.size - 1] != server_pattern)
      throw std::runtime_error("a read gave the wrong bytes");
  }
}

void Memory::check_echo(const Memory& request) const {
  if (!std::ranges::equal(bytes(), request.bytes())) throw std::runtime_error("a reply differs from its request");
}

void announce(const std::string& address) { std::cerr << "listening on " + address + "\n"; }

}  // namespace everyday
