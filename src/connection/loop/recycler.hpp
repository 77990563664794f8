#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace yonder::detail {

/// Keeps used operation states, so that the steady state allocates nothing.
template <class Base>
class Recycler {
 public:
  [[nodiscard]] Base* take() noexcept {
    if (kept_.empty()) return nullptr;
    Base* state = kept_.back();
    kept_.pop_back();
    return state;
  }

  /// Call it before each new state is made, so that `keep` need not allocate.
  void make_room() {
    if (!closed_ && kept_.capacity() < std::min(++made_, most)) kept_.reserve(2 * made_);
  }

  void keep(Base* state) noexcept {
    if (kept_.size() < kept_.capacity()) [[likely]]
      return kept_.push_back(state);
    delete state;
  }

  void close() noexcept {
    closed_ = true;
    for (Base* state : std::exchange(kept_, {})) delete state;
  }

 private:
  static constexpr std::size_t most = 4096;
  std::vector<Base*> kept_;
  std::size_t made_ = 0;
  bool closed_ = false;
};

}  // namespace yonder::detail
