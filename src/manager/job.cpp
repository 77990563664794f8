#include "manager/job.hpp"

#include "base/errors.hpp"
#include "manager/manager_state.hpp"

namespace yonder::detail {

void DropJob::operator()(Job* job) const noexcept {
  const Error error = std::uncaught_exceptions() > 0 && !job->manager->ending() ? Error(Errc::out_of_memory, {})
                                                                                : ManagerState::ended_error();
  Job::fail(StartedJob(job), error.with(job->issued ? Outcome::unknown : Outcome::not_started));
}

void Job::start(std::unique_ptr<Job> job, Function<Completion> receiver, Delivery delivery) {
  job->started_ = Clock::now();
  auto parcel = std::make_unique<Parcel>();
  job->parcel_ = parcel.get();
  job->deliver_ = [parcel = std::move(parcel), receiver = std::move(receiver)] {
    if (receiver) run_counted(parcel->timed_for.get(), [&] { receiver(std::move(parcel->completion)); });
  };
  job->delivery_ = delivery;
  // Once it is posted, the job may end, and with it the last hold on the manager.
  const std::shared_ptr<ManagerState> manager = job->manager;
  ManagerLoop& loop = manager->loop_for(job->kind(), job->completion.connection);
  try {
    loop.post([&loop, started = StartedJob(job.release())]() mutable {
      Job& own = *started;
      own.completion.status ? own.begin(loop, std::move(started)) : finish(std::move(started));
    });
  } catch (const std::bad_alloc&) {
    // Dropping the job has reported that.
  }
}

void Job::finish(StartedJob started) noexcept {
  std::unique_ptr<Job> job(started.release());
  job->completion.time = Clock::now() - job->started_;
  if (!job->completion.status) job->completion.bytes = 0;
  const std::shared_ptr<ManagerState> manager = std::move(job->manager);
  const Delivery delivery = job->delivery_;
  job->parcel_->completion = std::move(job->completion);
  if (delivery == Delivery::callback) job->parcel_->timed_for = manager->timed_for(job->profile);
  Function<> deliver = std::move(job->deliver_);
  job.reset();
  delivery == Delivery::at_once ? deliver() : manager->workers.run(std::move(deliver));
}

void Job::fail(StartedJob job, const Error& error) noexcept {
  job->completion.status = tl::unexpected(error);
  finish(std::move(job));
}

Error Job::interruption() const noexcept {
  if (stop_token.stop_requested()) return make_error(Errc::cancelled, "{}: cancelled", to_string(kind()));
  const std::chrono::duration<double, std::milli> limit = timeout.value_or(Clock::duration());
  return make_error(Errc::timed_out, "{}: timed out after {:g} ms, while it waited for a connection or its turn",
                    to_string(kind()), limit.count());
}

}  // namespace yonder::detail
