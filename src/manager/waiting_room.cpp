#include "manager/waiting_room.hpp"

namespace yonder::detail {

struct WaitingRoom::Seat {
  explicit Seat(StartedJob waiting) : job(std::move(waiting)), relay(job->stop_token, end_watch) {}

  StartedJob job;  ///< Empty once it has left.
  std::stop_source end_watch;
  StopRelay relay;
};

WaitingRoom::~WaitingRoom() {
  while (!empty()) take_first();
}

void WaitingRoom::add(StartedJob job) {
  const auto seat = std::make_shared<Seat>(std::move(job));
  const Job& waiting = *seat->job;
  if (waiting.timeout || waiting.stop_token.stop_possible()) {
    waiting.with_deadline(context_.sleep(std::chrono::nanoseconds::max()))
        .until(seat->end_watch.get_token())
        .then([this, seat](const Result<>&) {
          if (!seat->job) return;
          seats_.erase(seat->job->sequence);
          const Error error = seat->job->interruption();
          Job::fail(std::move(seat->job), error);
        });
  }
  seats_.emplace(waiting.sequence, seat);
}

StartedJob WaitingRoom::take_first() noexcept {
  const std::shared_ptr<Seat> seat = std::move(seats_.extract(seats_.begin()).mapped());
  seat->end_watch.request_stop();
  return std::move(seat->job);
}

std::vector<StartedJob> WaitingRoom::take_all() {
  std::vector<StartedJob> jobs;
  jobs.reserve(seats_.size());
  while (!empty()) jobs.push_back(take_first());
  return jobs;
}

}  // namespace yonder::detail
