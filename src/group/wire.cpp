#include "group/wire.hpp"

#include <fmt/core.h>

namespace yonder::group {
namespace {

constexpr std::uint32_t greeting_mark = 0x59'47'52'01;  // "YGR", and the version

constexpr auto call_names =
    std::to_array<std::string_view>({"barrier", "broadcast", "all_reduce", "reduce", "all_gather", "reduce_scatter",
                                     "split", "gather", "scatter", "all_to_all"});

template <class Enum>
constexpr std::uint64_t number_of(Enum value) noexcept {
  return static_cast<std::uint64_t>(value);
}

}  // namespace

std::string_view Call::name() const noexcept { return call_names[number_of(kind)]; }

std::string Call::describe() const {
  std::string text(name());
  if (kind == Kind::barrier || kind == Kind::split) return text;
  if (reduces()) text += fmt::format(" ({})", name_of(reduction));
  text += pairwise() && count == 0 ? fmt::format(" of {}", facts_of(type).name)
                                   : fmt::format(" of {} {}", count, facts_of(type).name);
  if (pairwise() && count > 0) text += " for one peer";
  if (parts != 0) text += fmt::format(" in unequal parts (whose sizes hash to {:08x})", parts);
  if (kind == Kind::broadcast || kind == Kind::reduce || kind == Kind::gather || kind == Kind::scatter)
    text += fmt::format(" with root {}", root);
  return text;
}

Call::Encoded Call::encode() const noexcept {
  Encoded bytes;
  Writer(bytes.data())
      .put<8>(number_of(kind) << 56 | number_of(type) << 48 | number_of(reduction) << 40 | root)
      .put<8>(count)
      .put<8>(std::uint64_t{parts} << 32 | sequence);
  return bytes;
}

std::optional<Call> Call::decode(Bytes bytes) noexcept {
  if (bytes.size() < encoded_size) return {};
  Reader reader(bytes.data());
  Call call{reader.get<Kind>(), reader.get<DataType>(), reader.get<Reduction>()};
  if (reader.get<std::uint8_t>() != 0 || number_of(call.kind) >= call_names.size() ||
      number_of(call.type) >= types.size() || number_of(call.reduction) >= reduction_names.size()) {
    return {};
  }
  call.root = reader.get<Rank>();
  call.count = reader.get<std::uint64_t>();
  call.parts = reader.get<std::uint32_t>();
  call.sequence = reader.get<std::uint32_t>();
  return call;
}

void Staged::encode(std::byte* to) const noexcept { Writer(to).put<8>(address).put<4>(key).put<1>(slot); }

std::optional<Staged> Staged::decode(Bytes bytes) noexcept {
  if (bytes.size() != encoded_size) return {};
  Reader reader(bytes.data());
  return Staged{reader.get<std::uint64_t>(), reader.get<std::uint32_t>(), reader.get<std::uint8_t>()};
}

void Control::encode(std::vector<std::byte>& bytes) const {
  bytes.resize(header_size + body.size());
  Writer(bytes.data()).put<1>(number_of(kind)).put<8>(number).put<8>(number_of(tag)).put(body);
}

std::optional<Control> Control::decode(Bytes bytes) noexcept {
  if (bytes.size() < header_size) return {};
  Reader reader(bytes.data());
  const Control control{reader.get<Kind>(), reader.get<std::uint64_t>(), reader.get<std::int64_t>(),
                        bytes.subspan(header_size)};
  if (control.kind > Kind::reading) return {};
  return control;
}

std::array<std::byte, Greeting::encoded_size> Greeting::encode() const noexcept {
  std::array<std::byte, encoded_size> bytes{};
  Writer(bytes.data()).put<4>(greeting_mark).put<8>(token).put<4>(rank).put<1>(number_of(lane));
  return bytes;
}

std::optional<Greeting> Greeting::decode(Bytes bytes) noexcept {
  if (bytes.size() != encoded_size) return {};
  Reader reader(bytes.data());
  if (reader.get<std::uint32_t>() != greeting_mark) return {};
  const Greeting greeting{reader.get<std::uint64_t>(), reader.get<Rank>(), reader.get<Lane>()};
  if (greeting.lane > Lane::control) return {};
  return greeting;
}

}  // namespace yonder::group
