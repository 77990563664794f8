#include "base/descriptor.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/errors.hpp"
#include "base/fork.hpp"

namespace yonder {

Descriptor::Descriptor(int result, std::string_view action) : number_(result) {
  if (result < 0) throw system_error(action);
  try {
    withhold_from_children(result);
  } catch (...) {
    close(result);
    throw;
  }
}

Descriptor Descriptor::inheritable(int result, std::string_view action) {
  Descriptor owned(result, action);
  stop_withholding(result);
  return owned;
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  stop_withholding(number_);
  close(number_);
}

Signal::Signal() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd") {}

void Signal::raise() const noexcept {
  const int saved = errno;
  eventfd_write(get(), 1);
  errno = saved;
}

void Signal::clear() const noexcept {
  eventfd_t count = 0;
  eventfd_read(get(), &count);
}

Alarm::Alarm()
    : descriptor_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "cannot create a timer") {}

void Alarm::set(std::optional<Clock::time_point> when) const noexcept {
  const itimerspec setting{.it_interval = {},
                           .it_value = when ? to_timespec(when->time_since_epoch()) : timespec{}};
  timerfd_settime(get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

Epoll::Epoll() : descriptor_(epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set") {}

void Epoll::add(int descriptor, std::uint32_t events, void* data) const {
  if (!try_add(descriptor, events, data)) throw system_error("cannot watch a descriptor");
}

bool Epoll::try_add(int descriptor, std::uint32_t events, void* data) const noexcept {
  epoll_event event{.events = events, .data = {.ptr = data}};
  return epoll_ctl(get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void Epoll::modify(int descriptor, std::uint32_t events, void* data) const noexcept {
  epoll_event event{.events = events, .data = {.ptr = data}};
  epoll_ctl(get(), EPOLL_CTL_MOD, descriptor, &event);
}

void Epoll::remove(int descriptor) const noexcept { epoll_ctl(get(), EPOLL_CTL_DEL, descriptor, nullptr); }

}  // namespace yonder
