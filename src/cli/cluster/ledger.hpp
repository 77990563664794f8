// The messages of the test, and the account that a receiver keeps of them. Nothing here sends or reads a clock.
#pragma once

#include <bitset>
#include <cstddef>
#include <optional>
#include <span>

#include "cli/cluster/plan.hpp"

namespace yonder::cli::cluster {

/// The head of a message. A body follows, which is cut from one fixed pattern at a place that the head decides.
struct Stamp {
  static constexpr std::uint32_t size = 32;
  static constexpr std::uint32_t body_offsets = 4096;  ///< Every offset is below this.

  std::uint64_t run = 0;
  std::uint64_t number = 0;  ///< Counts from 0 on each lane.
  Time sent{};
  Rank source = 0;

  void write(std::span<std::byte, size> head) const noexcept;
  [[nodiscard]] std::size_t body_offset() const noexcept { return (number * 31 + source) % 509 * 8; }
  /// The pattern that holds every body of messages of this size.
  static std::vector<std::byte> bodies(std::uint32_t message_size);
};

/// What has come from one source.
struct Account {
  std::uint64_t intact = 0;
  std::uint64_t damaged = 0;
  std::uint64_t repeated = 0;  ///< Duplicates, which also count as corrupt.
  Time last{};
  double total_delay = 0;  ///< In nanoseconds, over the intact ones.

  [[nodiscard]] std::uint64_t arrived() const noexcept { return intact + damaged; }
  /// Returns false for a number that it has had before, among the latest.
  bool note_number(std::uint64_t number) noexcept;

  std::uint64_t next = 0;
  std::bitset<1024> seen{};  ///< Bit i is for number `next - 1 - i`.
};

class Ledger {
 public:
  Ledger(const Plan& plan, Rank rank, std::uint64_t run);

  /// `source` is known on a connected queue pair.
  void add(std::span<const std::byte> message, std::optional<Rank> source, Time now) noexcept;

  [[nodiscard]] const Account& from(Rank source) const noexcept { return accounts_[source]; }
  /// Datagrams whose head is too damaged to name their source.
  [[nodiscard]] std::uint64_t unreadable() const noexcept { return unreadable_; }

 private:
  Plan plan_;
  Rank rank_;
  std::uint64_t run_;
  std::vector<std::byte> bodies_;
  std::vector<Account> accounts_;
  std::uint64_t unreadable_ = 0;
};

}  // namespace yonder::cli::cluster
