// The libFuzzer targets of the worker's formats. YONDER_FUZZ names the one to run.
#include <algorithm>
#include <cstdlib>

#include "offload/format.hpp"
#include "offload/plugins.hpp"

namespace {

using namespace yonder;
using namespace yonder::offload;

void require(bool holds) {
  if (!holds) std::abort();
}

// A mock of the worker, with one region whose key is 0.
std::array<std::byte, 256> region;
int answers = 0;
yonder_status last_status = YONDER_OK;

yonder_status check(yonder_client* /*client*/, const yonder_step* step) {
  if (step->key != 0) return YONDER_UNKNOWN_KEY;
  if (!within(step->offset, step->size, region.size())) return YONDER_OUT_OF_RANGE;
  return step->kind > YONDER_WRITE ? YONDER_UNSUPPORTED : YONDER_OK;
}

yonder_status access(yonder_client* client, const yonder_step* steps, std::size_t count, yonder_callback /*done*/,
                     void* /*argument*/) {
  for (const yonder_step& step : std::span(steps, count)) {
    if (const yonder_status status = check(client, &step); status != YONDER_OK) return status;
  }
  for (const yonder_step& step : std::span(steps, count)) {
    std::byte* place = region.data() + step.offset;
    if (step.kind == YONDER_READ) std::copy_n(place, step.size, static_cast<std::byte*>(step.result));
    if (step.kind == YONDER_WRITE) std::copy_n(static_cast<const std::byte*>(step.source), step.size, place);
  }
  return YONDER_OK;
}

void finish(yonder_call* call, yonder_status status, const void* /*bytes*/, std::size_t size) {
  require(size <= call->room);
  ++answers;
  last_status = status;
}

/// A message's calls go to the built-in plugin. Each is answered once, and one that fails changes nothing.
void fuzz_calls(Bytes input) {
  static constexpr yonder_host host{sizeof(yonder_host), check, access, finish, nullptr};
  const yonder_plugin& plugin = builtin_operations();
  static void* state = nullptr;
  if (state == nullptr) require(plugin.open(&host, &state) == YONDER_OK);
  yonder_client client{};
  region = {};
  while (const auto record = Record<CallHeader>::first_of(input)) {
    std::array<std::byte, CallHeader::encoded_size> again{};
    record->header.encode(again.data());
    require(std::ranges::equal(again, input.first(again.size())));
    input = input.subspan(record->size());

    // A copy, so that the sanitizer sees a read past this body.
    const std::vector<std::byte> body(record->body.begin(), record->body.end());
    yonder_call call{&client, body.data(), record->header.size, record->header.room, record->header.operation,
                     nullptr};
    const auto before = region;
    answers = 0;
    plugin.request(state, &call);
    plugin.progress(state);
    require(answers == 1 && (last_status == YONDER_OK || region == before));
  }
  plugin.release(state, &client);
}

template <class Value>
void round_trip(Bytes input) {
  try {
    require(std::ranges::equal(Value::decode(input).encode(), input));
  } catch (const Error&) {
    return;
  }
}

void fuzz_values(Bytes input) {
  round_trip<Area>(input);
  round_trip<Ticket>(input);
  round_trip<Directory>(input);
  if (const auto answer = Record<AnswerHeader>::first_of(input)) require(answer->size() <= input.size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const name = std::getenv("YONDER_FUZZ");
  static const auto target =
      name != nullptr && std::string_view(name) == "offload_values" ? fuzz_values : fuzz_calls;
  target(std::as_bytes(std::span(data, size)));
  return 0;
}
