#pragma once

#include <map>

#include "manager/job.hpp"
#include "yonder/context.hpp"

namespace yonder::detail {

/// Jobs that no connection has yet, in the order of their `sequence`. It fails those whose deadline passes or whose
/// stop token fires. It belongs to the thread of its context.
class WaitingRoom {
 public:
  explicit WaitingRoom(Context& context) noexcept : context_(context) {}
  WaitingRoom(const WaitingRoom&) = delete;
  WaitingRoom& operator=(const WaitingRoom&) = delete;
  ~WaitingRoom();

  void add(StartedJob job);
  [[nodiscard]] bool empty() const noexcept { return seats_.empty(); }
  StartedJob take_first() noexcept;
  std::vector<StartedJob> take_all();

 private:
  struct Seat;

  Context& context_;
  std::map<std::uint64_t, std::shared_ptr<Seat>> seats_;
};

/// Passes a stop request on, for as long as it lives.
class StopRelay {
 public:
  StopRelay(const std::stop_token& from, std::stop_source to) noexcept : callback_(from, Request{std::move(to)}) {}

 private:
  struct Request {
    std::stop_source source;
    void operator()() noexcept { source.request_stop(); }
  };
  std::stop_callback<Request> callback_;
};

}  // namespace yonder::detail
