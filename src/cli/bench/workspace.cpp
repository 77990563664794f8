#include "cli/bench/workspace.hpp"

#include <cstring>
#include <new>

namespace yonder::cli::bench {

OwnArea::OwnArea(const Plan& plan) : size_(plan.memory == Memory::adopted ? plan.area_size() : 0) {
  if (size_ == 0) return;
  memory_.reset(static_cast<std::byte*>(std::aligned_alloc(page_size, (size_ / page_size + 1) * page_size)));
  if (!memory_) throw std::bad_alloc();
}

Workspace::Workspace(Session& session, std::span<std::byte> source, std::span<std::byte> target)
    : session_(session),
      plan_(session.plan),
      source_(source),
      target_(target),
      expected_(plan_.slots()),
      writes_land_unaided_(session.peer.transport() == Transport::verbs ||
                           (session.peer.transport() == Transport::shm && plan_.memory != Memory::adopted)) {
  fill_pattern(source_, 0);
  std::memset(target_.data(), 0, target_.size());
  if (session.role == Role::server && plan_.is_read()) {
    for (std::uint32_t slot = 0; slot < plan_.slots(); ++slot) fill_pattern(this->target(slot), slot);
  }
}

std::uint64_t Workspace::target_word() const {
  std::uint64_t word = 0;
  std::memcpy(&word, target(0).data(), sizeof(word));
  return word;
}

void Workspace::fill(std::uint32_t slot) {
  if (plan_.is_read()) {
    expected_[slot] = slot;
    fill_pattern(target(slot), slot + 1);  // So that a read that moves nothing is caught.
  } else {
    expected_[slot] = next_number_++;
    fill_pattern(source(slot), expected_[slot]);
  }
}

void Workspace::check(std::uint32_t slot) const { check_pattern(target(slot), expected_[slot]); }

}  // namespace yonder::cli::bench
