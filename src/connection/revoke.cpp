// Grant::revoke.
#include <thread>

#include "connection/connection_state.hpp"
#include "connection/memory/grant_state.hpp"

namespace yonder {
namespace detail {
namespace {

constexpr std::chrono::seconds default_revoke_time{10};
constexpr std::size_t most_spare_windows = 256;

/// On the thread of an idle connection, a NIC's window is invalidated through the send queue and kept for the next
/// grant. All other keys end within the call.
///
/// No event then says that a shm peer has left a copy, but it takes microseconds unless the peer is stopped. So
/// this looks again, less and less often: from the loop if one is running, and else by sleeping.
class Revoke final : public OperationState, private Dependent {
 public:
  explicit Revoke(std::shared_ptr<GrantState> grant) noexcept : OperationState(nullptr), grant_(std::move(grant)) {}

  void interrupt(Interruption why) noexcept override {
    if (spares_) return why == Interruption::stop ? void() : stop_connection(error_for(why));
    if (why != Interruption::deadline) return end(error_for(why));
    end(Error(
        Errc::timed_out,
        "revoke: timed out, because a stopped peer is inside the memory; the pool keeps it aside until that peer "
        "goes on or dies"));
  }

 private:
  void begin() noexcept override {
    if (!grant_ || (!post_invalidate() && try_revoke())) return finish();
    const std::chrono::nanoseconds limit = timeout_.value_or(default_revoke_time);
    if (context_ != nullptr) {
      set_timeout(limit);
      context_->add_dependent(*this);
      if (!spares_) look_later();
      return;
    }
    for (const Clock::time_point deadline = Clock::now() + limit; !try_revoke();) {
      if (stop_token_.stop_requested()) return interrupt(Interruption::stop);
      if (Clock::now() >= deadline) return interrupt(Interruption::deadline);
      std::this_thread::sleep_for(next_pause());
    }
    finish();
  }

  /// To free a window would fail its posted invalidate, so a second revoke waits for that where it can.
  bool try_revoke() noexcept { return !(grant_->invalidating && context_ != nullptr) && grant_->try_revoke(); }

  bool post_invalidate() noexcept try {
    std::shared_ptr<SpareWindows> spares = grant_->claim_spares(context_);
    if (!spares || !spares->connection->outbox.idle()) return false;
    spares->windows.reserve(most_spare_windows);
    waiter_ = std::make_shared<Revoke*>(this);
    Transfer& transfer = Transfer::make(*spares->connection);
    transfer.add_invalidate(*grant_->window());
    spares_ = std::move(spares);
    grant_->invalidating = true;
    Internals::operation<void>(&transfer).then([waiter = waiter_](const Result<>& result) {
      if (*waiter != nullptr) (*waiter)->on_invalidated(result.has_value());
    });
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  /// An invalidate that has failed has ended the connection, and so the key too.
  void on_invalidated(bool reusable) noexcept {
    *waiter_ = nullptr;
    grant_->invalidating = false;
    if (reusable && !grant_->revoked() && spares_->windows.size() < most_spare_windows)
      spares_->windows.push_back(*std::exchange(grant_->window(), std::nullopt));
    spares_.reset();
    look();
  }

  /// Nothing else takes a request back from a NIC.
  void stop_connection(const Error& cause) noexcept {
    if (spares_->connection != nullptr) spares_->connection->stop_now(cause);
    on_invalidated(false);
  }

  Clock::duration next_pause() noexcept {
    return pause_ = std::min<Clock::duration>(2 * pause_, std::chrono::milliseconds(5));
  }
  void look_later() noexcept { context_->set_timer(recheck_, Clock::now() + next_pause()); }
  void look() noexcept { try_revoke() ? end({}) : look_later(); }
  void on_context_end() noexcept override {
    spares_ ? stop_connection(ContextState::ended_error()) : end(ContextState::ended_error());
  }

  void end(const std::optional<Error>& failure) noexcept {
    recheck_.cancel();
    Dependent::unlink();
    failure ? fail(failure->with(Outcome::unknown)) : finish();
  }

  [[nodiscard]] std::string describe() const override { return "revoke"; }
  [[nodiscard]] DomainState* domain() const noexcept override { return grant_ ? grant_->domain().get() : nullptr; }

  std::shared_ptr<GrantState> grant_;
  std::shared_ptr<SpareWindows> spares_;  ///< While the invalidate is posted.
  std::shared_ptr<Revoke*> waiter_;       ///< Its callback may outlive this operation.
  Clock::duration pause_ = std::chrono::microseconds(10);
  Timer recheck_ = Timer::calling<&Revoke::look>(this);
};

}  // namespace
}  // namespace detail

Operation<> Grant::revoke() { return detail::make_operation<void, detail::Revoke>(state_); }

}  // namespace yonder
