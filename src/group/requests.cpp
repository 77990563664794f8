#include "group/requests.hpp"

#include "base/errors.hpp"
#include "group/state.hpp"

namespace yonder::group {

Request::Request(const std::shared_ptr<State>& state) noexcept : state_(state.get()) { State::retain(state); }
Request::~Request() { state_->release(); }

void Request::complete(void* value) noexcept {
  unlink();
  let_go();
  succeed(value);
}

void Request::abort(const Error& error) noexcept {
  unlink();
  let_go();
  fail(error);
}

void Request::begin() {
  if (refusal) return fail(*refusal);
  if (const Error* why = state_->refusal()) return fail(*why);
  enqueue();
}

void CollectiveRequest::enqueue() { state_->start(*this); }

Outcome CollectiveRequest::interrupt() noexcept {
  state_->give_up(*this);
  return Outcome::unknown;
}

std::string CollectiveRequest::describe() const { return state_->describe(*this); }

void SendRequest::enqueue() {
  state_->mailbox.start(*this);
  if (linked()) state_->watch();
}

Outcome SendRequest::interrupt() noexcept {
  state_->give_up(*this);
  let_go();
  return Outcome::unknown;
}

std::string SendRequest::describe() const {
  return fmt::format("send with tag {} to {}", tag, state_->roster.name(to));
}

void ReceiveRequest::enqueue() {
  state_->mailbox.start(*this);
  if (linked()) state_->watch();
}

Outcome ReceiveRequest::interrupt() noexcept {
  if (!landing.running()) {
    unlink();
    return Outcome::not_started;
  }
  state_->give_up(*this);
  landing.stop();
  return Outcome::unknown;
}

std::string ReceiveRequest::describe() const {
  return fmt::format("receive with tag {} from {}", tag, from ? state_->roster.name(*from) : "any rank");
}

}  // namespace yonder::group
