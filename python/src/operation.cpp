#include "operation.hpp"

#include "base/errors.hpp"

namespace yonder::python {

void Job::set_timeout(nb::handle timeout) {
  if (timeout.is_none()) return;
  double seconds = 0;
  if (!nb::try_cast(timeout, seconds)) refuse_type("timeout must be a number of seconds or None", timeout);
  if (!(seconds >= 0))
    throw make_error(Errc::invalid_argument, "the timeout is {}; give 0 or more seconds, or None", seconds);
  timeout_.emplace(seconds);
}

/// A job that starts again keeps its deadline.
std::chrono::duration<double> Job::time_left() noexcept {
  if (first_start_) return std::max(*timeout_ - (Clock::now() - *first_start_), {});
  first_start_ = Clock::now();
  return *timeout_;
}

Job& PendingJob::live() const {
  driver_->check_process();
  if (!job_) throw Error(Errc::invalid_state, "this operation has been used already");
  return *job_;
}

nb::object PendingJob::wait(nb::handle timeout) {
  live().set_timeout(timeout);
  const bool handles_signals = on_main_thread();
  for (bool ended = false; !ended;) {
    Job& job = live();  // A signal handler may have forked.
    {
      const GilReleased released;
      ended = driver_->wait(job, handles_signals ? Driver::Wait::briefly_and_again : Driver::Wait::to_the_end);
    }
    // After the end too, or a KeyboardInterrupt that is already due would lose a message.
    if (handles_signals && PyErr_CheckSignals() != 0) {
      nb::python_error raised;
      discard();
      throw std::move(raised);
    }
  }
  return result();
}

void PendingJob::launch(nb::handle timeout) {
  Job& job = live();
  job.set_timeout(timeout);
  const GilReleased released;
  driver_->launch(job);
}

bool PendingJob::wait_briefly() {
  Job& job = live();
  const GilReleased released;
  return driver_->wait(job, Driver::Wait::briefly);
}

Tickets PendingJob::start(nb::handle timeout, bool idle) {
  Job& job = live();
  job.set_timeout(timeout);
  const GilReleased released;
  return driver_->start(job, idle);
}

void PendingJob::cancel() {
  call_in_loop(*driver_, [&job = live()](Context&) { job.cancel(); });
}

nb::object PendingJob::result() {
  if (!live().ended()) throw Error(Errc::invalid_state, "this operation has not ended");
  const nb::object owner = std::move(owner_);
  const std::unique_ptr<Job> job = std::move(job_);
  if (job->error) throw Error(*job->error);
  return job->value();
}

void PendingJob::discard() noexcept {
  if (!job_) return;
  const nb::object owner = std::move(owner_);
  std::unique_ptr<Job> job = std::move(job_);
  if (!job->submitted()) return;
  if (driver_->inherited()) return leave_alone(job.release());
  const GilReleased released;
  if (!job->ended()) {
    driver_->call([&](Context&) { job->cancel(); });
    driver_->wait(*job);
  }
  try {
    if (!job->error) driver_->call([&](Context&) { job->give_back(); });
  } catch (const Error&) {
    // There was no memory to keep it in.
  }
}

}  // namespace yonder::python
