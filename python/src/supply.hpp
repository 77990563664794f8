// Cancelling a receive or an accept loses nothing. But Python's cancellation may come after the operation has
// succeeded, and before its caller has resumed. What the operation got is then given back, for the next one.
#pragma once

#include <map>

#include "base/errors.hpp"
#include "base/list.hpp"
#include "operation.hpp"

namespace yonder::python {

/// A job that takes the next of a series of things.
class Taker : public Job, public Hook<Taker> {
 public:
  /// In the loop. Something has been given back, which the library's operation cannot know.
  void start_again() noexcept {
    again_ = true;
    stop_.request_stop();
  }

 protected:
  void on_failure(const Error& failure) {
    if (!std::exchange(again_, false) || cancelled_ || code_of(failure) != Errc::cancelled) {
      error = failure;
      return finish();
    }
    stop_ = {};
    launch();
  }

 private:
  bool again_ = false;
};

/// The messages of a connection, or the arrivals of a listener. It is used only in the loop.
template <class T>
struct Supply {
  void give_back(std::uint64_t number, T thing) {
    returned.emplace(number, std::move(thing));
    waiting.for_each([](Taker& taker) { taker.start_again(); });
  }

  std::uint64_t taken = 0;              ///< Numbers things in the order in which they came.
  std::map<std::uint64_t, T> returned;  ///< These go first.
  List<Taker, Taker> waiting;
};

/// Takes a `T` from the supply, or else a `Got` from the library.
template <class T, class Got>
class TakerOf : public Taker {
 public:
  explicit TakerOf(Supply<T>& supply) noexcept : supply_(supply) {}

  void give_back() final { supply_.give_back(number_, release()); }

 private:
  virtual Operation<Got> ask() = 0;
  virtual void keep(Got got) noexcept = 0;
  /// If it throws, it leaves `thing` whole.
  virtual void keep_returned(T& thing) = 0;
  virtual T release() = 0;

  void begin(Context& /*context*/) final {
    if (const auto first = supply_.returned.begin(); first != supply_.returned.end()) {
      keep_returned(first->second);
      number_ = first->first;
      supply_.returned.erase(first);
      return finish();
    }
    bounded(ask()).then([this](Result<Got> result) {
      unlink();
      if (!result) return on_failure(result.error());
      number_ = supply_.taken++;
      keep(std::move(*result));
      finish();
    });
    supply_.waiting.push_back(*this);
  }

  Supply<T>& supply_;
  std::uint64_t number_ = 0;
};

/// As `SimpleJob`, where what the library gives can be kept as it is.
template <class T, class Make, class Convert>
class SimpleTaker final : public TakerOf<T, typename std::invoke_result_t<Make&>::Value> {
 public:
  using Got = typename std::invoke_result_t<Make&>::Value;

  SimpleTaker(Supply<T>& supply, Make make, Convert convert)
      : TakerOf<T, Got>(supply), make_(std::move(make)), convert_(std::move(convert)) {}

  nb::object value() override { return convert_(release()); }

 private:
  Operation<Got> ask() override { return make_(); }
  void keep(Got got) noexcept override { value_.emplace(std::move(got)); }
  void keep_returned(T& thing) override { value_.emplace(std::move(thing)); }
  T release() override { return std::move(*value_); }

  Make make_;
  Convert convert_;
  std::optional<T> value_;
};

template <class T, class Make, class Convert>
std::unique_ptr<Job> make_taker(Supply<T>& supply, Make make, Convert convert) {
  return std::make_unique<SimpleTaker<T, Make, Convert>>(supply, std::move(make), std::move(convert));
}

}  // namespace yonder::python
