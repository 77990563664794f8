// What the ranks of a group send each other. docs/protocols.md has the layouts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "group/types.hpp"

namespace yonder::group {

/// What a rank has called. It goes in front of each piece of data, so that no rank takes the data of another call.
struct Call {
  enum class Kind : std::uint8_t {
    barrier,
    broadcast,
    all_reduce,
    reduce,
    all_gather,
    reduce_scatter,
    split,
    gather,
    scatter,
    all_to_all,
  };
  static constexpr std::size_t encoded_size = 24;
  using Encoded = std::array<std::byte, encoded_size>;

  Kind kind{};
  DataType type = DataType::uint8;
  Reduction reduction{};
  Rank root = 0;
  /// The elements of all parts; or if it is pairwise, those that go from one rank to the other.
  std::uint64_t count = 0;
  std::uint32_t parts = 0;     ///< A hash of the parts' sizes, or 0 if they are equal.
  std::uint32_t sequence = 0;  ///< The number of collectives before it.

  /// Whether a rank knows the sizes of only its own transfers.
  [[nodiscard]] bool pairwise() const noexcept { return kind >= Kind::gather; }
  [[nodiscard]] bool reduces() const noexcept {
    return kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter;
  }
  [[nodiscard]] std::string_view name() const noexcept;
  /// Like "reduce (sum) of 4 float32 with root 2".
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] Encoded encode() const noexcept;
  /// Of the first bytes.
  static std::optional<Call> decode(Bytes bytes) noexcept;

  bool operator==(const Call&) const = default;
};

/// Follows a call in place of the data, if that waits in the sender's staging memory.
struct Staged {
  static constexpr std::size_t encoded_size = 13;

  std::uint64_t address = 0;  ///< Of all the staging memory.
  std::uint32_t key = 0;
  std::uint8_t slot = 0;

  void encode(std::byte* to) const noexcept;
  static std::optional<Staged> decode(Bytes bytes) noexcept;
};

/// A message on a control connection.
struct Control {
  enum class Kind : std::uint8_t {
    credit,   ///< The slot `number` has been read.
    query,    ///< The sender has stalled in the call that is the body. Whom does the receiver wait for?
    answer,   ///< For rank `number`, or for nobody if that is its own.
    death,    ///< A rank is gone. `number` is the error's code, and the body its text.
    failure,  ///< The same for a failure that ends all operations at once.
    message,  ///< The body, with a tag.
    offer,    ///< The sender's message `number`, with a tag. The body is its `Remote`, or empty for no bytes.
    taken,    ///< The offer `number` has been read.
    matched,  ///< Receives have taken messages that weigh `number`.
    reading,  ///< A further part of an offer has been read.
  };
  static constexpr std::size_t header_size = 17;

  Kind kind{};
  std::uint64_t number = 0;
  std::int64_t tag = 0;
  Bytes body{};

  /// Replaces what `bytes` holds.
  void encode(std::vector<std::byte>& bytes) const;
  static std::optional<Control> decode(Bytes bytes) noexcept;
};

/// Two ranks have up to two connections. Only a collective reads the first, straight from the wire and in the order
/// of its algorithm. The loop reads the other at all times.
enum class Lane : std::uint8_t { data, control };

/// The private data of a connect.
struct Greeting {
  static constexpr std::size_t encoded_size = 17;

  std::uint64_t token = 0;  ///< The listening rank's, which tells it from an earlier owner of its port.
  Rank rank = 0;
  Lane lane{};

  [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
  static std::optional<Greeting> decode(Bytes bytes) noexcept;
};

}  // namespace yonder::group
