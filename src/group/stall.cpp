#include "group/stall.hpp"

#include <algorithm>

namespace yonder::group {

Clock::duration Stall::look(const Position& position, const Call& call, Clock::time_point now) {
  if (position != position_) {
    position_ = position;
    since_ = now;
    culprit_ = position.awaited;
    askers_.clear();
  } else if (!asked_[position.awaited] && links_.find(position.awaited, Lane::control) != nullptr) {
    asked_[position.awaited] = true;
    links_.post(position.awaited, {Control::Kind::query, 0, 0, call.encode()});
  }
  return now - since_;
}

void Stall::on_query(Rank peer, const std::optional<Position>& position) {
  if (std::ranges::find(askers_, peer) == askers_.end()) askers_.push_back(peer);
  links_.post(peer, {Control::Kind::answer, position ? culprit(*position) : roster_.rank()});
}

void Stall::on_answer(Rank peer, Rank culprit) {
  asked_[peer] = false;
  if (!position_ || peer != position_->awaited || culprit == roster_.rank() || culprit == culprit_) return;
  culprit_ = culprit;
  // Each is told once for each query, so answers cannot go round a circle of waits for ever.
  for (const Rank asker : std::exchange(askers_, {})) links_.post(asker, {Control::Kind::answer, culprit});
}

}  // namespace yonder::group
