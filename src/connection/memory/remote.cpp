#include "yonder/remote.hpp"

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace yonder {
namespace {

// The version, the number of keys, the address and the size, then the keys.
constexpr std::uint8_t version = 1;
constexpr std::size_t header_size = 18;

}  // namespace

std::vector<std::byte> Remote::encode() const {
  std::vector<std::byte> bytes(header_size + std::size_t{4} * key_count_);
  Writer writer(bytes.data());
  writer.put<1>(version).put<1>(key_count_).put<8>(address_).put<8>(size_);
  for (const std::uint32_t key : std::span(keys_).first(key_count_)) writer.put<4>(key);
  return bytes;
}

Remote Remote::decode(std::span<const std::byte> bytes) {
  const auto malformed = [&](std::string_view why) {
    return make_error(Errc::invalid_argument, "these {} bytes are not an encoded Remote: {}", bytes.size(), why);
  };
  if (bytes.size() < header_size) throw malformed("they are too few");
  Reader reader(bytes.data());
  if (reader.get<std::uint8_t>() != version) throw malformed("the version is unknown");
  Remote remote;
  remote.key_count_ = reader.get<std::uint8_t>();
  if (remote.key_count_ == 0 || remote.key_count_ > remote.keys_.size() ||
      bytes.size() != header_size + std::size_t{4} * remote.key_count_) {
    throw malformed("the length does not fit the number of keys");
  }
  remote.address_ = reader.get<std::uint64_t>();
  remote.size_ = reader.get<std::uint64_t>();
  if (!within(remote.address_, remote.size_, ~std::uint64_t{0})) throw malformed("the range wraps around");
  for (std::uint32_t& key : std::span(remote.keys_).first(remote.key_count_)) key = reader.get<std::uint32_t>();
  return remote;
}

void Remote::refuse_slice(std::uint64_t offset, std::uint64_t size) const {
  throw make_error(Errc::invalid_argument, "{} bytes at offset {} leave a remote range of {} bytes", size, offset,
                   size_);
}

}  // namespace yonder
