// siw answers an empty Read wrongly if it arrives while siw is sending: it takes the source of what it sent last,
// and the connection breaks (siw_activate_tx in Linux 6.12). So a queue pair on siw ends its private data with the
// place of one byte that its peer can read instead. Other programs ignore that as they do InfiniBand's padding.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"

namespace yonder::device {

struct ProofTarget {
  static constexpr std::string_view mark = "yonder/r";
  static constexpr std::size_t size = 12 + mark.size();

  std::uint64_t address = 0;
  std::uint32_t key = 0;

  bool operator==(const ProofTarget&) const = default;

  void append_to(std::vector<std::byte>& private_data) const {
    private_data.resize(private_data.size() + size);
    Writer(&private_data[private_data.size() - size]).put<8>(address).put<4>(key).put(as_bytes(mark));
  }

  /// Removes it from the end of `private_data`, if it is there.
  static std::optional<ProofTarget> take_from(Bytes& private_data) noexcept {
    if (private_data.size() < size || !as_text(private_data).ends_with(mark)) return {};
    Reader reader(private_data.last(size).data());
    private_data = private_data.first(private_data.size() - size);
    return ProofTarget{reader.get<std::uint64_t>(), reader.get<std::uint32_t>()};
  }
};

}  // namespace yonder::device
