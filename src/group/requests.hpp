// The operations of a group, while they wait in its lists.
#pragma once

#include "base/clock.hpp"
#include "base/list.hpp"
#include "group/collective.hpp"
#include "tasks/background.hpp"
#include "yonder/detail/loop.hpp"
#include "yonder/group.hpp"

namespace yonder::group {

class Request : public detail::Work, public Hook<> {
 public:
  explicit Request(const std::shared_ptr<State>& state) noexcept;
  ~Request() override;

  /// Each takes it out of its list.
  void complete(void* value = nullptr) noexcept;
  void abort(const Error& error) noexcept;
  [[nodiscard]] std::string describe() const override = 0;

  /// A bad argument, with which it fails when it starts.
  std::optional<Error> refusal;

 protected:
  /// Lets go of whatever uses the caller's memory.
  virtual void let_go() noexcept {}

  State* const state_;  ///< Counted.

 private:
  void begin() final;
  virtual void enqueue() = 0;
};

class CollectiveRequest final : public Request {
 public:
  using Request::Request;
  [[nodiscard]] std::string describe() const override;

  Collective collective;

 private:
  void enqueue() override;
  Outcome interrupt() noexcept override;
};

class SendRequest final : public Request {
 public:
  using Request::Request;
  [[nodiscard]] std::string describe() const override;

  Bytes data;
  Rank to = 0;
  std::int64_t tag = 0;
  Clock::time_point started;
  /// Of a message that the receiver reads.
  std::uint64_t offer = 0;
  Grant grant;

 private:
  void enqueue() override;
  void let_go() noexcept override { grant = {}; }
  Outcome interrupt() noexcept override;
};

class ReceiveRequest final : public Request {
 public:
  using Request::Request;
  [[nodiscard]] std::string describe() const override;
  [[nodiscard]] bool wants(Rank rank, std::int64_t its_tag) const noexcept {
    return from.value_or(rank) == rank && tag == its_tag;
  }

  Room room;
  std::optional<Rank> from;
  std::int64_t tag = 0;
  Clock::time_point started;
  Group::Received received;
  tasks::Background landing;  ///< The read of a large message.

 private:
  void enqueue() override;
  Outcome interrupt() noexcept override;
};

}  // namespace yonder::group
