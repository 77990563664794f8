#include "meeting/note.hpp"

#include "base/bytes.hpp"

namespace yonder::meeting {
namespace {

constexpr std::uint64_t note_mark = 0x59'43'4c'01;
constexpr std::size_t note_header = 13;

}  // namespace

std::vector<std::byte> Note::encode() const {
  std::vector<std::byte> bytes;
  append_big_endian(bytes, note_mark, 4);
  append_big_endian(bytes, static_cast<std::uint64_t>(kind), 1);
  append_big_endian(bytes, numbers.size(), 4);
  append_big_endian(bytes, texts.size(), 4);
  for (const std::int64_t number : numbers) append_big_endian(bytes, static_cast<std::uint64_t>(number), 8);
  for (const std::string& text : texts) {
    append_big_endian(bytes, text.size(), 4);
    for (const char letter : text) bytes.push_back(static_cast<std::byte>(letter));
  }
  return bytes;
}

std::optional<Note> Note::decode(std::span<const std::byte> bytes) {
  if (bytes.size() < note_header || take_big_endian(bytes, 4) != note_mark) return {};
  Note note{static_cast<Kind>(take_big_endian(bytes, 1))};
  const std::uint64_t numbers = take_big_endian(bytes, 4);
  const std::uint64_t texts = take_big_endian(bytes, 4);
  if (note.kind > Kind::failure || numbers * 8 + texts * 4 > bytes.size()) return {};
  while (note.numbers.size() < numbers)
    note.numbers.push_back(static_cast<std::int64_t>(take_big_endian(bytes, 8)));
  while (note.texts.size() < texts) {
    if (bytes.size() < 4) return {};
    const std::uint64_t length = take_big_endian(bytes, 4);
    if (length > bytes.size()) return {};
    note.texts.emplace_back(reinterpret_cast<const char*>(bytes.data()), length);
    bytes = bytes.subspan(length);
  }
  if (!bytes.empty()) return {};
  return note;
}

}  // namespace yonder::meeting
